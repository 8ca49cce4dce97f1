"""Copying the events of Chrome traces to Parquet. DuckDB parses the JSON, a batch on each thread."""

from __future__ import annotations

import json
import os
import re
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from profnb.errors import ProfnbError
from profnb.formats.chrome.batches import Batch, batches, batches_with
from profnb.formats.chrome.probe import TraceProbe, base_ns
from profnb.formats.protocol import Workspace
from profnb.formats.text_files import exact_path
from profnb.formats.text_numbers import duration_ns, integer, time_ns

THREADS = min(4, os.cpu_count() or 1)
FIELDS = ", ".join(f"{name}: 'VARCHAR'" for name in ("ph", "name", "cat", "pid", "tid", "ts", "dur", "id"))
OP_CATEGORIES = "'cpu_op', 'user_annotation', 'Operator'"
#: With threads of its own, DuckDB would parse on one of those while the caller's thread spins.
PARSER: dict = {"threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""}
LONG_TIME = re.compile(rb'"ts"\s*:\s*\d{14,}\.\d\d')
BARE_TIME = re.compile(rb'("ts"\s*:\s*)([\d.eE+]+)')


def _query(file: Path, size: int) -> str:
    """A framework op's arguments are most of a trace. In a column of their own, few questions read them."""
    return f"""
        SELECT ph, name, lower(coalesce(cat, '')) AS cat, {_lane_id("pid")} AS pid, {_lane_id("tid")} AS tid,
            {time_ns("e.ts")} AS ts, {duration_ns("dur")} AS dur, id,
            CASE WHEN e.cat IS NULL OR e.cat NOT IN ({OP_CATEGORIES}, 'python_function') THEN args::VARCHAR END AS args,
            CASE WHEN e.cat IN ({OP_CATEGORIES}) THEN e.args::VARCHAR END AS op_args,
            instr(e.ts, '.') > 14 AND strlen(e.ts) < 19 AS may_be_rounded
        FROM read_json({exact_path(file)}, format = 'array', records = true, compression = 'uncompressed',
            columns = {{{FIELDS}, args: 'JSON'}}, maximum_object_size = {size + 1024}) e"""


def _lane_id(column: str) -> str:
    """Some traces name processes and threads, as in `stream 7`."""
    digits = integer(rf"regexp_extract({column}, '\d+$')")
    return f"coalesce({integer(column)}, {digits}, (hash({column}) % 1000000)::BIGINT)"


def _parse(batch: Batch, connection: duckdb.DuckDBPyConnection, file: Path) -> pa.Table:
    def read(events: bytes) -> pa.Table:
        with file.open("wb") as copy:
            copy.writelines((b"[", events, b"]"))
        return connection.execute(_query(file, len(events))).to_arrow_table()

    events = batch.events if batch.events.isascii() else batch.events.decode(errors="replace").encode()
    try:
        with closing(connection):
            table = read(events)
            # A JSON number passes through a double, which has 17 digits. A string keeps all 19.
            if True in table["may_be_rounded"].unique().to_pylist() and LONG_TIME.search(events):
                table = read(BARE_TIME.sub(rb'\1"\2"', events))
            return table.drop_columns("may_be_rounded")
    except (duckdb.InvalidInputException, duckdb.DataError) as error:
        cause = re.sub(r'.*?in file ".*?",?', "", str(error).splitlines()[0]).split(". Try")[0].strip(" .")[:200]
        raise ProfnbError(
            f"{batch.path} is not valid trace JSON in the events from byte {batch.offset:,} on ({cause}). "
            "Copy it again, or export the profile again."
        ) from error
    finally:
        file.unlink(missing_ok=True)


def copy_events(
    traces: Sequence[Sequence[Path]], only: Sequence[bytes], workspace: Workspace, destination: Path
) -> None:
    """Write the events of some traces, each of which may be several files, in file order.

    `member` is the trace's place among them, and `event_id` counts its events from 1. If `only` has texts,
    just the events that hold one of them are read.
    """
    pending: deque[tuple[int, Future[pa.Table]]] = deque()
    written: Counter[int] = Counter()

    def submit(member: int, batch: Batch) -> None:
        if workspace.interrupted:
            raise KeyboardInterrupt
        file = destination.with_name(f"{destination.name}.{id(batch)}")
        pending.append((member, pool.submit(_parse, batch, parser.cursor(), file)))

    def finished() -> pa.Table:
        member, parsing = pending.popleft()
        events = parsing.result()
        ids = np.arange(len(events)) + written[member] + 1
        written[member] += len(events)
        return events.append_column("event_id", [ids]).append_column("member", [np.full_like(ids, member)])

    with closing(duckdb.connect(config=PARSER)) as parser, ThreadPoolExecutor(THREADS) as pool:
        submit(0, Batch(traces[0][0], 0, b""))
        with _writer(destination, finished().schema) as writer:
            bases = []
            for member, paths in enumerate(traces):
                around: list[bytes] = []
                for path in paths:
                    is_cut = TraceProbe(path).is_cut
                    for batch in batches_with(path, only) if only else batches(path, is_cut, around):
                        submit(member, batch)
                        if len(pending) > THREADS:
                            writer.write_table(finished())
                bases.append(base_ns(around))
            while pending:
                writer.write_table(finished())
            writer.add_key_value_metadata({"bases_ns": json.dumps(bases)})


def _writer(destination: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        destination,
        schema,
        compression="lz4",
        use_dictionary=["ph", "name", "cat", "pid", "tid", "member"],
        write_statistics=["ph", "cat", "pid"],
        column_encoding={"event_id": "DELTA_BINARY_PACKED"},
    )


def bases_ns(copy: Path) -> list[int]:
    """For each trace in a copy, the time that its `ts` counts from."""
    return json.loads(pq.read_metadata(copy).metadata[b"bases_ns"])
