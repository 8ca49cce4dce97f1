"""The kernels of one serving step. Decode times follow those of a small MoE model on an Ascend 910B."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from profnb.synthetic.serving.job import Batch, ServingJob

HIDDEN, HEADS, HEAD_SIZE, VOCABULARY, FFN, EXPERTS, EXPERT_WIDTH, TOP_K = 2048, 32, 128, 151_936, 6144, 128, 768, 8
FLOPS_PER_US = 200e6
PREPARATION = (
    "Fill",
    "Index",
    "Cast",
    "GatherV3",
    "Add",
    "Cast",
    "Range",
    "Slice",
    "Fill",
    "Cast",
    "Sub",
    "TensorMove",
)

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    op_type: str
    dur_us: float
    inputs: tuple[Shape, ...] = ()  # none for a Triton kernel
    output: Shape = ()
    core: str = "AI_VECTOR_CORE"
    waits_for_ranks: bool = False
    layer: int | None = None
    block: str = "other"
    in_graph: bool = False


def step_kernels(job: ServingJob, batch: Batch) -> list[Kernel]:
    """Inputs are prepared, the model runs, tokens are sampled, and each draft layer proposes one more."""
    tokens, is_decode = batch.tokens, batch.kind == "decode"
    kernels = [_vector(op_type, 1.5, (batch.requests,)) for op_type in PREPARATION]
    model = [_embedding(tokens)]
    for layer in range(job.layers):
        model += _layer(job, tokens, layer, is_linear=job.attention == "hybrid" and layer % 4 < 3)
    kernels += [replace(kernel, in_graph=is_decode) for kernel in model]
    kernels += _head(tokens, tokens if is_decode else batch.requests)
    for _ in range(job.draft_layers):
        kernels += [_embedding(tokens), *_layer(job, tokens, None, is_linear=False), *_head(tokens, batch.requests)]
    return kernels


def _layer(job: ServingJob, tokens: int, layer: int | None, is_linear: bool) -> list[Kernel]:
    has_experts = job.moe and (layer is None or layer >= job.dense_layers)
    mixer = _linear_attention if is_linear else _latent_attention if job.attention == "latent" else _attention
    reduction = [] if job.moe or job.ranks == 1 else [_collective("hcom_allReduce_", 18, tokens, "COMMUNICATION")]
    blocks = {
        "attention": [_norm(tokens), *mixer(tokens), _matmul(21, tokens, HEADS * HEAD_SIZE, HIDDEN), *reduction],
        "moe" if has_experts else "mlp": [
            _norm(tokens),
            *(_experts(tokens, job.ranks) if has_experts else _mlp(tokens)),
            *reduction,
        ],
    }
    return [replace(kernel, layer=layer, block=block) for block, kernels in blocks.items() for kernel in kernels]


def _attention(tokens: int) -> Iterator[Kernel]:
    yield _matmul(23, tokens, HIDDEN, (HEADS + 8) * HEAD_SIZE)
    yield Kernel("split_qkv_rmsnorm_rope_kernel", 11 + tokens / 50)
    yield _vector("ScatterPaKvCache", 5, (tokens, 4, HEAD_SIZE))
    yield _softmax_attention(tokens)


def _latent_attention(tokens: int) -> Iterator[Kernel]:
    yield _matmul(14, tokens, HIDDEN, 1536 + 576)
    yield _vector("RmsNorm", 3, (tokens, 1536))
    yield _matmul(19, tokens, 1536, HEADS * 192)
    yield _vector("InterleaveRope", 4, (tokens, HEADS, 64))
    yield _vector("KvRmsNormRopeCache", 6, (tokens, 576))
    yield _softmax_attention(tokens)


def _linear_attention(tokens: int) -> Iterator[Kernel]:
    yield _matmul(31, tokens, HIDDEN, 3 * HEADS * HEAD_SIZE)
    yield Kernel("short_filter_update_kernel", 8 + tokens / 50)
    yield Kernel("recurrent_state_kernel", 30 + tokens / 4)
    yield _vector("RmsNorm", 3, (tokens, HEADS, HEAD_SIZE))


def _softmax_attention(tokens: int) -> Kernel:
    query, cache = (tokens, HEADS, HEAD_SIZE), (2048, 128, 4 * HEAD_SIZE)
    return Kernel("FusedInferAttentionScore", 43 + tokens / 4, (query, cache, cache), query, "MIX_AIC")


def _mlp(tokens: int) -> Iterator[Kernel]:
    yield _matmul(48, tokens, HIDDEN, 2 * FFN)
    yield _vector("SwiGlu", 6, (tokens, 2 * FFN))
    yield _matmul(27, tokens, FFN, HIDDEN)


def _experts(tokens: int, ranks: int) -> Iterator[Kernel]:
    rows, experts = tokens * TOP_K * ranks, max(1, EXPERTS // ranks)  # the buffer's size, not what arrived

    def grouped(floor_us: float, width_in: int, width_out: int) -> Kernel:
        dur_us = floor_us + 2 * tokens * TOP_K * width_in * width_out / FLOPS_PER_US
        inputs = (rows, width_in), (experts, width_in, width_out)
        return Kernel("GroupedMatmul", dur_us, inputs, (rows, width_out), "MIX_AIC")

    yield _matmul(6, tokens, HIDDEN, EXPERTS)
    yield _vector("MoeGatingTopK", 7, (tokens, EXPERTS))
    yield _collective("MoeDistributeDispatchV2", 52, tokens, "MIX_AIV")
    yield grouped(58, HIDDEN, 2 * EXPERT_WIDTH)
    yield _vector("SwiGlu", 15, (rows, 2 * EXPERT_WIDTH))
    yield grouped(34, EXPERT_WIDTH, HIDDEN)
    yield _vector("Cast", 1, (tokens, TOP_K))
    yield _collective("MoeDistributeCombineV2", 25, tokens, "MIX_AIV")


def _embedding(tokens: int) -> Kernel:
    return Kernel("GatherV2", 5 + tokens / 100, ((VOCABULARY, HIDDEN), (tokens,)), (tokens, HIDDEN), block="embedding")


def _head(tokens: int, rows: int) -> list[Kernel]:
    logits = rows, VOCABULARY
    kernels = [_norm(tokens), _vector("Index", 4, (tokens, HIDDEN)), _matmul(450, rows, HIDDEN, VOCABULARY)]
    kernels += [_vector("Cast", 5, logits), _vector("ArgMaxV2", 25, logits)]
    return [replace(kernel, block="head") for kernel in kernels]


def _norm(tokens: int) -> Kernel:
    return _vector("AddRmsNormBias", 4, (tokens, HIDDEN))


def _matmul(floor_us: float, rows: int, width_in: int, width_out: int) -> Kernel:
    dur_us = floor_us + 2 * rows * width_in * width_out / FLOPS_PER_US
    return Kernel("MatMulV2", dur_us, ((rows, width_in), (width_out, width_in)), (rows, width_out), "AI_CORE")


def _vector(op_type: str, floor_us: float, shape: Shape) -> Kernel:
    return Kernel(op_type, floor_us + shape[0] * shape[-1] / 400_000, (shape,), shape)


def _collective(op_type: str, floor_us: float, tokens: int, core: str) -> Kernel:
    state = tokens, HIDDEN
    return Kernel(op_type, floor_us + tokens / 4, (state,), state, core, waits_for_ranks=True)
