"""Identity: which sources belong to one capture, and the rank number of each."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

from profnb.errors import ProfnbError, ProfnbWarning
from profnb.formats import layout
from profnb.formats.source import Problem, Source, stamp
from profnb.store.cache import Cache, digest
from profnb.store.discovery_cache import recall

RESTART_GAP_NS = 3600 * 10**9


@dataclass(frozen=True)
class Rank:
    """One device of one process."""

    rank: int
    cluster: str
    source: Source

    @cached_property
    def key(self) -> str:
        return digest(self.rank, str(self.source.path), self.source.stamp, self.source.device, self.source.shared)

    @property
    def source_bytes(self) -> int:
        return sum(file[0] for file in self.source.stamp if file)

    def check_unchanged(self) -> None:
        path = self.source.path
        if stamp(self.source.files) != self.source.stamp:
            what = "has changed" if path.exists() else "is gone"
            raise ProfnbError(f"{path} {what} since it was opened. Open the profile again when it is complete.")

    def describe(self) -> dict[str, Any]:
        source = self.source
        return {
            "rank": self.rank,
            "cluster": self.cluster,
            "host": source.host,
            "host_id": source.host_id,
            "device": source.device,
            "recorded_rank": source.recorded_rank,
            "chip": source.chip,
            "level": source.level,
            "file": str(source.path),
        }


class Registry:
    """The ranks of the chosen capture, the other captures, and what could not be read."""

    def __init__(self, paths: Sequence[Path], capture: int, cache: Cache) -> None:
        self.paths = list(paths)
        self.problems: list[Problem] = []
        #: What every result says about the choice of this capture.
        self.notes: list[str] = []
        scopes: dict[Path, list[Source]] = defaultdict(list)
        found = {path: recall(path, cache) for path in layout.whole_exports(paths)}
        # Only files with equal stamps can be one file under two names, and resolving all paths would take long.
        stamps = Counter(source.stamp[0] for its in found.values() for source in its.sources)
        seen = set()
        for path, its in found.items():
            self.problems += its.problems
            for source in its.sources:
                file = source.path.resolve() if stamps[source.stamp[0]] > 1 else source.path
                if (file, source.process, source.device) not in seen:
                    seen.add((file, source.process, source.device))
                    is_below = len(source.folder.parts) > len(path.parts)
                    scopes[path if is_below else source.folder.parent].append(source)
        if not scopes:
            raise ProfnbError(self._problem_text())
        rounds = [_rounds(sources) for sources in scopes.values()]
        count = max(map(len, rounds))
        #: Oldest first. Separately named runs are lined up from their newest.
        self.captures = [[s for r in rounds if len(r) >= age for s in r[-age]] for age in range(count, 0, -1)]
        if not isinstance(capture, int) or not -count <= capture < count:
            raise ProfnbError(
                f"capture={capture!r} is unknown. Give 0 to {count - 1} (oldest first); -1 is the newest."
            )
        self.capture = capture % count
        self.ranks = {rank.rank: rank for rank in _number(self.captures[self.capture])}
        if self.problems:
            warnings.warn(f"Left out: {self._problem_text()} See run.problems().", ProfnbWarning, stacklevel=3)

    def __iter__(self) -> Iterator[Rank]:
        return iter(self.ranks.values())

    def __len__(self) -> int:
        return len(self.ranks)

    def _problem_text(self) -> str:
        more = len(self.problems) - 3
        return " ".join(problem.reason for problem in self.problems[:3]) + (f" And {more} more." if more > 0 else "")

    def find(self, **fields: Any) -> Rank:
        """The one rank whose `run.ranks` row has these values."""
        known = next(iter(self)).describe()
        if unknown := fields.keys() - known.keys():
            raise ProfnbError(f"A rank has no field {min(unknown)!r}. Use {', '.join(known)}.")
        wanted = {name: str(Path(value).absolute()) if name == "file" else value for name, value in fields.items()}
        matches = [rank for rank in self if wanted.items() <= rank.describe().items()]
        if len(matches) != 1:
            outcome = f"ranks {', '.join(str(r.rank) for r in matches[:8])}. Add a field" if matches else "no rank"
            raise ProfnbError(f"{fields} matches {outcome}; see run.ranks.")
        return matches[0]


def _rounds(sources: list[Source]) -> list[list[Source]]:
    """Split sources into captures, oldest first, in each of which a rank occurs once."""
    by_name = all(source.taken for source in sources)
    histories: dict[tuple[Any, ...], list[list[Source]]] = defaultdict(list)
    for source in sorted(sources, key=lambda s: (s.taken * by_name, s.start_ns or 0, s.taken, s.stamp[0][1:], s.path)):
        device = source.device if source.recorded_rank is None or source.shared else None
        same = histories[source.recorded_rank, device]
        history = next((h for h in same if _could_repeat(h[-1], source)), None)
        if history is None:
            same.append([source])
        else:
            history.append(source)
    every = [history for same in histories.values() for history in same]
    longest = max(every, key=len)
    rounds: list[list[Source]] = [[] for _ in longest]
    for history in every:
        places = list(range(len(longest)))
        for age, source in enumerate(reversed(history), 1):
            # The nearest in time that leaves room for the older ones; with equal counts clocks play no part.
            room = places[len(history) - age :]
            place = min(room, key=lambda i: (abs((longest[i].start_ns or 0) - (source.start_ns or 0)), -i))
            rounds[place].append(source)
            places = places[:place]
    return rounds


def _could_repeat(earlier: Source, later: Source) -> bool:
    """Whether two sources with the same identity are one rank captured twice, not two ranks."""
    if earlier.host_id != later.host_id:  # a restart elsewhere, if the gap is beyond any clock's error
        return earlier.recorded_rank is not None and (later.start_ns or 0) - (earlier.end_ns or inf) > RESTART_GAP_NS
    if earlier.host_id and earlier.recorded_rank is not None and earlier.device == later.device:
        return True
    if earlier.taken and later.taken and earlier.folder == later.folder:
        return True
    return bool(earlier.end_ns and later.start_ns and earlier.end_ns < later.start_ns)


def _number(sources: list[Source]) -> list[Rank]:
    """A source keeps its recorded rank where that is free; the rest are numbered by host and device."""

    def order(source: Source) -> tuple[Any, ...]:
        unranked = source.recorded_rank is None
        place = () if unranked else (source.folder.parent,)
        return (unranked, *place, source.host_id or "", source.recorded_rank or 0, source.device or 0, source.path)

    numbered: dict[int, Source] = {}
    rest = []
    for source in sorted(sources, key=order):
        if source.recorded_rank is None or source.recorded_rank in numbered:
            rest.append(source)
        else:
            numbered[source.recorded_rank] = source
    numbered.update(zip(itertools.count(max(numbered, default=-1) + 1), rest))
    return [Rank(number, source.folder.parent.name, source) for number, source in sorted(numbered.items())]
