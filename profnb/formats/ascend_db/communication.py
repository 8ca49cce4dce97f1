"""Communication ops, recorded or only marked, and their groups."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from profnb.formats import groups, names
from profnb.formats.ascend_db import host
from profnb.formats.ascend_db.fields import CONNECTION, Flag, Group, Known, times
from profnb.formats.ascend_db.mstx2commop.rebuild import data_types, rebuild
from profnb.formats.sqlite import files
from profnb.formats.sqlite.fields import EnumId, Integer, StringId
from profnb.formats.sqlite.rows import Db, Member

SAMPLED_TRANSFERS = 20_000
MARKED = ("op_id", "name", "start_ns", "dur_ns", "connection_id", "op_type", "group_name", "data_type", "count", "peer")


def comm_op(db: Db) -> str:
    """The recorded ops or, without any, those of the markers."""
    if db.is_filled("COMMUNICATION_OP"):
        return _recorded(db)
    rows = [(rank, *row) for rank, member in db.members.items() for row in _marked(member, is_mixed=bool(db.own))]
    columns = {name: [row[place] for row in rows] for place, name in enumerate(["rank", *MARKED])}
    db.workspace.connection.register("marked", pa.table(columns))
    return "SELECT *, false AS inferred FROM marked"


def _recorded(db: Db) -> str:
    fields = {
        "op_id": Integer("opId", "rowid"),
        "name": StringId("opName"),
        "recorded_type": StringId("opType"),
        "group_name": Group("groupName"),
        "data_type": EnumId("dataType", "ENUM_HCCL_DATA_TYPE"),
        "count": Known("count"),
        "algorithm": StringId("algType"),
        "relay": Flag("relay"),
        "retry": Flag("retry"),
        "group_size": Known("rankSize"),
        **times(db),
        "connection_id": CONNECTION,
    }
    on_this_device = "true"
    if db.source.shared and not db.has("COMMUNICATION_OP", "deviceId"):
        on_this_device = """coalesce(op_id IN (SELECT op_id FROM comm_task), false)
            OR coalesce(connection_id IN (SELECT connection_id FROM task), false)"""
    return f"""
        SELECT *, coalesce(recorded_type, {names.comm_type_from("name")}) AS op_type, recorded_type IS NULL AS inferred
        FROM {db.rows("COMMUNICATION_OP", fields)} WHERE {on_this_device}"""


def _marked(member: Member, *, is_mixed: bool) -> Iterator[tuple[Any, ...]]:
    """Rows of `MARKED`. A marker that gives no op is a row without times."""
    rebuilt, known = rebuild(member.sqlite), data_types(member.sqlite)
    for number, op in enumerate(rebuilt.ops):
        if op.device == member.source.device or not is_mixed:
            message, element = op.message, op.message.data_type.upper()
            data_type = element if element in known or not known else None
            when = op.start_ns, op.end_ns - op.start_ns, op.connection
            yield number, op.name, *when, message.op_type, message.group, data_type, message.elements, message.peer
    for number in range(rebuilt.malformed + rebuilt.unpaired):
        yield len(rebuilt.ops) + number, *[None] * (len(MARKED) - 1)


def launch(db: Db) -> str:
    """A marker stands for the launch of its own device task."""
    if "MSTX_EVENTS" not in db.tables:
        return host.launch(db)
    return f"""
        WITH calls AS MATERIALIZED ({host.launch(db)}) FROM calls
        UNION ALL SELECT m.rank, m.connection_id, min(m.start_ns)
        FROM mstx m ANTI JOIN calls c ON {db.same("m.connection_id", "c.connection_id")}
        WHERE m.connection_id NOT NULL GROUP BY ALL"""


def comm_group(db: Db, framework: Db) -> str:
    """`framework` is the file that has the metadata."""
    rows = []
    for rank, (source, sqlite) in db.members.items():
        metadata = dict(files.read(framework.members[rank].sqlite, "SELECT name, value FROM META_DATA"))
        rows += [{"rank": rank, **row} for row in groups.described(source, _seen_groups(db, sqlite), metadata)]
    return groups.as_sql(rows, db.workspace)


def _seen_groups(db: Db, sqlite: sqlite3.Connection) -> list[tuple[str, int | None, int]]:
    """What the first transfers show of each group. A rank is the source of all its own notifications."""
    table = "COMMUNICATION_TASK_INFO"
    if not all(db.has(table, column) for column in ("groupName", "srcRank", "dstRank")):
        return []
    return sqlite.execute(f"""
        SELECT replace(value, '{names.FUSED_GROUP_SUFFIX}', ''),
            CAST(CASE WHEN min(src) = max(src) THEN min(src) END AS INTEGER),
            CAST(max(max(src), coalesce(max(dst), 0)) + 1 AS INTEGER)
        FROM (SELECT groupName, srcRank AS src, CASE WHEN dstRank BETWEEN 0 AND 1e9 THEN dstRank END AS dst
            FROM {table} LIMIT {SAMPLED_TRANSFERS})
        JOIN STRING_IDS ON id = groupName WHERE src BETWEEN 0 AND 1e9 GROUP BY 1""").fetchall()
