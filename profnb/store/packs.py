"""Which ranks are read together. Each DuckDB statement costs milliseconds, far more than a small rank's rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from profnb.store.cache import digest
from profnb.store.engine import CORES
from profnb.store.registry import Rank

SMALL_BYTES = 32_000_000
MOST_BYTES = 128_000_000
MOST_RANKS = max(64, 512 // CORES)  # each holds a file descriptor while its pack is read, on any of the cores
FEWEST_PACKS = 4  # so that they spread over cores


@dataclass(frozen=True)
class Pack:
    """One rank, or several small ones of one form. Its tables are built in one go, into files that its ranks share."""

    ranks: tuple[Rank, ...]

    @cached_property
    def key(self) -> str:
        return digest([rank.key for rank in self.ranks]) if len(self.ranks) > 1 else self.ranks[0].key


def packs_of(ranks: Collection[Rank], alone: Collection[int] = ()) -> Iterator[Pack]:
    """The ranks in `alone` share a pack with no other."""
    most = min(MOST_RANKS, -(-len(ranks) // FEWEST_PACKS))
    filling: dict[str, list[Rank]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)
    for rank in ranks:
        form, size = rank.source.form, rank.source_bytes
        if not form or size > SMALL_BYTES or rank.rank in alone:
            yield Pack((rank,))
            continue
        filling[form].append(rank)
        sizes[form] += size
        if len(filling[form]) == most or sizes[form] + size > MOST_BYTES:
            sizes[form] = 0
            yield Pack(tuple(filling.pop(form)))
    yield from (Pack(tuple(rest)) for rest in filling.values())
