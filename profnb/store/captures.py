"""Which sources are one job at one time.

The sources of one rank form a history. The histories of one host are lined up by its clock, and those of the hosts by
step numbers and by the pattern of their times, since their clocks may differ. Work is linear in the number of ranks.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from profnb.formats.source import Source

SECOND_NS = 10**9
#: How far the captures of one job's ranks may lie apart on one clock.
SAME_CLOCK_NS = 5 * SECOND_NS
#: How far hosts' clocks may differ: if rank numbers complete each other, and if they are absent or repeated.
NUMBERED_SKEW_NS = 3600 * SECOND_NS
UNNUMBERED_SKEW_NS = 300 * SECOND_NS
#: The differences between two clocks that are tried, smallest first.
MOST_OFFSETS = 16


def home(source: Source) -> Path:
    """The folder that holds this rank's folder or file."""
    return source.folder.parent


class Capture:
    """Sources that were recorded together. Its times and steps are those of the first, as clocks differ."""

    def __init__(self, first: Source) -> None:
        self.first = first
        self.start_ns, self.end_ns = _span(first)
        self.steps = first.steps
        self.sources: list[Source] = []
        self._by_rank: dict[int | None, Source] = {}
        self._by_device: dict[int | None, Source] = {}
        self.add([first])

    def add(self, sources: Sequence[Source]) -> None:
        self.sources += sources
        for source in sources:
            self.steps = self.steps or source.steps
            self._by_rank.setdefault(source.recorded_rank, source)
            self._by_device.setdefault(source.device, source)

    def gap_ns(self, other: Capture, offset_ns: int = 0) -> int:
        """The time between the two, if the other's clock is ahead by `offset_ns`; 0 if either has no time."""
        if not (self.start_ns and other.start_ns):
            return 0
        return max(0, other.start_ns - offset_ns - self.end_ns, self.start_ns - other.end_ns + offset_ns)

    def coincides(self, other: Capture) -> bool:
        """Whether most of the shorter lies within the longer, which repeats that merely touch do not."""
        if not (self.start_ns and other.start_ns):
            return True
        shorter, longer = sorted((self, other), key=lambda capture: capture.end_ns - capture.start_ns)
        return longer.start_ns <= (shorter.start_ns + shorter.end_ns) // 2 <= longer.end_ns

    def has_other_steps(self, other: Capture) -> bool:
        if not (self.steps and other.steps):
            return False
        return self.steps[-1] < other.steps[0] or other.steps[-1] < self.steps[0]

    def admits(self, other: Capture) -> bool:
        """Whether nothing but step numbers speaks against both being one job at one time."""
        gap_ns = self.gap_ns(other)
        return all(gap_ns <= self._allowed_gap_ns(source) for source in other.sources)

    def _allowed_gap_ns(self, source: Source) -> int:
        """How far from this capture a source of the same job may seem to lie; -1 if it cannot belong."""
        first = self.first
        if first.platform != source.platform:
            return -1
        if first.job_size and source.job_size and first.job_size != source.job_size:
            return 0
        if source.recorded_rank is not None and None not in self._by_rank:
            rival = self._by_rank.get(source.recorded_rank)
            if rival is None:
                return NUMBERED_SKEW_NS
        else:
            rival = self._by_device.get(source.device) or self._by_device.get(None)
            rival = rival or (first if source.device is None else None)
            rival = self._by_rank.get(source.recorded_rank, rival) if source.recorded_rank is not None else rival
        if rival is None:
            is_elsewhere = home(source) != home(first) and not are_on_two_hosts(first, source)
            return 0 if is_elsewhere else UNNUMBERED_SKEW_NS
        if are_on_two_hosts(rival, source):  # some jobs number the ranks of each host from 0
            return 0 if source.job_size and len(self.sources) >= source.job_size else UNNUMBERED_SKEW_NS
        is_exported_twice = rival.format != source.format and rival.device == source.device
        return -1 if is_exported_twice else 0


def captures_of(sources: Sequence[Source]) -> list[list[Source]]:
    """The sources as captures, oldest first."""
    is_named = all(source.taken for source in sources)

    def age(source: Source) -> tuple[Any, ...]:
        return source.taken if is_named else "", _span(source)[0], source.taken, source.stamp[0][1:], source.path

    by_clock: dict[object, list[Source]] = defaultdict(list)
    reused = _reused_host_names(sources)
    for source in sorted(sources, key=age):
        name = None if source.host in reused else source.host
        by_clock[source.host_id or name or (source.recorded_rank, source.device)].append(source)

    def lined_up(histories: list[list[Capture]], *, is_one_clock: bool) -> list[Capture]:
        captures, *others = sorted(histories, key=len, reverse=True)
        for history in others:
            if unpaired := _join(captures, history, is_one_clock):
                captures = sorted(captures + unpaired, key=lambda capture: age(capture.first))
        return captures

    hosts = [lined_up(_histories(its), is_one_clock=True) for its in by_clock.values()]
    return [capture.sources for capture in lined_up(hosts, is_one_clock=False)]


def are_on_two_hosts(one: Source, other: Source) -> bool:
    if one.host_id and other.host_id:
        return one.host_id != other.host_id
    return bool(one.host and other.host and one.host != other.host)


