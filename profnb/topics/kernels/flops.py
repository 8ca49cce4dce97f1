"""The arithmetic and memory traffic of matmul, convolution and attention kernels, from their shapes."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from math import isqrt, prod
from typing import NamedTuple

KINDS = {
    "matmul": r"(quant|weightquant)?(batch|grouped)?matmul(v\d+)?|gemm(v\d+)?",
    "convolution": r"(depthwise)?conv[23]d(backpropinput|backpropfilter|transpose)?(d|v\d+)?",
    "attention": r"(flashattention(varlen)?score(grad)?|(prompt|incre)flashattention|fusedinferattentionscore)(v\d+)?",
}
MATMUL_AXIS, ATTENTION_AXIS = 256, 128
MOST_HEADS, LARGEST_HEAD = 128, 576
#: A causal mask is passed in this one size whatever the sequence's length, and the kernel skips the masked half.
CAUSAL_MASK = (2048, 2048)
BITS = {"FLOAT": 32, "DOUBLE": 64, "BOOL": 8}
PRECISIONS = {"FLOAT16": "fp16", "BF16": "bf16", "BFLOAT16": "bf16", "FLOAT": "fp32", "FLOAT32": "fp32"}


class Tensor(NamedTuple):
    dims: tuple[int, ...]
    type: str
    format: str

    @property
    def size(self) -> int:
        return prod(self.dims) if self.dims else 0

    @property
    def bytes(self) -> int | None:
        digits = re.search(r"\d+", self.type)
        bits = int(digits[0]) if digits else BITS.get(self.type)
        return self.size * bits // 8 if bits else None

    @property
    def is_blocked(self) -> bool:
        return "FRACTAL" in self.format or "C0" in self.format

    @property
    def matrix(self) -> tuple[int, ...]:
        """Batch dimensions, rows and columns, whatever the format."""
        if "FRACTAL_NZ" in self.format and len(self.dims) >= 4:
            *batch, column_blocks, row_blocks, rows, columns = self.dims
            return (*batch, row_blocks * rows, column_blocks * columns)
        return self.dims

    @property
    def positions(self) -> int:
        """The size of a feature map without its channels."""
        if "C1" in self.format:
            return self.size // (self.dims[-4] * self.dims[-1])
        return self.size // self.dims[-1 if self.format.endswith("HWC") else 1]


class Work(NamedTuple):
    """One execution. What the shapes do not tell is None."""

    kind: str | None = None
    precision: str | None = None
    flops: float | None = None
    moved_bytes: float | None = None
    padded: bool = False
    misaligned: str | None = None


@functools.lru_cache(maxsize=4096)
def kind_of(op_type: str | None) -> str | None:
    return next((kind for kind, pattern in KINDS.items() if re.fullmatch(pattern, op_type or "", re.I)), None)


def tensors(shapes: str | None, types: str | None, formats: str | None) -> list[Tensor]:
    """An argument that is absent, or whose size is not known, has no dimensions."""
    type_of, format_of = (dict(enumerate((text or "").upper().split(";"))) for text in (types, formats))
    found = []
    for i, shape in enumerate((shapes or "").split(";")):
        is_known = re.fullmatch(r"\s*[1-9]\d{0,17}(\s*,\s*[1-9]\d{0,17}){0,7}\s*", shape)
        dims = tuple(map(int, shape.split(","))) if is_known else ()
        found.append(Tensor(dims, type_of.get(i, "").strip().removeprefix("DT_"), format_of.get(i, "").strip()))
    return found


def unblocked(conversions: Iterable[tuple[Tensor, Tensor]]) -> dict[Tensor, Tensor]:
    """The plain form of blocked tensors, where the format conversions of a run show just one."""
    forms: dict[Tensor, dict[int, Tensor]] = {}
    for pair in conversions:
        plain, blocked = sorted(pair, key=lambda tensor: tensor.is_blocked)
        if blocked.is_blocked and not plain.is_blocked and plain.dims:
            forms.setdefault(blocked, {})[plain.size] = plain
    return {blocked: plain for blocked, sizes in forms.items() if len(sizes) == 1 for plain in sizes.values()}


def work(op_type: str | None, inputs: list[Tensor], outputs: list[Tensor], plain: Mapping[Tensor, Tensor]) -> Work:
    """`plain` is from `unblocked`. It takes the padding out of the FLOPs, but not out of the bytes."""
    kind = kind_of(op_type)
    operands = [tensor for tensor in inputs if len(tensor.dims) > 1]
    if not (op_type and kind and operands):
        return Work(kind)
    plain_inputs, plain_outputs = ([plain.get(tensor, tensor) for tensor in side] for side in (inputs, outputs))
    try:
        flops, misaligned = COUNTERS[kind](op_type.lower(), plain_inputs, plain_outputs)
    except (IndexError, ValueError, ZeroDivisionError):  # fewer tensors or dimensions than this operator has
        flops, misaligned = None, None
    sizes = [tensor.bytes for tensor in inputs + outputs if tensor.dims]
    moved = float(sum(filter(None, sizes))) if flops and None not in sizes else None
    precision = PRECISIONS.get(operands[0].type, operands[0].type.lower()) or None
    if (kind, precision) == ("convolution", "fp32"):
        precision = "hf32"
    padded = bool(flops) and any("FRACTAL" in tensor.format for tensor in plain_inputs + plain_outputs)
    return Work(kind, precision, float(flops) if flops else None, moved, padded, misaligned)


def _matmul(op_type: str, inputs: list[Tensor], outputs: list[Tensor]) -> tuple[int | None, str | None]:
    left, right, out = inputs[0].matrix, inputs[1].matrix, outputs[0].matrix
    odd = sorted({axis for axis in (left[-1], right[-1]) if axis % MATMUL_AXIS})
    misaligned = f"inner axis {' and '.join(map(str, odd))} is no multiple of {MATMUL_AXIS}" if odd else None
    if "grouped" in op_type and len(out) == 3 and len(left) == len(right) == 2:  # the groups split the summed axis
        weights = out[1] * out[2]
        return 2 * isqrt(prod(left) * prod(right) // weights) * weights, misaligned
    if "grouped" in op_type and len(right) != 3:  # lists of tensors
        return None, None
    # Either operand may be transposed: the summed axis is the one that the output lacks.
    for operand, kept in ((left, out[-2]), (right, out[-1])):
        rows, columns = operand[-2:]
        distance, summed = min((abs(rows - kept), columns), (abs(columns - kept), rows))
        if distance == 0 or (distance < 32 and any(t.is_blocked for t in (*inputs[:2], outputs[0]))):
            return 2 * prod(out) * summed, misaligned
    return None, misaligned


def _convolution(op_type: str, inputs: list[Tensor], outputs: list[Tensor]) -> tuple[int | None, str | None]:
    """Each weight meets each position of the convolution's output once."""
    first, second = [tensor for tensor in inputs if len(tensor.dims) > 1][:2]
    if "backpropinput" in op_type:
        weights, features = first, second
    elif "backpropfilter" in op_type:
        weights, features = outputs[0], second
    else:
        weights, features = second, first if "transpose" in op_type else outputs[0]
    return 2 * weights.size * features.positions, None


