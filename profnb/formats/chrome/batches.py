"""Cutting a Chrome trace into runs of whole events, in bounded memory.

By itself DuckDB reads neither a large `{"traceEvents": [...]}` nor a file that is cut off, and reads an array on one
thread.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from profnb.errors import ProfnbError
from profnb.formats import text_files
from profnb.formats.chrome.probe import events_start, events_with

BATCH_BYTES = 8 * 2**20
MAX_EVENT_BYTES = 64 * 2**20
MAX_NESTING = 100
FOUND_EVENTS = 20_000  # in one batch
NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
OPENING_BIT = 2  # set in the codes of [ and {, and not in those of ] and }


class Batch(NamedTuple):
    path: Path
    offset: int
    events: bytes


def _without_escaped_quotes(text: bytes) -> bytes:
    if b"\\" not in text:
        return text
    codes = np.frombuffer(text, np.uint8)
    escaped = codes[1:][codes[:-1] == ord("\\")]
    return text.replace(b"\\\\", b"").replace(b'\\"', b"") if ord('"') in escaped else text


def _whole_events(path: Path, text: bytes) -> tuple[int, bool]:
    """How many bytes of text inside the array are whole events, and whether the array ends after them."""
    marks = np.frombuffer(_without_escaped_quotes(text).translate(None, NO_STRUCTURE), np.uint8)
    is_quote = marks == ord('"')
    in_string = is_quote | np.logical_xor.accumulate(is_quote)
    brackets = np.flatnonzero(~in_string)
    depth = np.cumsum(np.where(marks[brackets] & OPENING_BIT, 1, -1))
    outside = np.flatnonzero(depth < 0)
    is_last = len(outside) > 0
    if is_last:
        depth = depth[: outside[0]]
    if depth.max(initial=0) > MAX_NESTING:
        raise ProfnbError(f"{path} nests JSON over {MAX_NESTING} levels deep, as no trace does. Export it again.")
    event_ends = np.flatnonzero(depth == 0)
    if not is_last and not len(event_ends):
        return 0, False

    # `marks` has no positions, so the closing bracket is found by counting its like from the end.
    closing = brackets[outside[0] if is_last else event_ends[-1]]
    bracket = int(marks[closing])
    position = len(text)
    for _ in range(np.count_nonzero(marks[closing:] == bracket)):
        position = text.rindex(bracket, 0, position)
    return (position, True) if is_last else (position + 1, False)


def batches(path: Path, may_be_cut: bool, around: list[bytes]) -> Iterator[Batch]:
    """Runs of whole events. What stands before and after the array is added to `around`."""
    with text_files.opened(path) as file:
        text = file.read(text_files.WHOLE_BYTES)
        offset = events_start(path, text)
        before, text = text[:offset], text[offset:]
        around.append(before)
        while True:
            length, is_last = _whole_events(path, text)
            if events := text[:length].strip(b", \t\r\n"):
                yield Batch(path, offset, events)
            offset, text = offset + length, text[length:]
            if is_last:
                after = text[1:] + file.read(BATCH_BYTES)
                if not re.match(rb"\s*(\Z|[,}])" if b"traceEvents" in before else rb"\s*\Z", after):
                    raise ProfnbError(f"{path} goes on after its events end at byte {offset:,}. Export it again.")
                around.append(after)
                return
            if len(text) > MAX_EVENT_BYTES or offset > text_files.MAX_FILE_BYTES:
                raise ProfnbError(
                    f"{path} exceeds 64 MiB for one event or 1 TB in all, at byte {offset:,}. Export it again."
                )
            more = file.read(max(BATCH_BYTES, len(text)))
            if not more and may_be_cut:
                return
            if not more:
                raise ProfnbError(
                    f"{path} is cut off or damaged after byte {offset:,}. Copy it again. "
                    "If it is gzipped, unpack it to read the events before the cut."
                )
            text += more


def batches_with(path: Path, texts: Sequence[bytes]) -> Iterator[Batch]:
    """Only the events that hold one of some rare texts."""
    found = (text for _, text in events_with(path, *texts))
    while events := b",".join(itertools.islice(found, FOUND_EVENTS)):
        yield Batch(path, 0, events)
