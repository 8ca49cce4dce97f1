"""What a Chrome trace holds, from some of its events. They are parsed here without loading DuckDB."""

from __future__ import annotations

import gzip
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import stringzilla  # its search is four times as quick as that of `bytes`

from profnb.errors import ProfnbError
from profnb.formats import text_files
from profnb.formats.source import Problem

Event = dict[str, Any]

OPENING = re.compile(rb'\A(?:\xef\xbb\xbf)?\s*(?:\[|\{.*?"traceEvents"\s*:\s*\[)', re.DOTALL)
CLOSING = re.compile(rb"(?:\A|\})\s*,?\s*\]\s*(?=[,}]|\Z)")
BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*"?(\d{1,19})\b')
MICROSECONDS = re.compile(r"(\d{1,16})(\.\d*)?")
STEP_NAME = re.compile(r"ProfilerStep#([0-9]{1,9})")
OBJECT_START = re.compile(r'\{\s*"')
#: In the events that tell whose trace it is, and its devices and steps. They can stand anywhere in a file.
RARE_LANDMARKS = (re.compile(rb'"Ascend Hardware"'), re.compile(rb'"Iteration Time"'))
DEVICE_LANDMARK = re.compile(rb'"device": ?\d+\D')
DECODER = json.JSONDecoder(parse_float=str)  # a float would round a time
EDGE_BYTES = 2**12
LONGEST_FOUND_EVENT = 2**17
MOST_FAILURES = 200
MOST_SAMPLED = 20_000


class Found(NamedTuple):
    """An event, and where its JSON lies in a window."""

    event: Event
    start: int
    end: int


def _long_beginning(path: Path) -> bytes:
    """The header of a large job lists all of its ranks, in each of its groups."""
    with text_files.opened(path) as file:
        return file.read(text_files.WHOLE_BYTES)


def is_trace(path: Path) -> bool:
    return OPENING.match(_long_beginning(path)) is not None


def events_start(path: Path, beginning: bytes) -> int:
    opening = OPENING.match(beginning)
    if not opening:
        raise ProfnbError(
            f"{path} is not a Chrome trace: it begins with neither `[` nor an object that has `traceEvents`. "
            "Give a trace_view.json, msprof_*.json or *.pt.trace.json, or the folder that the profiler wrote."
        )
    return opening.end()


def base_ns(texts: Sequence[bytes]) -> int:
    """The time that a trace's `ts` counts from, among the texts around its events."""
    bases = (int(match[1]) for match in map(BASE_TIME.search, texts) if match)
    return next((base for base in bases if base < 2**62), 0)


def args_of(event: Event) -> dict[str, Any]:
    args = event.get("args")
    return args if isinstance(args, dict) else {}


def events_in(window: bytes) -> Iterator[Event]:
    """The whole events in any stretch of a trace."""
    text = window.decode(errors="replace")
    position = failures = 0
    while failures < MOST_FAILURES and (start := OBJECT_START.search(text, position)):
        try:
            found, position = DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.end()
            failures += 1
        else:
            if "ph" in found:
                yield found


