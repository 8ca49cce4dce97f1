"""Lines as one Arrow array of bytes, each with its newline: compact, and handled without holding the GIL."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from profnb.epochs.errors import Refused

NEWLINE, RETURN = b"\n\r"
BLOCK_BYTES = 4 << 20
LONGEST_LINE = 64 << 20
_SCAN_BYTES = 1 << 20  # what the CPU's cache holds


def read(stream: Any) -> Iterator[pa.Array]:
    """A binary stream's lines, a block at a time. A byte-order mark is dropped, and CRLF counts as a newline."""
    rest, ended = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8), False
    while not ended:
        block = np.frombuffer(pa.allocate_buffer(len(rest) * 2 + BLOCK_BYTES + 1), np.uint8)
        size = len(rest)
        block.data[:size] = rest
        while size < len(block) - 1 and not ended:
            count = stream.readinto(block.data[size:-1])
            size, ended = size + count, not count
        if ended and size and block[size - 1] != NEWLINE:
            block[size], size = NEWLINE, size + 1
        lines = split(block[:size].copy() if size < len(block) // 2 else block[:size])
        starts = offsets(lines)
        rest = block[starts[-1] : size].tobytes()
        if len(rest) > LONGEST_LINE:
            raise Refused(f"a line is longer than {LONGEST_LINE >> 20} MiB; if it is not text, pass a converter")
        before_newlines = block[np.maximum(starts[1:] - 2, 0)]
        if RETURN in before_newlines.tobytes():
            lines = split(bytes(joined(lines)).replace(b"\r\n", b"\n"))
        if len(lines):
            yield lines


def split(content: bytes | np.ndarray) -> pa.Array:
    """The whole lines of `content`, without a copy."""
    codes = np.frombuffer(content, np.uint8)
    pieces = range(0, len(codes), _SCAN_BYTES)
    starts = [np.flatnonzero(codes[at : at + _SCAN_BYTES] == NEWLINE) + (at + 1) for at in pieces]
    return wrap(content, np.concatenate([[0], *starts], dtype=np.int64))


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
