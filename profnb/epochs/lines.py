"""Lines as one Arrow array of bytes, each with its newline: compact, and handled without holding the GIL."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

NEWLINE = ord("\n")


def split(content: bytes) -> pa.Array:
    """The lines of `content`, which ends in a newline."""
    ends = np.flatnonzero(np.frombuffer(content, np.uint8) == NEWLINE)
    return wrap(content, np.concatenate(([0], ends + 1), dtype=np.int64))


def wrap(content: bytes | np.ndarray, starts: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(
        pa.large_binary(), len(starts) - 1, [None, pa.py_buffer(starts), pa.py_buffer(content)]
    )


def offsets(lines: pa.Array) -> np.ndarray:
    return np.frombuffer(lines.buffers()[1], np.int64, len(lines) + 1, lines.offset * 8)


def joined(lines: pa.Array) -> memoryview:
    if not len(lines):
        return memoryview(b"")
    starts = offsets(lines)
    return memoryview(lines.buffers()[2])[starts[0] : starts[-1]]


def decoded(lines: pa.Array) -> list[str]:
    """The text between newlines. Bytes that are not UTF-8 survive as surrogates."""
    parts = str(joined(lines), "utf-8", "surrogateescape").split("\n")
    parts.pop()
    return parts
