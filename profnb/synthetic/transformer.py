"""The model: forward passes that leave a tape, and backward passes that play it back.

Sizes are those of one rank's shard, whatever the parallel sizes, so that jobs of different width compare.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from profnb.synthetic.compute import Compute
from profnb.synthetic.faults import ExpertImbalance
from profnb.synthetic.kernels import Kernel, attention, linear, vector
from profnb.synthetic.memory import Tensor
from profnb.synthetic.network import Network

BATCH, LENGTH, HIDDEN, HEADS, HEAD_SIZE, FFN, VOCABULARY, EXPERTS = 2, 4096, 4096, 16, 128, 5632, 16384, 4
TOKENS = BATCH * LENGTH
STATE = (TOKENS, HIDDEN)
LAYER_PARAMETERS = HIDDEN * (4 * HEADS * HEAD_SIZE + 3 * FFN)
BUCKET = 16 << 20  # gradient elements in one data-parallel all-reduce

# An operation is its forward kernel, then its backward kernels.
EMBEDDING = (
    Kernel("aten::embedding", "aclnnEmbedding", "GatherV2", ((VOCABULARY, HIDDEN), (TOKENS,)), (STATE,)),
    vector("aten::embedding_dense_backward", "EmbeddingDenseGrad", STATE, (TOKENS,), out=(VOCABULARY, HIDDEN)),
)
NORM = (
    vector("npu::npu_rms_norm", "RmsNorm", STATE, (HIDDEN,)),
    vector("npu::npu_rms_norm_backward", "RmsNormGrad", STATE, STATE, (HIDDEN,)),
)
RESIDUAL = (vector("aten::add", "Add", STATE, STATE),)
QKV, PROJECTION = linear(TOKENS, HIDDEN, 3 * HEADS * HEAD_SIZE), linear(TOKENS, HEADS * HEAD_SIZE, HIDDEN)
ATTENTION = attention(BATCH, HEADS, LENGTH, HEAD_SIZE)
UP, DOWN, HEAD = linear(TOKENS, HIDDEN, 2 * FFN), linear(TOKENS, FFN, HIDDEN), linear(TOKENS, HIDDEN, VOCABULARY)
ACTIVATION = (
    vector("npu::npu_swiglu", "SwiGlu", (TOKENS, 2 * FFN), out=(TOKENS, FFN)),
    vector("npu::npu_swiglu_backward", "SwiGluGrad", (TOKENS, FFN), (TOKENS, 2 * FFN), out=(TOKENS, 2 * FFN)),
)
LOGITS = (TOKENS, VOCABULARY)
CAST = (vector("aten::_to_copy", "Cast", LOGITS),)
LOSS = (
    vector("npu::npu_cross_entropy_loss", "CrossEntropyLoss", LOGITS, (TOKENS,), out=(TOKENS,), dtype="FLOAT"),
    vector("npu::npu_cross_entropy_loss_backward", "CrossEntropyLossGrad", LOGITS, (TOKENS,), dtype="FLOAT"),
)
NODE_NAMES = {"aten::mm": "MmBackward0", "aten::_to_copy": "ToCopyBackward0"}


@dataclass
class Node:
    """What autograd does for one forward op."""

    name: str
    kernels: tuple[Kernel, ...]
    link: int
    sequence: int
    ranks: np.ndarray | bool
    saved: list[Tensor] = field(default_factory=list)
    reduces_input: bool = False  # all-reduces the input gradient while it computes the weight gradient
    exchanges: bool = False  # sends tokens back to their ranks afterwards
    ends_bucket: bool = False


class Transformer:
    def __init__(self, compute: Compute, network: Network) -> None:
        self.compute, self.network, self.machine = compute, network, compute.machine
        self._sequence = count(1000)
        self._tape: list[Node] = []
        self._instances: dict[str, int] = {}

    def forward(self, first: bool, last: bool) -> list[Node]:
        """One microbatch through one pipeline stage."""
        self._tape, self._instances = [], {}
        with self._module("Transformer", 131):
            if first:
                with self._module("Embedding", 18):
                    self._apply(EMBEDDING)
            for _ in range(self.machine.job.layers):
                with self._module("DecoderLayer", 104):
                    self._layer()
                self.compute.sample_hbm()
            if last:
                with self._module("OutputHead", 118):
                    self._norm(ends_bucket=True)
                    self._linear(HEAD, 119, reduces_input=True)
                    self._apply(CAST)
                    self.network.wait(self.network.collective("allGather", "tp", TOKENS, "FP32"))
                    self._apply(LOSS)
        return self._tape

    def backward(self, tape: list[Node], reduce_gradients: bool) -> list[np.ndarray | None]:
        """Returns the end of each gradient bucket's all-reduce, which the optimizer has to wait for."""
        machine, network, buckets = self.machine, self.network, []
        for node in reversed(tape):
            with machine.op(f"autograd::engine::evaluate_function: {node.name}"), machine.only(node.ranks):
                with machine.op(node.name, link=node.link, sequence=node.sequence):
                    gradients, reduced = [], None
                    for index, kernel in enumerate(node.kernels):
                        gradients += self.compute.run(kernel)
                        if node.reduces_input and index == 0:
                            reduced = network.collective("allReduce", "tp", TOKENS * HIDDEN)
                    network.wait(reduced)
                for tensor in node.saved + gradients:
                    self.compute.allocator.release(tensor)
            if node.exchanges:
                self._exchange()
            if node.ends_bucket:
                self.compute.sample_hbm()
                if reduce_gradients:
                    buckets.append(network.collective("allReduce", "dp", BUCKET))
        return buckets

    def _layer(self) -> None:
        self._norm(ends_bucket=True)
        with self._module("Attention", 58):
            self._linear(QKV, 54, reduces_input=True)
            self._apply(ATTENTION)
            self._linear(PROJECTION, 61)
            self._reduce_output()
        self._apply(RESIDUAL)
        self._norm()
        if self.machine.job.ep > 1:
            with self._module("Experts", 89):
                self._experts()
        else:
            with self._module("MLP", 74):
                self._linear(UP, 73, reduces_input=True)
                self._apply(ACTIVATION)
                self._linear(DOWN, 75)
                self._reduce_output()
        self._apply(RESIDUAL)

    def _experts(self) -> None:
        machine = self.machine
        tokens = machine.zero + TOKENS
        for fault in machine.planted(ExpertImbalance):
            tokens = np.where(machine.active, max(1, round(TOKENS * fault.factor)), tokens)
            machine.charge(fault, 3 * (UP[0].dur_ns + DOWN[0].dur_ns) * (fault.factor - 1))
        self._exchange()
        first = len(self._tape)
        self._grouped_linear(tokens, HIDDEN, 2 * FFN)
        self._tape[first].exchanges = True
        self._apply(ACTIVATION)
        self._grouped_linear(tokens, FFN, HIDDEN)
        self._exchange()
        self._reduce_output()
        self._tape.append(Node("AllToAllBackward", (), next(machine.links), next(self._sequence), True, exchanges=True))

    def _grouped_linear(self, tokens: np.ndarray, width_in: int, width_out: int) -> None:
        for load in np.unique(tokens).tolist():
            with self.machine.only(tokens == load):
                self._apply(linear(load, width_in, width_out, EXPERTS))

    def _exchange(self) -> None:
        self.network.wait(self.network.collective("alltoall", "ep", TOKENS * HIDDEN))

    def _reduce_output(self) -> None:
        self.network.wait(self.network.collective("allReduce", "tp", TOKENS * HIDDEN))

    def _norm(self, ends_bucket: bool = False) -> None:
        with self._module("RMSNorm", 31):
            self._apply(NORM).ends_bucket = ends_bucket

    def _linear(self, kernels: tuple[Kernel, ...], line: int, reduces_input: bool = False) -> None:
        with self.machine.line(f"model.py({line}): forward"), self._module("Linear", 42):
            self._apply(kernels).reduces_input = reduces_input

    def _apply(self, kernels: tuple[Kernel, ...]) -> Node:
        forward = kernels[0]
        name = NODE_NAMES.get(forward.op) or forward.op.split("::")[1].title().replace("_", "") + "Backward0"
        node = Node(name, kernels[1:], next(self.machine.links), next(self._sequence), self.machine.active)
        node.saved = self.compute.run(forward, link=node.link, sequence=node.sequence)
        self._tape.append(node)
        return node

    @contextmanager
    def _module(self, kind: str, line: int) -> Iterator[None]:
        number = self._instances[kind] = self._instances.get(kind, -1) + 1
        with self.machine.frame(f"model.py({line}): forward", module=f"{kind}_{number}"):
            yield
