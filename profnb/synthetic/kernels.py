"""The kernels of the model, with durations that follow from their FLOPs or bytes."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

Shape = tuple[int, ...]

FULL_MHZ = 1800
CUBE_CORES, VECTOR_CORES = 20, 40
MATMUL_FLOPS_PER_NS, ATTENTION_FLOPS_PER_NS = 250_000, 150_000
HBM_BYTES_PER_NS = 1100
DTYPES = {"DT_BF16": ("c10::BFloat16", 2), "FLOAT": ("float", 4), "INT64": ("long int", 8)}  # PyTorch name, bytes

TASK_TYPES = {
    "AI_CORE": "KERNEL_AICORE",
    "AI_VECTOR_CORE": "KERNEL_AIVEC",
    "MIX_AIC": "MIX_AIC",
    "AI_CPU": "KERNEL_AICPU",
}
PIPES = {"aic": ("mac", "scalar", "mte1", "mte2", "fixpipe"), "aiv": ("vec", "mac", "scalar", "mte1", "mte2", "mte3")}
PIPE_RATIOS: dict[str, dict[str, tuple[float, ...]]] = {
    "AI_CORE": {"aic": (0.85, 0.31, 0.58, 0.74, 0.09)},
    "AI_VECTOR_CORE": {"aiv": (0.34, 0, 0.08, 0, 0.88, 0.42)},
    "MIX_AIC": {"aic": (0.51, 0.38, 0.44, 0.66, 0.47), "aiv": (0.84, 0, 0.29, 0, 0.41, 0.22)},
}


@dataclass(frozen=True)
class Kernel:
    op: str  # the framework op
    api: str  # the aclnn call
    op_type: str
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    core: str = "AI_VECTOR_CORE"
    dtype: str = "DT_BF16"
    fixed_ns: int | None = None  # for kernels that memory traffic does not bound

    @cached_property
    def name(self) -> str:
        return f"{self.api}_{'MatMulCommon' if self.op_type == 'MatMulV2' else self.op_type}_{self.op_type}"

    @cached_property
    def output_bytes(self) -> int:
        return self._bytes(self.outputs)

    @cached_property
    def moved_bytes(self) -> int:
        return self._bytes(self.inputs) + self.output_bytes

    @cached_property
    def dur_ns(self) -> int:
        return 1500 + self.moved_bytes // HBM_BYTES_PER_NS if self.fixed_ns is None else self.fixed_ns

    @cached_property
    def info(self) -> tuple:
        """COMPUTE_TASK_INFO from blockDim to outputShapes."""
        blocks = {"AI_CPU": 1, "AI_VECTOR_CORE": VECTOR_CORES}.get(self.core, CUBE_CORES)
        mix_blocks = VECTOR_CORES if self.core == "MIX_AIC" else 0
        return (blocks, mix_blocks, self.core, self.op_type, *self._tensors(self.inputs), *self._tensors(self.outputs))

    @cached_property
    def arguments(self) -> tuple[str, str]:
        """Shapes and types as the framework records them."""
        return ";\r\n".join(map(_dims, self.inputs)), ";\r\n".join([DTYPES[self.dtype][0]] * len(self.inputs))

    def _bytes(self, shapes: tuple[Shape, ...]) -> int:
        return sum(map(prod, shapes)) * DTYPES[self.dtype][1]

    def _tensors(self, shapes: tuple[Shape, ...]) -> tuple[str, str, str]:
        count = len(shapes)
        return ";".join(["FORMAT_ND"] * count), ";".join([self.dtype] * count), f'"{";".join(map(_dims, shapes))}"'


def _dims(shape: Shape) -> str:
    return ",".join(map(str, shape))


def vector(op: str, op_type: str, *inputs: Shape, out: Shape | None = None, dtype: str = "DT_BF16") -> Kernel:
    return Kernel(op, f"aclnn{op_type}", op_type, inputs, (inputs[0] if out is None else out,), dtype=dtype)


def linear(tokens: int, width_in: int, width_out: int, experts: int = 0) -> tuple[Kernel, ...]:
    """The forward, input-gradient and weight-gradient products; grouped ones if there are experts."""
    x, y, weight = (tokens, width_in), (tokens, width_out), (width_out, width_in)
    dur_ns = 2 * tokens * width_in * width_out // MATMUL_FLOPS_PER_NS
    names = ("aten::mm", "aclnnMm", "MatMulV2")
    if experts:
        names = ("npu::npu_grouped_matmul", "aclnnGroupedMatmulV4", "GroupedMatmul")
    weights = (experts, width_in, width_out) if experts else weight
    return tuple(
        Kernel(*names, (left, right), (out,), "AI_CORE", fixed_ns=dur_ns)
        for left, right, out in ((x, weights, y), (y, weights, x), (y, x, weights))
    )


def attention(batch: int, heads: int, length: int, head_size: int) -> tuple[Kernel, ...]:
    """Forward and backward, in the BNSD layout."""
    shape = (batch, heads, length, head_size)
    dur_ns = 4 * batch * heads * length * length * head_size // ATTENTION_FLOPS_PER_NS
    return tuple(
        Kernel(op, f"aclnn{op_type}", op_type, (shape,) * inputs, (shape,) * outputs, "MIX_AIC", fixed_ns=fixed_ns)
        for op, op_type, inputs, outputs, fixed_ns in (
            ("npu::npu_fusion_attention", "FlashAttentionScore", 3, 1, dur_ns),
            ("npu::npu_fusion_attention_grad", "FlashAttentionScoreGrad", 4, 3, dur_ns * 5 // 2),
        )
    )