def _reused_host_names(sources: Sequence[Source]) -> set[str | None]:
    """A name such as `localhost` stands for several machines if one of its devices has several ranks."""
    ranks = defaultdict(set)
    for source in sources:
        if source.recorded_rank is not None:
            ranks[source.host, source.device].add(source.recorded_rank)
    return {host for (host, _), its in ranks.items() if len(its) > 1}


def _span(source: Source) -> tuple[int, int]:
    """In Unix time, or else the time in its name; zeros if neither is known."""
    if source.has_unix_clock and source.start_ns:
        return source.start_ns, max(source.start_ns, source.end_ns or source.start_ns + SAME_CLOCK_NS)
    with suppress(ValueError):
        named = datetime.strptime(source.taken[:14], "%Y%m%d%H%M%S").replace(tzinfo=timezone.utc)
        start_ns = int(named.timestamp()) * SECOND_NS
        return start_ns, start_ns + SAME_CLOCK_NS
    return 0, 0


def _histories(sources: list[Source]) -> list[list[Capture]]:
    """The captures of each rank, from one host's sources in order of age."""
    alike: dict[tuple[Any, ...], deque[list[Capture]]] = defaultdict(deque)
    for source in sources:
        device = source.device if source.recorded_rank is None or source.shared else None
        waiting = alike[source.recorded_rank, device]
        history = waiting.popleft() if waiting and _repeats(waiting[0][-1].first, source) else []
        history.append(Capture(source))
        waiting.append(history)
    return [history for waiting in alike.values() for history in waiting]


def _repeats(earlier: Source, later: Source) -> bool:
    """Whether two sources with the same number are one rank captured twice, not two ranks."""
    if earlier.path == later.path:
        return False
    if earlier.host_id and earlier.recorded_rank is not None and earlier.device == later.device:
        return True
    if earlier.taken and later.taken and earlier.folder == later.folder:
        return True
    end_ns = earlier.end_ns or (earlier.start_ns and earlier.start_ns + UNNUMBERED_SKEW_NS)
    return bool(end_ns and later.start_ns and end_ns < later.start_ns)


def _join(captures: list[Capture], history: list[Capture], is_one_clock: bool) -> list[Capture]:
    """Add each of `history` to the capture that it belongs to, and return those that belong to none."""
    pairs = _pairs(captures, history, is_one_clock)
    for capture, own in pairs.items():
        capture.add(own.sources)
    paired = set(pairs.values())
    return [own for own in history if own not in paired]


def _pairs(captures: list[Capture], history: list[Capture], is_one_clock: bool) -> dict[Capture, Capture]:
    # The usual case, and all that can be done without times: the newest with the newest.
    in_order = dict(zip(reversed(captures), reversed(history), strict=False))
    trusts_times = is_one_clock or len(captures) == len(history) == 1
    if all(
        capture.coincides(own)
        and capture.admits(own)
        and (not capture.has_other_steps(own) or (trusts_times and capture.start_ns and own.start_ns))
        for capture, own in in_order.items()
    ):
        return in_order

    by_time = sorted(captures, key=lambda capture: capture.start_ns)
    best = _nearest(by_time, history, 0, is_one_clock)
    if is_one_clock or any(capture.coincides(own) for capture, own in best.items()):
        return best
    for offset_ns in _offsets(by_time, history):
        if len(best) == len(in_order):
            break
        best = max(best, _nearest(by_time, history, offset_ns, is_one_clock), key=len)
    return best


def _offsets(captures: list[Capture], history: list[Capture]) -> Iterator[int]:
    """How far the history's clock may be ahead: the first of one side is some capture of the other."""
    offsets = {history[0].start_ns - capture.start_ns for capture in captures}
    offsets |= {own.start_ns - captures[0].start_ns for own in history}
    yield from sorted(offsets, key=abs)[:MOST_OFFSETS]
    yield history[0].start_ns - captures[0].start_ns


def _nearest(
    by_time: list[Capture], history: list[Capture], offset_ns: int, is_one_clock: bool
) -> dict[Capture, Capture]:
    """Pairs that lie together once the history's clock is set back by `offset_ns`. The closest pair goes first."""
    candidates = []
    for own in history:
        start_ns = own.start_ns - offset_ns
        place = bisect_left(by_time, start_ns, key=lambda capture: capture.start_ns)
        for capture in by_time[max(0, place - 2) : place + 2]:
            is_near = capture.gap_ns(own, offset_ns) <= SAME_CLOCK_NS
            steps_allow = not capture.has_other_steps(own) or (is_one_clock and capture.coincides(own))
            if is_near and steps_allow and capture.admits(own):
                candidates.append((abs(capture.start_ns - start_ns), capture, own))
    pairs: dict[Capture, Capture] = {}
    paired = set()
    for _, capture, own in sorted(candidates, key=lambda candidate: candidate[0]):
        if capture not in pairs and own not in paired and _keeps_order(pairs, capture, own):
            pairs[capture] = own
            paired.add(own)
    return pairs


def _keeps_order(pairs: dict[Capture, Capture], capture: Capture, own: Capture) -> bool:
    """Whether a further pair is earlier than each of the others on both clocks, or later on both."""
    return all((one.start_ns - capture.start_ns) * (its.start_ns - own.start_ns) >= 0 for one, its in pairs.items())
