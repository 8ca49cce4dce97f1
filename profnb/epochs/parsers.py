"""Parsers turn lines into records."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from profnb.epochs import lines as line_arrays

Block = Any  # records as a parser holds them: a list, or an Arrow array


class DataItem(NamedTuple):
    id: str
    data: str


class Parser:
    """Base of the parsers. `parse` raises ValueError, or returns None, to skip a line."""

    def parse(self, line: str) -> Any:
        raise NotImplementedError

    def hold(self, lines: pa.Array) -> tuple[Block, list[int]]:
        """The records of some lines, in the form that waits in memory, and the positions of the skipped lines.

        It may overwrite the lines that it keeps.
        """
        held, skipped = [], []
        for position, line in enumerate(line_arrays.decoded(lines)):
            try:
                record = self.parse(line) if line else None
            except ValueError:
                record = None
            if record is None:
                skipped.append(position)
            else:
                held.append(record)
        return held, skipped

    def release(self, block: Block) -> Iterable[Any]:
        """The records of a block, or of a slice of one."""
        return block

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class FunctionParser(Parser):
    """A user's function as a parser."""

    def __init__(self, function: Callable[[str], Any]) -> None:
        self._function = function

    def parse(self, line: str) -> Any:
        return self._function(line)


class LineDataParser(Parser):
    """`id data`, split at the first space."""

    def parse(self, line: str) -> Any:
        key, space, data = line.partition(" ")
        if not space:
            raise ValueError("no space between id and data")
        return DataItem(key, data)

    @property
    def _plain(self) -> bool:
        return type(self).parse is LineDataParser.parse

    def hold(self, lines: pa.Array) -> tuple[Block, list[int]]:
        if not self._plain or not len(lines):
            return super().hold(lines)
        spaces = pc.find_substring(lines, " ").to_numpy()
        valid = spaces >= 0
        if not valid.all():
            lines, spaces = lines.filter(valid), spaces[valid]
        # With a newline in place of the first space, one str.split yields ids and data by turns.
        content = np.require(np.frombuffer(line_arrays.joined(lines), np.uint8), requirements="W")
        starts = line_arrays.offsets(lines)
        starts = starts - starts[0]
        content[starts[:-1] + spaces] = line_arrays.NEWLINE
        return line_arrays.wrap(content, starts), np.flatnonzero(~valid).tolist()

    def release(self, block: Block) -> Iterable[Any]:
        if isinstance(block, list):
            return block
        fields = iter(line_arrays.decoded(block))
        pairs = zip(fields, fields, strict=False)
        return map(tuple.__new__, repeat(DataItem), pairs)  # DataItem(*pair), without running Python for each
