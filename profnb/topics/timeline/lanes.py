"""Which lanes a question is about."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import pyarrow.parquet as pq

from profnb.errors import ProfnbError
from profnb.query.arguments import one_of, whole
from profnb.store import Selection, Store
from profnb.store.job import RankJob
from profnb.topics.timeline.tables.families import FAMILIES, Family, families_of, split_id
from profnb.topics.timeline.tables.picking import Pick
from profnb.topics.timeline.tables.tracks import track_file

T = TypeVar("T")
#: A track id, several, or rows of `tracks()`.
Tracks = Any
Kinds = str | Iterable[str] | None


class Lanes(NamedTuple):
    profile: Store
    ranks: list[int]
    kinds: list[str]
    tracks: tuple[int, ...] | None

    @staticmethod
    def of(
        profile: Store, tracks: Tracks, ranks: Selection, kinds: Kinds, usual: Callable[[Family], bool] | None = None
    ) -> Lanes:
        """`usual` says which families count when neither tracks nor kinds are named."""
        chosen = profile.pick_ranks(ranks)
        if kinds is not None:
            names = [one_of(kind, FAMILIES, "kinds") for kind in listed(kinds)]
        elif tracks is None and usual is not None:
            names = [kind for kind, family in FAMILIES.items() if usual(family)]
        else:
            names = list(FAMILIES)
        ids = None
        if tracks is not None:
            given = tracks["track_id"] if "track_id" in dir(tracks) else tracks
            ids = tuple(_track_id(profile, track) for track in listed(given))
            chosen = sorted(set(chosen) & {split_id(track)[0] for track in ids})
        profile.need_times()
        return Lanes(profile, chosen, names, ids)

    def pick(self, start_ns: int | None, end_ns: int | None, **more: Any) -> Pick:
        times = {name: whole(t, name, 0) for name, t in (("start_ns", start_ns), ("end_ns", end_ns)) if t is not None}
        pick = Pick(self.tracks, **more)._replace(**times)  # type: ignore[arg-type]
        if pick.start_ns > pick.end_ns:
            raise ProfnbError(f"start_ns={start_ns} is after end_ns={end_ns}. Swap them.")
        return pick

    def each(self, work: Callable[..., T], *args: Any, counters: bool = False) -> list[T]:
        """`work(job, family, *args)` for each chosen family of each rank."""
        if not self.ranks:
            return []
        kinds = [kind for kind in self.kinds if counters or FAMILIES[kind].has_slices]
        found = self.profile.per_rank(_each, kinds, self.tracks, work, args, ranks=self.ranks, label="Reading lanes")
        return [result for results in found.values() for result in results]


def _each(job: RankJob, kinds: list[str], tracks: Any, work: Callable[..., T], args: tuple[Any, ...]) -> list[T]:
    results = []
    for family in families_of(job.rank.source):
        named = [track for track in tracks or () if split_id(track)[:2] == (job.rank.rank, family)]
        if family.kind not in kinds or not (named or tracks is None):
            continue
        count = pq.read_metadata(track_file(job, family)).num_rows if named else 0
        for track in named:
            if not 0 < split_id(track)[2] <= count:
                raise unknown(track, "track")
        results.append(work(job, family, *args))
    return results


def listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def locate(profile: Store, id_: Any, what: str) -> tuple[int, Family, int]:
    """The rank, family and number of a `track` or `slice` id."""
    try:
        rank, family, number = split_id(operator.index(id_))
    except TypeError:
        rank, family = -1, None
    if rank not in profile.registry.ranks or family not in families_of(profile.registry.ranks[rank].source):
        raise unknown(id_, what)
    assert family
    return rank, family, number


def unknown(id_: Any, what: str) -> ProfnbError:
    return ProfnbError(f"{id_!r} is not a {what}_id of this profile. Take one from run.{what}s().")


def _track_id(profile: Store, track: Any) -> int:
    locate(profile, track, "track")
    return int(track)
