"""The compressed files that are read, and the files that must not be taken for lines of text."""

from __future__ import annotations

import gzip
import io
import lzma
import os
import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from profnb.epochs.errors import Refused

_CHUNK_BYTES = 1 << 16


class _XzStreams(io.RawIOBase):
    """Reads concatenated xz streams, and raises at a damaged one."""

    def __init__(self, compressed: Any) -> None:
        self._compressed = compressed
        self._stream = lzma.LZMADecompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content:
            chunk = b""
            if self._stream.eof:
                chunk = self._start_of_next_stream()
                if not chunk:
                    return 0
                self._stream = lzma.LZMADecompressor()
            elif self._stream.needs_input:
                chunk = self._compressed.read(_CHUNK_BYTES)
                if not chunk:
                    raise EOFError("the file ends inside an xz stream")
            content = self._stream.decompress(chunk, len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _start_of_next_stream(self) -> bytes:
        """Zeros may pad the space between streams."""
        start = self._stream.unused_data.lstrip(b"\0")
        while not start and (chunk := self._compressed.read(_CHUNK_BYTES)):
            start = chunk.lstrip(b"\0")
        return start


# Python's bz2.open and lzma.open take a damaged second stream for the end of the file, and would lose its records.
DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": lambda stream: pa.CompressedInputStream(stream, "bz2"),
    ".xz": lambda stream: io.BufferedReader(_XzStreams(stream)),
    ".zst": lambda stream: pa.CompressedInputStream(stream, "zstd"),
    ".lz4": lambda stream: pa.CompressedInputStream(stream, "lz4"),
}
SIGNATURE_BYTES = 512

_BINARY_SUFFIXES = (".snappy", ".deflate", ".br", ".lzma", ".z", ".orc", ".tfrecord", ".tfrecords", ".pkl")
_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "LZ4": rb"\x04\x22\x4d\x18",
    "LZO": rb"\x89LZO",
    "Snappy": rb"\xff\x06\x00\x00sNaPpY",
    "zip": rb"PK\x03\x04",
    "7-Zip": rb"7z\xbc\xaf",
    "tar": rb"(?s:.{257})ustar(\x00|  \x00)",
    "Parquet": rb"PAR1\x15",
    "Arrow": rb"ARROW1\x00",
    "Avro": rb"Obj\x01",
    "SequenceFile": rb"SEQ\x06",
    "NumPy": rb"\x93NUMPY",
    "UTF-16": rb"\xff\xfe|\xfe\xff",
}


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def refuse_binary_name(name: str) -> None:
    """For formats that have no signature to tell them by."""
    if (suffix := suffix_of(name)) in _BINARY_SUFFIXES:
        raise _not_text(suffix)


def refuse_binary_content(start: bytes) -> None:
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start):
            raise _not_text(kind)


def _not_text(kind: str) -> Refused:
    return Refused(
        f"it holds {kind} data, not lines of UTF-8 text. Pass a converter that turns its bytes into lines. "
        f"Without a converter, files named {', '.join(DECOMPRESSORS)} are decompressed; with one, only .gz"
    )
