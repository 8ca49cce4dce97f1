"""Copying the events of Chrome traces to Parquet, in bounded memory.

DuckDB parses the JSON. It is handed batches of whole events, because by itself it reads neither a large
`{"traceEvents": [...]}` nor a file that is cut off, and reads an array on one thread.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from profnb.errors import ProfnbError
from profnb.formats import text_files as files
from profnb.formats import text_numbers as numbers
from profnb.formats.protocol import Workspace

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

BATCH_BYTES = 8 * 2**20
MAX_EVENT_BYTES = 64 * 2**20
MAX_NESTING = 100
THREADS = min(4, os.cpu_count() or 1)
OPENING = re.compile(rb'\A(?:\xef\xbb\xbf)?\s*(?:\[|\{.*?"traceEvents"\s*:\s*\[)', re.DOTALL)
BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*"?(\d{1,19})\b')
NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
FIELDS = ", ".join(f"{name}: 'VARCHAR'" for name in ("ph", "name", "cat", "pid", "tid", "ts", "dur", "id"))
OPS = "'cpu_op', 'user_annotation', 'Operator'"


class Batch(NamedTuple):
    path: Path
    offset: int
    events: bytes


def events_start(path: Path, beginning: bytes) -> int:
    if not (opening := OPENING.match(beginning)):
        raise ProfnbError(
            f"{path} is not a Chrome trace: it begins with neither `[` nor an object that has `traceEvents`. "
            "Give a trace_view.json, msprof_*.json or *.pt.trace.json, or the folder that the profiler wrote."
        )
    return opening.end()


def _whole_events(path: Path, text: bytes) -> tuple[int, bool]:
    """How many bytes of text inside the array are whole events, and whether the array ends after them."""
    import numpy as np

    unescaped = text
    if b"\\" in text:
        raw = np.frombuffer(text, np.uint8)
        if ord('"') in raw[1:][raw[:-1] == ord("\\")]:
            unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, NO_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    places = np.flatnonzero(~(quotes | np.logical_xor.accumulate(quotes)))
    depth = np.cumsum(np.where(marks[places] & 2, 1, -1))  # that bit is set in [ and {
    closed = np.flatnonzero(depth < 0)
    depth = depth[: closed[0]] if len(closed) else depth
    if depth.max(initial=0) > MAX_NESTING:
        raise ProfnbError(f"{path} nests JSON over {MAX_NESTING} levels deep, as no trace does. Export it again.")
    ends = closed[:1] if len(closed) else np.flatnonzero(depth == 0)[-1:]
    if not len(ends):
        return 0, False
    bracket = int(marks[places[ends[0]]])
    later = int(np.count_nonzero(marks[places[ends[0]] :] == bracket))
    position = len(text)
    for _ in range(later):
        position = text.rindex(bracket, 0, position)
    return (position, True) if len(closed) else (position + 1, False)


def batches(path: Path, may_be_cut: bool, around: list[bytes]) -> Iterator[Batch]:
    """Runs of whole events. What stands before and after the array is added to `around`."""
    with files.opened(path) as file:
        text = file.read(files.WHOLE_BYTES)
        offset = events_start(path, text)
        around.append(text[:offset])
        text = text[offset:]
        while True:
            length, is_last = _whole_events(path, text)
            if events := text[:length].strip(b", \t\r\n"):
                yield Batch(path, offset, events)
            offset, text = offset + length, text[length:]
            if is_last:
                around.append(rest := text[1:] + file.read(BATCH_BYTES))
                if not re.match(rb"\s*(\Z|[,}])" if b"traceEvents" in around[-2] else rb"\s*\Z", rest):
                    raise ProfnbError(f"{path} goes on after its events end at byte {offset:,}. Export it again.")
                return
            if len(text) > MAX_EVENT_BYTES or offset > files.MAX_FILE_BYTES:
                raise ProfnbError(
                    f"{path} exceeds 64 MiB for one event or 1 TB in all, at byte {offset:,}. Export it again."
                )
            if not (more := file.read(max(BATCH_BYTES, len(text)))):
                if may_be_cut:
                    return
                raise ProfnbError(
                    f"{path} is cut off or damaged after byte {offset:,}. Copy it again. "
                    "If it is gzipped, unpack it to read the events before the cut."
                )
            text += more


def _query(file: Path, size: int) -> str:
    """A framework op's arguments are most of a trace. In a column of their own, few questions read them."""
    return f"""
        SELECT ph, name, lower(coalesce(cat, '')) AS cat, {_lane_id("pid")} AS pid, {_lane_id("tid")} AS tid,
            {numbers.time_ns("e.ts")} AS ts, {numbers.duration_ns("dur")} AS dur, id,
            CASE WHEN e.cat IS NULL OR e.cat NOT IN ({OPS}, 'python_function') THEN args::VARCHAR END AS args,
            CASE WHEN e.cat IN ({OPS}) THEN e.args::VARCHAR END AS op_args,
            instr(e.ts, '.') > 14 AND strlen(e.ts) < 19 AS may_be_rounded
        FROM read_json({files.exact_path(file)}, format = 'array', records = true, compression = 'uncompressed',
            columns = {{{FIELDS}, args: 'JSON'}}, maximum_object_size = {size + 1024}) e"""


