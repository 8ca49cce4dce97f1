"""Communication tables that the SQLite export holds only indirectly."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from typing import Any

from profnb.formats import groups
from profnb.formats.ascend_db import device, host
from profnb.formats.ascend_db.mstx2commop.rebuild import data_types, has_rows, rebuild
from profnb.formats.ascend_db.rows import Db, Member

SAMPLED_TRANSFERS = 20_000
MARKED = ("rank", "op_id", "name", "start_ns", "end_ns", "connection_id", "op_type", "group_name", "data_type", "count")


def comm_op(db: Db) -> str:
    """The recorded ops or, without any, those of the markers."""
    import pyarrow as pa

    if any(has_rows(member.sqlite, "COMMUNICATION_OP") for member in db.members.values()):
        return device.comm_op(db)
    rows = [row for rank, member in db.members.items() for row in _marked(rank, member)]
    columns = {name: [row[i] for row in rows] for i, name in enumerate(MARKED)}
    db.workspace.connection.register("marked", pa.table(columns))
    return "SELECT *, end_ns::BIGINT - start_ns::BIGINT AS dur_ns, false AS inferred FROM marked"


def _marked(rank: int, member: Member) -> Iterator[tuple[Any, ...]]:
    """Rows of `MARKED`. A marker that gives no op is a row without times."""
    rebuilt, known = rebuild(member.sqlite), data_types(member.sqlite)
    for number, (name, start, end, link, on_device, message) in enumerate(rebuilt.ops):
        if on_device == member.source.device or not member.source.shared:
            op_type, group, element, count, _ = message
            data_type = element.upper() if element.upper() in known or not known else None
            yield rank, number, name, start, end, link, op_type, group, data_type, count
    for number in range(rebuilt.malformed + rebuilt.unpaired):
        yield rank, len(rebuilt.ops) + number, *[None] * (len(MARKED) - 2)


def launch(db: Db) -> str:
    """A marker stands for the launch of its own device task."""
    if "MSTX_EVENTS" not in db.tables:
        return host.launch(db)
    return f"""
        WITH calls AS MATERIALIZED ({host.launch(db)}) FROM calls
        UNION ALL SELECT m.rank, m.connection_id, min(m.start_ns)
        FROM mstx m ANTI JOIN calls c ON {db.same("m.connection_id", "c.connection_id")}
        WHERE m.connection_id NOT NULL GROUP BY ALL"""


def comm_group(db: Db) -> str:
    rows = []
    for rank, (source, sqlite) in db.members.items():
        metadata = dict(sqlite.execute("SELECT name, value FROM META_DATA")) if db.has("META_DATA", "value") else {}
        rows += [{"rank": rank, **row} for row in groups.described(source, _seen_groups(db, sqlite), metadata)]
    return groups.as_sql(rows, db.workspace)


def _seen_groups(db: Db, sqlite: sqlite3.Connection) -> list[tuple[str, int | None, int]]:
    """What the first transfers show of each group. A rank is the source of all its own notifications."""
    table = "COMMUNICATION_TASK_INFO"
    if not all(db.has(table, column) for column in ("groupName", "srcRank", "dstRank")):
        return []
    return sqlite.execute(f"""
        SELECT CAST(value AS TEXT), CAST(CASE WHEN min(src) = max(src) THEN min(src) END AS INTEGER),
            CAST(max(max(src), coalesce(max(dst), 0)) + 1 AS INTEGER)
        FROM (SELECT groupName, srcRank AS src, CASE WHEN dstRank BETWEEN 0 AND 1e9 THEN dstRank END AS dst
            FROM {table} LIMIT {SAMPLED_TRANSFERS})
        JOIN STRING_IDS ON id = groupName WHERE src BETWEEN 0 AND 1e9 GROUP BY value""").fetchall()