def _attention(op_type: str, inputs: list[Tensor], outputs: list[Tensor]) -> tuple[int | None, str | None]:
    query, key, value = inputs[:3]
    axis, head_size = _layout(query.dims, key.dims, _softmax_shape(query, outputs + inputs[3:]))
    if "flashattentionscore" not in op_type and (axis is None or query.dims[axis] != key.dims[axis]):
        return None, None  # decoding: how much of the key cache is filled is not in the shapes
    lengths = {"sequence length": None if axis is None else query.dims[axis], "head size": head_size}
    odd = [f"{what} {n} is no multiple of {ATTENTION_AXIS}" for what, n in lengths.items() if n and n % ATTENTION_AXIS]
    if axis is None:
        return None, "; ".join(odd) or None
    scores = 2 * query.size * key.dims[axis]
    if query.dims[axis] == key.dims[axis] and any(tensor.dims == CAUSAL_MASK for tensor in inputs[3:]):
        scores //= 2
    weighted = scores * value.dims[-1] // key.dims[-1]
    return 3 * scores + 2 * weighted if "grad" in op_type else scores + weighted, "; ".join(odd) or None


def _softmax_shape(query: Tensor, others: list[Tensor]) -> tuple[int, ...]:
    """Training keeps eight floats for each head and token. Early versions record that tensor flattened."""
    tokens = prod(query.dims[:2])
    kept = (t.dims for t in others if t.type == "FLOAT" and t.dims and t.size % (8 * tokens) == 0)
    return next((dims for dims in kept if len(dims) == 1 or (len(dims) > 2 and dims[-1] == 8)), ())


def _layout(query: tuple[int, ...], key: tuple[int, ...], softmax: tuple[int, ...]) -> tuple[int | None, int | None]:
    """The sequence's axis and the head size. Packed sequences have no such axis: their lengths are not recorded."""
    if len(softmax) == 4:
        batch, heads, length, _ = softmax
        layouts = {(batch, length, heads): 1, (batch, heads, length): 2, (length, batch): 0, (batch, length): 1}
        return layouts.get(query[:-1]), query[-1] // (heads if len(query) == 3 else 1)
    if len(query) == 4:
        return _longer(key, 1) if query[0] == key[0] else None, query[-1]
    heads = prod(softmax) // (8 * query[0] * query[1])
    if heads == 1 or (query[-1] <= LARGEST_HEAD and not heads):
        return None, query[-1] if heads else None
    axis = _longer(key, 0)
    return axis if axis is not None and query[1 - axis] == key[1 - axis] else None, heads and query[-1] // heads


def _longer(dims: tuple[int, ...], axis: int) -> int | None:
    """Which of this axis and the next is the sequence, if it is too long to be the heads or the batch."""
    first, second = dims[axis : axis + 2]
    return None if first != second and max(first, second) <= MOST_HEADS else axis + (second > first)


COUNTERS = {"matmul": _matmul, "convolution": _convolution, "attention": _attention}