def _event_around(window: bytes, position: int) -> Found | None:
    for reach in (EDGE_BYTES // 4, LONGEST_FOUND_EVENT):
        offset = max(position - reach, 0)
        text = window[offset : position + reach].decode("latin-1")  # which keeps the positions of bytes
        start = position - offset
        for _ in range(MOST_FAILURES):
            start = text.rfind("{", 0, start)
            if start < 0:
                break
            with suppress(ValueError, RecursionError):
                event, end = DECODER.raw_decode(text, start)
                if "ph" in event and offset + end > position:
                    return Found(event, offset + start, offset + end)
    return None


def _stretches(path: Path) -> Iterator[tuple[bytes, int, int]]:
    """A file in pieces: a window, and where the piece starts and ends in it. The rest is for events at its ends."""
    with text_files.opened(path) as file:
        window, start = file.read(text_files.WHOLE_BYTES), 0
        while more := file.read(text_files.WHOLE_BYTES):
            end = max(len(window) - LONGEST_FOUND_EVENT, start)
            yield window, start, end
            start = min(end, LONGEST_FOUND_EVENT)
            window = window[end - start :] + more
        yield window, start, len(window)


def events_with(path: Path, *texts: bytes) -> Iterator[tuple[Event, bytes]]:
    """Every event that holds one of some rare texts, with its JSON. Searching is far quicker than parsing all."""
    for window, start, end in _stretches(path):
        starts_seen = set()
        for text in texts:
            position = stringzilla.find(window, text, start)
            while 0 <= position < end:
                found = _event_around(window, position)
                if found and found.start not in starts_seen:
                    starts_seen.add(found.start)
                    yield found.event, window[found.start : found.end]
                position = stringzilla.find(window, text, position + 1)


class TraceProbe:
    """Making one reads the file's two ends. Only `sample` reads more."""

    def __init__(self, path: Path) -> None:
        self.path = path
        look = text_files.look(path, ends_only=True)
        beginning = look.windows[0] if OPENING.match(look.windows[0]) else _long_beginning(path)
        start = events_start(path, beginning)
        self._before, self._head = beginning[:start], beginning[start:]
        self._tail = b""
        if look.has_end:
            self._tail = self._head[-text_files.WINDOW_BYTES :] if look.is_whole else look.windows[-1]
        self.is_object = b"traceEvents" in self._before
        self.is_cut = look.has_end and not self._is_closed()

    def _is_closed(self) -> bool:
        if self.is_object:
            return any(self._tail[closing.end() :] for closing in CLOSING.finditer(self._tail))
        end = self._tail[-EDGE_BYTES:].rstrip()
        return end.endswith(b"]") and end[:-1].rstrip(b", \t\r\n")[-1:] in (b"}", b"")

    @property
    def problems(self) -> list[Problem]:
        reason = f"{self.path} is cut off, so only the events before the cut are read. Copy or export it again."
        return [Problem(self.path, reason)] if self.is_cut else []

    @property
    def has_end(self) -> bool:
        """Whether the file's end was seen. That of a gzipped file is not, until `sample` is taken."""
        return bool(self._tail)

    @cached_property
    def edge_events(self) -> list[Event]:
        return [*events_in(self._head[:EDGE_BYTES]), *events_in(self._tail[-EDGE_BYTES:])]

    @cached_property
    def is_small(self) -> bool:
        with text_files.opened(self.path) as file:
            if isinstance(file, gzip.GzipFile):
                return len(file.read(text_files.WHOLE_BYTES + 1)) <= text_files.WHOLE_BYTES
        return self.path.stat().st_size <= text_files.WHOLE_BYTES

    @cached_property
    def all_events(self) -> list[Event] | None:
        """None if the trace is large or damaged. What it lacks then shows only when it is read."""
        if not self.is_small:
            return None
        with text_files.opened(self.path) as file:
            text = file.read().decode("utf-8-sig", errors="replace")
        try:
            content = DECODER.decode(text)
        except (ValueError, RecursionError):
            return None
        events = content.get("traceEvents") if self.is_object else content
        if not isinstance(events, list):
            return None
        return [event for event in events if isinstance(event, dict) and "ph" in event]

    @cached_property
    def sample(self) -> list[Event]:
        """All events of a small trace. Of a large one, some from everywhere, and one for each kind of landmark."""
        if self.all_events is not None:
            return self.all_events
        spread: list[Event] = []
        marked: dict[object, Event] = {}
        every = 1
        for number, (window, start, end) in enumerate(_stretches(self.path)):
            if number == 0:
                start = len(self._before)
            self._tail = window[max(len(window) - text_files.WINDOW_BYTES, start) :]
            if self.is_small:
                return list(events_in(window[start:]))
            if number % every == 0:
                spread += events_in(window[start : start + text_files.WINDOW_BYTES])
            if len(spread) > MOST_SAMPLED:
                spread, every = spread[::2], every * 2
            for event in _landmarks(window, start, end):
                key = [event.get("ph"), event.get("cat"), event.get("pid"), args_of(event).get("device")]
                marked.setdefault(repr(key), event)
        return [*spread, *marked.values(), *events_in(self._tail)]

    def step_numbers(self) -> list[int]:
        """Those of its profiler steps, in order. A sample could miss some, so a large trace gives none."""
        names = (str(event.get("name")) for event in self.all_events or ())
        return sorted({int(match[1]) for match in map(STEP_NAME.fullmatch, names) if match})

    def header(self) -> dict[str, Any]:
        """The entries that stand beside `traceEvents`, as far as they were seen."""
        if not self.is_object:
            return {}
        found = _object(self._before + b"]}")
        closings = [closing.end() for closing in CLOSING.finditer(self._tail)]
        afters = (_object(b'{"traceEvents": []' + self._tail[end:]) for end in closings[-MOST_FAILURES:])
        return found | next(filter(None, afters), {})

    def times_ns(self, events: Iterable[Event]) -> list[int]:
        """The starts of some of its events, to the microsecond; none if their base is in an end that was not seen."""
        base = base_ns([self._before, self._tail])
        matches = (MICROSECONDS.fullmatch(str(event.get("ts"))) for event in events if event["ph"] != "M")
        micros = [int(match[1]) for match in matches if match]
        if not (base or self.has_end or min(micros, default=0) > 10**15):
            return []
        return [base + time * 1000 for time in micros if time and base + time * 1000 < 2**63]


def _landmarks(window: bytes, start: int, end: int) -> Iterator[Event]:
    """The events with a rare landmark, and the first and last event of each GPU."""
    places = []
    for landmark in RARE_LANDMARKS:
        places += [match.start() for match in landmark.finditer(window, start, end)][:MOST_FAILURES]
    for device in set(DEVICE_LANDMARK.findall(window, start, end)):
        places += [window.find(device, start), window.rfind(device, start, end)]
    around = (_event_around(window, place) for place in places[: 3 * MOST_FAILURES])
    return (found.event for found in around if found)


def _object(text: bytes) -> dict[str, Any]:
    try:
        return json.loads(text.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return {}
