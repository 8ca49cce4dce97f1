"""Identity: the capture that a path stands for, and the rank number of each of its sources."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

from profnb.errors import ProfnbError, ProfnbWarning
from profnb.formats import layout
from profnb.formats.source import Problem, Source, stamp
from profnb.model.units import counted
from profnb.store.cache import Cache, digest
from profnb.store.discovery_cache import discover_cached
from profnb.store.run_folders import SeveralRuns, captures_of_one_run
from profnb.store.selection import spell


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
        runs = _sources_by_run(paths, cache, self.problems)
        if not runs:
            raise ProfnbError(self._problem_text())
        as_one = captures_of_one_run([source for sources in runs for source in sources])
        #: Oldest first.
        self.captures = as_one or _side_by_side(runs)
        count = len(self.captures)
        if not isinstance(capture, Integral) or not -count <= capture < count:
            raise ProfnbError(
                f"capture={capture!r} is unknown. Give 0 to {count - 1} (oldest first); -1 is the newest."
            )
        self.capture: int = int(capture) % count
        self.ranks: dict[int, Rank] = {rank.rank: rank for rank in _number(self.captures[self.capture])}
        #: What every result says about the choice of this capture.
        self.notes: list[str] = list(_repeat_notes(self.captures, self.capture))
        if as_one:
            self.notes += _renumbering_notes(self)
        else:
            self.notes.append(
                f"These ranks are of {len(runs):,} runs that were named together; the cluster column of run.ranks "
                "tells them apart. profnb.open_many keeps runs separate."
            )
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


def _sources_by_run(paths: Sequence[Path], cache: Cache, problems: list[Problem]) -> list[list[Source]]:
    """The sources of each run folder that is named. Files and rank folders go by the folder that they lie in."""
    runs: dict[Path, list[Source]] = defaultdict(list)
    found = {path: discover_cached(path, cache) for path in layout.whole_exports(paths)}
    # Only files with equal stamps can be one file under two names, and resolving all paths would take long.
    stamps = Counter(source.stamp[0] for its in found.values() for source in its.sources)
    seen = set()
    for path, its in found.items():
        problems += its.problems
        for source in its.sources:
            file = source.path.resolve() if stamps[source.stamp[0]] > 1 else source.path
            if (file, source.process, source.device) not in seen:
                seen.add((file, source.process, source.device))
                is_below = len(source.folder.parts) > len(path.parts)
                runs[path if is_below else source.folder.parent].append(source)
    return list(runs.values())


def _side_by_side(runs: list[list[Source]]) -> list[list[Source]]:
    """The captures of runs that were named one by one, lined up from their newest."""
    histories = []
    for sources in runs:
        if (captures := captures_of_one_run(sources)) is None:
            raise SeveralRuns(sources)
        histories.append(captures)
    ages = range(max(map(len, histories)), 0, -1)
    return [[source for history in histories if len(history) >= age for source in history[-age]] for age in ages]


def _repeat_notes(captures: list[list[Source]], chosen: int) -> Iterator[str]:
    if len(captures) == 1:
        return
    last = len(captures) - 1
    which = "the newest" if chosen == last else f"capture {chosen}"
    yield f"This is {which} of {len(captures):,} captures in the folder. Choose with capture=0 (oldest) to {last}."
    fullest = max(range(len(captures)), key=lambda number: (len(captures[number]), number))
    if (fewer := len(captures[fullest]) - len(captures[chosen])) > 0:
        numbers = [{source.recorded_rank for source in captures[number]} for number in (fullest, chosen)]
        absent = {rank for rank in numbers[0] - numbers[1] if rank is not None}
        lacking = f"rank {spell(absent, 4)}" if absent else counted(fewer, "rank")
        yield f"This capture lacks {lacking}, which capture {fullest} has."


def _renumbering_notes(ranks: Iterable[Rank]) -> Iterator[str]:
    moved = [rank for rank in ranks if rank.source.recorded_rank not in (None, rank.rank)]
    if moved:
        recorded = spell({rank.source.recorded_rank or 0 for rank in moved}, 4)
        yield (
            f"Several files record rank {recorded}, so they may be of different jobs. "
            f"The further ones are rank {spell([rank.rank for rank in moved], 4)} here."
        )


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
