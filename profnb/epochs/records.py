"""The records of one source and epoch."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.epochs.parsers import Block, Parser
from profnb.epochs.settings import whole

_PIECE_BYTES = 1 << 19  # decoded at a time: little enough to stay in the CPU's cache


class Records(Sequence):
    """A read-only sequence, which can be iterated any number of times and outlives its place in the window.

    Attributes:
        skipped: empty and unparsable lines that were left out.
    """

    def __init__(self, parser: Parser, blocks: list[Block], skipped: int = 0) -> None:
        self._parser, self._blocks, self.skipped = parser, [block for block in blocks if len(block)], skipped
        self._starts = [0, *accumulate(map(len, self._blocks))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._parser.release(piece) for block in self._blocks for piece in _pieces(block))

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[each] for each in position]
        block = bisect_right(self._starts, position) - 1
        at = position - self._starts[block]
        return next(iter(self._parser.release(self._blocks[block][at : at + 1])))

    def __repr__(self) -> str:
        return f"<Records: {len(self):,} records, {self.skipped:,} lines skipped>"

    def batches(self, size: int) -> Iterator[list[Any]]:
        """Lists of `size` records; the last may be shorter."""
        size, records = whole("size", size, 1, 2**62), iter(self)
        return iter(lambda: list(islice(records, size)), [])

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(list(self), dtype=object)


def _pieces(block: Block) -> Iterator[Block]:
    if isinstance(block, list):
        return iter([block])
    step = max(len(block) * _PIECE_BYTES // block.nbytes, 1)
    return (block[at : at + step] for at in range(0, len(block), step))


def permuted(blocks: list[Block], rng: np.random.Generator) -> list[Block]:
    """The blocks' records in random order. Empties `blocks`, so that at most two copies exist at once."""
    blocks[:] = [block for block in blocks if len(block)]
    if not blocks:
        return []
    is_lists = isinstance(blocks[0], list)
    merged: Block = list(chain.from_iterable(blocks)) if is_lists else pa.concat_arrays(blocks)
    blocks.clear()
    order = rng.permutation(len(merged))
    if is_lists:
        return [[merged[position] for position in order.tolist()]]
    return [merged.take(order)]
