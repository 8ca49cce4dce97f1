"""The binary form in which workers swap data. A string is a little-endian u64 length and its bytes."""

from __future__ import annotations

import io
from collections.abc import Sequence

from profnb.errors import ProfnbError

Item = tuple[bytes, bytes]


def dump_item(item: Item) -> bytes:
    """An id and its data: two strings."""
    return b"".join(part for string in item for part in (len(string).to_bytes(8, "little"), string))


def dump_items(items: Sequence[Item]) -> bytes:
    """A u64 count, then the items."""
    return b"".join([len(items).to_bytes(8, "little"), *map(dump_item, items)])


def load_items(content: bytes) -> list[Item]:
    reader = _Reader(content)
    return [reader.item() for _ in range(reader.count())]


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._stream, self._size = io.BytesIO(content), len(content)

    def _take(self, size: int) -> bytes:
        if self._stream.tell() + size > self._size:
            raise ProfnbError(f"The archive is cut short: it ends after {self._size} bytes.")
        return self._stream.read(size)

    def count(self) -> int:
        return int.from_bytes(self._take(8), "little")

    def item(self) -> Item:
        return self._take(self.count()), self._take(self.count())
