"""Abacus text: `id show click sign:slot ...`, and its packed form."""

from __future__ import annotations

import re
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from profnb.epochs.errors import SettingError
from profnb.epochs.parsers import Block, LineDataParser, Parser

_ONLY_FEATURES = re.compile(r"(?:[0-9]+:[0-9]+(?:\s+|$))*")
_INDEX_RUN, _SIGN, _SIGN_RUN = 0x10, 0x20, 0x30
_LONGEST_RUN = 255


class Sample(NamedTuple):
    """One Abacus line. `signs` (uint64) and `slots` (uint16) are parallel arrays that numpy reads without a copy."""

    id: str
    show: int
    click: int
    signs: array
    slots: array
    tags: tuple[str, ...] = ()  # *tag
    type: int | None = None  # $type
    attributes: tuple[tuple[str, tuple[str, ...]], ...] = ()  # @name=a,b|name2=c
    vectors: tuple[tuple[str, tuple[float, ...]], ...] = ()  # #name:float:...

    @property
    def label(self) -> int:
        return self.click

    @property
    def features(self) -> list[tuple[int, int]]:
        """(sign, slot) pairs."""
        return list(zip(self.signs, self.slots, strict=True))


class AbacusTextDataParser(Parser):
    """Gives a `Sample` for each line."""

    def parse(self, line: str) -> Sample:
        key, data = LineDataParser().parse(line)
        show, click, *rest = data.split(None, 2)
        features, extras = "".join(rest), {}
        if not _ONLY_FEATURES.fullmatch(features):
            tokens = features.split()
            extras = _extras([token for token in tokens if token[0] in "*$@#"])
            features = " ".join(token for token in tokens if token[0] not in "*$@#")
            if not _ONLY_FEATURES.fullmatch(features):
                raise ValueError("a feature is not sign:slot")
        numbers = list(map(int, features.replace(":", " ").split()))
        try:
            return Sample(key, int(show), int(click), array("Q", numbers[::2]), array("H", numbers[1::2]), **extras)
        except OverflowError:
            raise ValueError("a sign exceeds 64 bits or a slot 16 bits") from None


def _extras(tokens: list[str]) -> dict[str, Any]:
    def marked(mark: str) -> list[str]:
        return [token[1:] for token in tokens if token[0] == mark]

    assignments = (part.split("=", 1) for token in marked("@") for part in token.split("|") if part)
    vectors = (token.split(":") for token in marked("#"))
    types = [int(token) for token in marked("$")]
    return {
        "tags": tuple(marked("*")),
        "type": types[-1] if types else None,
        "attributes": tuple((name, tuple(values.split(","))) for name, values in assignments),
        "vectors": tuple((name, tuple(map(float, values))) for name, *values in vectors),
    }


class ArchiveDataParser(AbacusTextDataParser):
    """Abacus text with show >= 1 and 0 <= click <= show. Features wait in memory packed.

    Args:
        dictionary: frequent signs, which are packed as 4-byte indexes into it.
    """

    def __init__(self, dictionary: Sequence[int] = ()) -> None:
        if len(dictionary) > 1 << 28:
            raise SettingError("dictionary", f"may hold 2**28 signs, not {len(dictionary)}")
        self._signs = list(dictionary)
        self._indexes = {sign: index for index, sign in enumerate(self._signs)}

    def parse(self, line: str) -> Sample:
        sample = super().parse(line)
        if sample.show < 1 or not 0 <= sample.click <= sample.show:
            raise ValueError("show must be at least 1, and click from 0 to show")
        return sample

    def hold(self, lines: pa.Array) -> tuple[Block, list[int]]:
        samples, skipped = super().hold(lines)
        # A held sample has its packed features in place of `signs`, and no `slots`.
        return [sample._replace(signs=self.pack(sample.features), slots=None) for sample in samples], skipped

    def release(self, block: Block) -> Iterable[Sample]:
        for held in block:
            signs, slots = self.unpack(held.signs)
            yield held._replace(signs=signs, slots=slots)

    def pack(self, features: Iterable[tuple[int, int]]) -> bytes:
        """(sign, slot) pairs as runs of one slot. A run of over 255 features is cut into several."""
        return b"".join(self._runs(features))

    def _runs(self, features: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        def slot_and_form(feature: tuple[int, int]) -> tuple[int, bool]:
            sign, slot = feature
            return slot, sign in self._indexes

        for (slot, indexed), run in groupby(features, slot_and_form):
            values = [self._indexes[sign] if indexed else sign for sign, _ in run]
            for first in range(0, len(values), _LONGEST_RUN):
                part = values[first : first + _LONGEST_RUN]
                if len(part) > 1:
                    head = [_INDEX_RUN if indexed else _SIGN_RUN, len(part)]
                else:  # a lone index needs no mark: its first byte is below all of them
                    head = [] if indexed else [_SIGN]
                yield struct.pack("<H", slot) + bytes(head) + struct.pack(_values_format(indexed, len(part)), *part)

    def unpack(self, packed: bytes) -> tuple[array, array]:
        """The signs and the slots of packed features."""
        signs, slots = array("Q"), array("H")
        offset = 0
        while offset < len(packed):
            slot, mark = struct.unpack_from("<HB", packed, offset)
            offset += 2
            indexed, count = mark <= _INDEX_RUN, 1
            if mark in (_INDEX_RUN, _SIGN_RUN):
                count = packed[offset + 1]
                offset += 2
            elif mark == _SIGN:
                offset += 1
            values = struct.unpack_from(_values_format(indexed, count), packed, offset)
            offset += count * (4 if indexed else 8)
            signs.extend([self._signs[index] for index in values] if indexed else values)
            slots.extend([slot] * count)
        return signs, slots


def _values_format(indexed: bool, count: int) -> str:
    return f">{count}I" if indexed else f"<{count}Q"
