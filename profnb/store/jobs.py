"""Which job reads which of a profile's ranks. These jobs never run: they tell what is cached, and where."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from profnb.store.job import Job
from profnb.store.losses import Loss
from profnb.store.packs import Pack
from profnb.store.registry import Rank
from profnb.store.settings import Settings

#: From this many ranks in a pack on, one of them is read quicker alone.
LARGE_PACK = 16


class Jobs:
    def __init__(self, packs: Iterable[Pack], settings: Settings) -> None:
        self.settings = settings
        #: One for each pack.
        self.whole = [Job.of(pack, pack.ranks, settings) for pack in packs]
        self.of_rank = {rank.rank: job for job in self.whole for rank in job.ranks}
        self._lone: dict[int, Job] = {}
        self._losses: dict[str, list[Loss]] = {}  # by pack

    def on(self, ranks: list[Rank]) -> list[Job]:
        """One for each pack that has some of these ranks."""
        if len(ranks) == len(self.of_rank):
            return self.whole
        chosen = defaultdict(list)
        for rank in ranks:
            chosen[self.of_rank[rank.rank]].append(rank)
        return [
            job if len(its) == len(job.ranks) else Job.of(job.pack, its, self.settings) for job, its in chosen.items()
        ]

    def alone_if_one(self, jobs: list[Job]) -> list[Job]:
        """A question about one rank of a large pack is not worth building the tables of all the others."""
        if len(jobs) > 1 or len(jobs[0].ranks) > 1 or len(jobs[0].pack.ranks) < LARGE_PACK:
            return jobs
        (rank,) = jobs[0].ranks
        return [self._lone.setdefault(rank.rank, Job.of(Pack((rank,)), [rank], self.settings))]

    def losses(self) -> list[Loss]:
        """The rows that are left out of the tables read so far."""
        found = []
        for job in (*self.whole, *self._lone.values()):
            if (own := self._losses.get(job.pack.key)) is None:
                own = self._losses[job.pack.key] = job.losses()
            found += own
        return list(dict.fromkeys(found))

    def have_run(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._losses.pop(job.pack.key, None)

    def folders(self) -> set[Path]:
        """All their entries in the cache."""
        return {folder for job in self.whole for member in job.members for folder in member.folders}