def _lane_id(column: str) -> str:
    """Some traces name processes and threads, as in `stream 7`."""
    digits = numbers.integer(rf"regexp_extract({column}, '\d+$')")
    return f"coalesce({numbers.integer(column)}, {digits}, (hash({column}) % 1000000)::BIGINT)"


def _parse(batch: Batch, connection: DuckDBPyConnection, file: Path) -> pa.Table:
    import duckdb
    import pyarrow.compute as pc

    def read(events: bytes) -> pa.Table:
        with file.open("wb") as copy:
            copy.writelines((b"[", events, b"]"))
        return connection.execute(_query(file, len(events))).to_arrow_table()

    events = batch.events if batch.events.isascii() else batch.events.decode(errors="replace").encode()
    try:
        with closing(connection):
            table = read(events)
            # A JSON number passes through a double, which has 17 digits. A string keeps all 19.
            if pc.any(table["may_be_rounded"]).as_py() and re.search(rb'"ts"\s*:\s*\d{14,}\.\d\d', events):
                table = read(re.sub(rb'("ts"\s*:\s*)([\d.eE+]+)', rb'\1"\2"', events))
            return table.drop_columns("may_be_rounded")
    except duckdb.InvalidInputException as error:
        cause = re.sub(r'.*?in file ".*?",?', "", str(error).splitlines()[0]).split(". Try")[0].strip(" .")[:200]
        raise ProfnbError(
            f"{batch.path} is not valid trace JSON in the events from byte {batch.offset:,} on ({cause}). "
            "Copy it again, or export the profile again."
        ) from error
    finally:
        file.unlink(missing_ok=True)


def stage(paths: Sequence[Path], cut: Sequence[Path], workspace: Workspace, destination: Path) -> None:
    """Write the events in file order. The file's `base_ns` is the time that their `ts` counts from."""
    import duckdb
    import pyarrow.parquet as pq

    def parsed(number: int, batch: Batch) -> Future[pa.Table]:
        if workspace.interrupted:
            raise KeyboardInterrupt
        file = destination.with_name(f"{destination.name}.{number}")
        return pool.submit(_parse, batch, parser.cursor(), file)

    around: list[bytes] = []
    # With threads of its own, DuckDB would parse on one of those while the caller's thread spins.
    parser = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""})
    with closing(parser), ThreadPoolExecutor(THREADS) as pool:
        schema = parsed(-1, Batch(paths[0], 0, b"")).result().schema
        pending: deque[Future[pa.Table]] = deque()
        with pq.ParquetWriter(
            destination,
            schema,
            compression="lz4",
            use_dictionary=["ph", "name", "cat", "pid", "tid"],
            write_statistics=["ph", "cat", "pid"],
        ) as writer:
            for number, batch in enumerate(b for path in paths for b in batches(path, path in cut, around)):
                pending.append(parsed(number, batch))
                if len(pending) > THREADS:
                    writer.write_table(pending.popleft().result())
            while pending:
                writer.write_table(pending.popleft().result())
            writer.add_key_value_metadata({"base_ns": str(base_ns(around))})


def base_ns(texts: Sequence[bytes]) -> int:
    return next((int(match[1]) for text in texts if (match := BASE_TIME.search(text)) and int(match[1]) < 2**62), 0)
