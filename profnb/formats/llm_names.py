"""What the names of kernels, modules and ranges say about a language model. All such names are here."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple


class Role:
    """What a kernel does, as bits."""

    MATMUL = 1 << 0
    NORM = 1 << 1
    ATTENTION = 1 << 2  # mixes tokens: softmax attention, linear attention or a state-space scan
    NEAR_ATTENTION = 1 << 3  # runs only around it: rotary embedding, cache updates
    ACTIVATION = 1 << 4
    MOE = 1 << 5
    EMBEDDING = 1 << 6
    GATHER = 1 << 7  # an embedding lookup, or any other
    OUTPUT = 1 << 8  # sampling or loss
    OPTIMIZER = 1 << 9
    GRADIENT = 1 << 10
    RESIDUAL = 1 << 11  # finishes a block: an addition, a cast or a collective
    TRANSFER = 1 << 12  # between pipeline stages
    SEED = 1 << 13  # makes the gradient of the loss, which is 1
    CONVOLUTION = 1 << 14
    PREFILL = 1 << 15
    DECODE = 1 << 16
    SOFTMAX = 1 << 17
    IN_MODULE = 1 << 18  # its block is recorded

    MIXER = ATTENTION | NEAR_ATTENTION
    FEED_FORWARD = ACTIVATION | MOE


_MATMUL = "matmul [a-z]?gemm [a-z]?gemv xmma cijk nvjet wvsplit bmm mm$ addmm marlin machete linearoperation"
_NORM = "rmsnorm rms$ layernorm rsqrt lnfwd lnbwd lntma rowwisemoments allreducefusion"
_BATCH_NORM = "batchnorm bn$"

#: A kernel has the role of the first line with a keyword that begins at a word of its name. Case, digits and
#: punctuation do not count, and `$` ends a word: `swiglu` finds `DequantSwiGluQuant` and `_swiglu_fwd`.
KERNEL_ROLES = [
    (Role.OPTIMIZER, "adam lamb$ sgd adagrad rmsprop applymomentum lion$ optimizer"),
    (Role.OUTPUT, "crossentropy nllloss logsoftmax argmax sampling sampler sample$ multinomial topp$ gumbel"),
    (0, "kvindices slotmapping metadata$ preparevarlen blocktable"),
    (Role.NEAR_ATTENTION | Role.MATMUL, "mlaprolog mlapreprocess mlapo$"),
    (Role.NEAR_ATTENTION, "rope$ mrope rotary kvcache reshapeandcache concatandcache storekv kvbuffer indexer"),
    (Role.NEAR_ATTENTION, "mqalogits lightningindex compressor cacheload causalconv gdngating qkvzba"),
    (Role.NORM, _NORM),
    (Role.ATTENTION, "attention attn fmha mha$ sdpa flashfwd flashbwd flashmla mla$ pa$ batchprefill batchdecode"),
    (
        Role.ATTENTION,
        "fwdgroupedkernel deltarule gateddelta mamba gdn$ kda$ selectivescan selectivestate chunkscan wkv$",
    ),
    (Role.MOE | Role.MATMUL, "groupedmatmul groupedgemm groupgemm gmm$ matmulogs fusedmoe fmoe moegemm dispatchffn"),
    (Role.MOE, "moe expert routing router gatingtopk topkgating topksoftmax groupedtopk deepep finalizematmul"),
    (Role.TRANSFER, "send receive recv"),
    (Role.MATMUL, "matmulallreduce allgathermatmul matmulreducescatter"),
    (Role.RESIDUAL, "allreduce allgather reducescatter alltoall crossdevicereduce"),
    (Role.CONVOLUTION, f"conv$ convolution convolve scudnn winograd fprop implicitgemm igemm {_BATCH_NORM}"),
    (Role.MATMUL, _MATMUL),
    (Role.ACTIVATION, "swiglu geglu silu gelu swish actandmul"),
    (Role.SOFTMAX, "softmax"),
    (Role.EMBEDDING, "embedding"),
    (Role.GATHER, "gather indexselect"),
    (Role.SEED, "fill oneslike"),
    (Role.RESIDUAL, "add$ cast$"),
]
#: torch.compile names an elementwise kernel after its neighbours too.
_POINTWISE_ROLES = [line for line in KERNEL_ROLES if not line[0] & (Role.MATMUL | Role.ATTENTION)]
#: Roles that a kernel has besides.
FURTHER_ROLES = [(Role.GRADIENT, "grad$ backward bwd bprop backprop dgrad wgrad dswiglu dgelu dsilu")]
ATTENTION_KINDS = [
    (Role.PREFILL, "promptflash selfattention unpadflash ringmla contextattention"),
    (Role.DECODE, "increflash pagedattention batchdecode fwdgroupedkernel"),
]

#: The same, for the classes of recorded modules.
MODULE_ROLES = [
    (Role.NORM, "norm"),
    (Role.NEAR_ATTENTION, "attention attn mixer deltanet mla$"),
    (Role.MOE, "moe expert"),
    (Role.ACTIVATION, "mlp feedforward ffn"),
]

_CAST = re.compile(r"\(anonymous namespace\)|(?<=[<, ])\([\w: ]+\)")  # brackets that open no list of parameters
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


@lru_cache
def _keywords(keywords: str) -> list[tuple[re.Pattern[str], bool]]:
    return [(re.compile(f"(?=({word.rstrip('$')}))"), word.endswith("$")) for word in keywords.split()]


class _Words:
    """A name as its letters, and the places at which its words begin and end."""

    def __init__(self, name: str) -> None:
        self.letters = ""
        self.edges = {0}
        for word in _WORD.findall(name):
            self.letters += word.lower()
            self.edges.add(len(self.letters))

    def has(self, keywords: str) -> bool:
        return any(
            found.start() in self.edges and (not is_whole or found.end(1) in self.edges)
            for pattern, is_whole in _keywords(keywords)
            for found in pattern.finditer(self.letters)
        )

    def first_role(self, table: list[tuple[int, str]]) -> int:
        return next((role for role, keywords in table if self.has(keywords)), 0)


def telling_name(name: str | None, op_type: str | None, platform: str) -> str:
    """In a compiled Ascend graph a kernel is named after its node, which differs from layer to layer."""
    is_node = platform == "ascend" and op_type and not (name or "").startswith("aclnn")
    return (op_type if is_node else name) or ""


@lru_cache(maxsize=65536)
def kernel_role(name: str) -> int:
    """The bits of `Role` for a kernel's or communication op's name."""
    # What follows a C++ function's name mentions things that it does not do, unless the function is a mere launcher.
    signature = _CAST.sub("", name).partition("(")[0][:300]
    table = _POINTWISE_ROLES if name.startswith(("triton_poi", "triton_red", "triton_per")) else KERNEL_ROLES
    words = _Words(signature.partition("<")[0])
    if not words.first_role(table):
        words = _Words(signature)
    role = words.first_role(table) | words.first_role(FURTHER_ROLES)
    if name.startswith("aclnn") and role & (Role.MATMUL | Role.NORM):
        # Its casts and transpositions begin with the same call's name, and end with their own type.
        role &= _Words(name.rpartition("_")[2]).first_role(KERNEL_ROLES) | ~(Role.MATMUL | Role.NORM)
    if role & Role.ATTENTION:
        role |= words.first_role(ATTENTION_KINDS)
    return role


def multiplies_matrices(name: str) -> bool:
    """Whether a kernel is a matmul, a convolution or attention."""
    role = kernel_role(name)
    if role & Role.CONVOLUTION:
        return not _Words(name).has(_BATCH_NORM)
    return bool(role & (Role.MATMUL | Role.ATTENTION))


@lru_cache(maxsize=65536)
def module_role(name: str) -> int:
    return _Words(name).first_role(MODULE_ROLES)


#: Ranges around one step, by who writes them, most telling first.
STEP_RANGES = {
    "SGLang ranges": r"^step\[(DECODE|EXTEND|MIXED|TARGET_VERIFY|SPLIT_PREFILL|IDLE) bs=\d+",
    "vLLM ranges": r"^execute_(\d+_)?context_\d+\(.*\)_generation_\d+\(",
    "msmonitor ranges": r"^step \d{1,15}$",
    "vLLM-Ascend ranges": r"^prepare input$",
}
NUMBERED_RANGES = {"msmonitor ranges"}  # their names end with the step's number
OPENING_RANGES = {"vLLM-Ascend ranges"}  # they cover only the first part of a step
GRAPH_TASK = "MODEL_EXECUTE"  # starts a replay on an Ascend device
GRAPH_LAUNCH = r"^((cuda|hip|cu)GraphLaunch.*|aclmdlRIExecute(Async)?|aclmdlExecute(Async)?(V2)?)$"

_SGLANG = re.compile(r"step\[(?P<mode>[A-Z_]+) bs=(?P<batch>\d{1,9})(?: toks=(?P<tokens>\d{1,12}))?")
_SGLANG_KINDS = {"DECODE": "decode", "TARGET_VERIFY": "decode", "EXTEND": "prefill", "MIXED": "mixed"}
_VLLM = re.compile(
    r"execute_(?:(?P<tokens>\d{1,12})_)?context_(?P<prefills>\d{1,9})\((?P<prefill_tokens>.*?)\)"
    r"_generation_(?P<decodes>\d{1,9})\((?P<decode_tokens>.*?)\)"
)


class Load(NamedTuple):
    """What a step works on."""

    kind: str | None = None
    batch: int | None = None
    tokens: int | None = None


def load_in(range_name: str) -> Load:
    """What the name of a vLLM or SGLang range says of its step."""
    if found := _SGLANG.match(range_name):
        batch = int(found["batch"])
        tokens = batch if found["mode"] == "DECODE" else None
        return Load(_SGLANG_KINDS.get(found["mode"]), batch, int(found["tokens"]) if found["tokens"] else tokens)
    if found := _VLLM.match(range_name):
        prefills, decodes = int(found["prefills"]), int(found["decodes"])
        kind = "mixed" if prefills and decodes else "prefill" if prefills else "decode" if decodes else None
        counts = [found["tokens"]] if found["tokens"] else [found["prefill_tokens"], found["decode_tokens"]]
        is_known = all(re.fullmatch(r"\d{1,12}", count) for count in counts)
        return Load(kind, prefills + decodes, sum(map(int, counts)) if is_known else None)
    return Load()
