"""`analysis.db`: the profiler's own sums for a rank, which torch_npu writes beside every kind of export."""

from __future__ import annotations

import sqlite3
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from profnb.formats import groups, layout, names
from profnb.formats.protocol import Workspace
from profnb.formats.source import Source, stamp
from profnb.formats.sqlite import files
from profnb.formats.summed_steps import summed_steps
from profnb.model import TABLES as MODEL

NAME, ROLE = "analysis.db", "analysis"
US, MS, MB = 10**3, 10**6, 10**6


def _scaled(column: str, unit: int) -> str:
    """The whole part is scaled as an integer, as Unix nanoseconds have more digits than a float."""
    whole = f"CAST({column} AS INTEGER)"
    return f"{whole} * {unit} + CAST(round(({column} - {whole}) * {unit}) AS INTEGER)"


STEP = "CASE WHEN step GLOB '*[0-9]' THEN CAST(ltrim(step, 'step') AS INTEGER) END"
OP = "CAST(hccl_op_name AS TEXT)"
GROUP = "CAST(group_name AS TEXT)"
IS_ONE_OP = "hccl_op_name NOT LIKE 'Total Op Info%'"
SPLIT = ("computing", "communication", "overlapped", "communication_not_overlapped", "free", "bubble")
#: SQLite's query for each summary table, with the model's columns in order.
#: The bandwidth table repeats an op's totals for each packet size, and its SDMA rows add up the links inside a host.
TABLES = {
    "step_summary": f"""SELECT {STEP}, {", ".join(_scaled(column, US) for column in SPLIT)}, {_scaled("preparing", US)}
        FROM StepTraceTime""",
    "comm_summary": f"""SELECT {OP}, {GROUP}, {STEP}, {_scaled("start_timestamp", US)}, {_scaled("elapse_time", MS)},
        {_scaled("transit_time", MS)}, {_scaled("wait_time", MS)} FROM CommAnalyzerTime WHERE {IS_ONE_OP}""",
    "transit_summary": f"""
        WITH moved AS (SELECT * FROM CommAnalyzerBandwidth WHERE {IS_ONE_OP} AND transit_size > 0)
        SELECT {OP}, {GROUP}, {STEP}, CAST(transport_type AS TEXT), max({_scaled("transit_size", MB)}),
            max({_scaled("transit_time", MS)}), CAST(sum(count) AS INTEGER), max(large_packet_ratio + 0.0)
        FROM moved WHERE transport_type <> 'SDMA' OR (hccl_op_name, group_name, step) NOT IN (
            SELECT hccl_op_name, group_name, step FROM moved WHERE transport_type IN ('HCCS', 'PCIE', 'SIO'))
        GROUP BY hccl_op_name, group_name, step, transport_type""",
    "link_summary": f"""SELECT {GROUP}, {STEP}, replace(hccl_op_name, '-total', ''), CAST(src_rank AS INTEGER),
        CAST(dst_rank AS INTEGER), CAST(transport_type AS TEXT), {_scaled("transit_size", MB)},
        {_scaled("transit_time", MS)} FROM CommAnalyzerMatrix WHERE hccl_op_name LIKE '%-total'""",
}
COMM_OPS = f"""
    SELECT row_number() OVER (ORDER BY start_ns, name) AS op_id, name, {names.comm_type_from("name")} AS op_type,
        true AS inferred, s.group_name, start_ns, if(start_ns > 0 AND elapsed_ns >= 0, elapsed_ns, NULL) AS dur_ns,
        (SELECT sum(bytes) FROM transit_summary t
            WHERE t.name = s.name AND t.group_name = s.group_name AND t.step IS NOT DISTINCT FROM s.step) AS moved_bytes
    FROM comm_summary s"""


def _rows(db: sqlite3.Connection, table: str, limit: int = -1) -> list[Any]:
    query = f"{TABLES[table]} LIMIT {limit}"
    return files.read(db, query) or files.read(db, query.replace("preparing", "NULL"))  # older files lack it


def filled_tables(path: Path) -> frozenset[str]:
    """The model tables that the file can fill."""
    with files.inspected(path) as db:
        tables = {table for table in TABLES if _rows(db, table, limit=1)}
    return frozenset(tables | {"comm_op", "comm_group"} if "comm_summary" in tables else tables)


def added_to(source: Source, path: Path) -> Source:
    """The source with the summaries of this file."""
    before = stamp([path])
    tables = source.tables | filled_tables(path)
    return replace(
        source, files=(*source.files, path), stamp=source.stamp + before, roles=(*source.roles, ROLE), tables=tables
    )


def read_sources(path: Path) -> list[Source]:
    """The rank of which only this file is left; none if it is no such file."""
    folder = layout.rank_folder(path)
    watched = (path, files.wal_of(path), folder / layout.METADATA_FILE)
    before = stamp(watched)
    if not (tables := filled_tables(path)):
        return []
    with files.inspected(path) as db:
        devices = files.read(db, "SELECT deviceId FROM StepTraceTime LIMIT 1")
        ops = [(step, start) for _, _, step, start, *_ in _rows(db, "comm_summary") if start]
    if any(step is not None for step, _ in ops):
        tables |= {"step"}
    start_ns, end_ns = min((start for _, start in ops), default=None), None
    session = layout.session(folder)
    if session and start_ns and session[0] <= start_ns <= session[1]:
        start_ns, end_ns = session
    source = Source(
        path,
        "db",
        watched,
        before,
        folder,
        tables,
        device=layout.whole_number(devices[0][0]) if devices else None,
        host=layout.host_in_name(folder),
        level=layout.profiler_level(folder),
        start_ns=start_ns,
        end_ns=end_ns,
        taken=layout.time_in_name(folder),
        roles=(ROLE, "watched", "watched"),
    )
    return [layout.identified(source, None)]


def select(source: Source, table: str, workspace: Workspace) -> str | None:
    """SQL for a model table, from the file of the source that has `ROLE`."""
    if table == "comm_op":
        return COMM_OPS
    if table == "step":
        return summed_steps("FROM step_summary", "comm_summary", f"{source.start_ns or 'NULL'}::BIGINT")
    if table == "comm_group":
        return groups.as_sql(groups.described(source, _seen_groups(workspace)), workspace)
    if table not in TABLES:
        return None
    with files.inspected(source.paths(ROLE)[0]) as db:
        rows = _rows(db, table)
    columns = {column.name: [row[place] for row in rows] for place, column in enumerate(MODEL[table].columns)}
    if "group_name" in columns:
        known = {str(layout.communicator_hash(name)): name for name in layout.communicators(source.folder).values()}
        columns["group_name"] = [known.get(group, group) for group in columns["group_name"]]
    workspace.connection.register(f"summed_{table}", pa.table(columns))
    return f"FROM summed_{table}"


def _seen_groups(workspace: Workspace) -> list[Any]:
    """A rank is the source of all its own links."""
    return workspace.rows("""SELECT group_name, if(min(src_rank) = max(src_rank), min(src_rank), NULL),
        max(greatest(src_rank, dst_rank)) + 1 FROM link_summary GROUP BY group_name""")
