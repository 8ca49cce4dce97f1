"""Communication tables that the SQLite export holds only indirectly."""

from __future__ import annotations

from collections.abc import Callable

from profnb.ascend import groups
from profnb.ascend.db import device, host
from profnb.ascend.db.attached import AttachedDb
from profnb.ascend.mstx2commop.rebuild import data_types, has_rows, rebuild
from profnb.model.sqltext import literal

SAMPLED_TRANSFERS = 20_000


def comm_op(db: AttachedDb) -> str:
    """The recorded ops or, without any, those of the markers. A marker that gives none is a row without times."""
    import pyarrow as pa

    if has_rows(db.sqlite, "COMMUNICATION_OP"):
        return device.comm_op(db)
    rebuilt, known = rebuild(db.sqlite), data_types(db.sqlite)
    ops = rebuilt.ops
    columns = {name: [op[i] for op in ops] for i, name in enumerate(("name", "start_ns", "end_ns", "link", "device"))}
    columns |= {name: [op.message[i] for op in ops] for i, name in enumerate(("op_type", "group", "element", "count"))}
    db.workspace.connection.register("marked", pa.table({"op_id": list(range(len(ops))), **columns}))
    is_known = f"upper(element::VARCHAR) IN ({', '.join(map(literal, known))})" if known else "true"
    return f"""
        SELECT op_id::BIGINT AS op_id, name, op_type, false AS inferred, "group" AS group_name, count, start_ns,
            if({is_known}, upper(element::VARCHAR), NULL) AS data_type, end_ns::BIGINT - start_ns AS dur_ns,
            link AS connection_id
        FROM marked WHERE {f"device = {db.source.device}" if db.source.shared else "true"}
        UNION ALL BY NAME SELECT {len(ops)} + range AS op_id FROM range({rebuilt.malformed + rebuilt.unpaired})"""


def launch(db: AttachedDb) -> str:
    """A marker stands for the launch of its own device task."""
    if "MSTX_EVENTS" not in db.tables:
        return host.launch(db)
    return f"""
        WITH calls AS MATERIALIZED ({host.launch(db)}) FROM calls
        UNION ALL SELECT connection_id, min(start_ns) FROM mstx ANTI JOIN calls USING (connection_id)
        WHERE connection_id NOT NULL GROUP BY connection_id"""


def comm_group(db: AttachedDb) -> str:
    metadata = dict(db.sqlite.execute("SELECT name, value FROM META_DATA")) if db.has("META_DATA", "value") else {}
    if db.source.shared:  # the metadata is one rank's
        return groups.comm_group(db.source.path, None, [(name, None, size) for name, _, size in _seen_groups(db)])
    return groups.comm_group(db.source.folder, metadata, _seen_groups(db))


def _seen_groups(db: AttachedDb) -> list[tuple[str, int | None, int]]:
    """What the first transfers show of each group. A rank is the source of all its own notifications."""
    table = "COMMUNICATION_TASK_INFO"
    if not all(db.has(table, column) for column in ("groupName", "srcRank", "dstRank")):
        return []
    return db.sqlite.execute(f"""
        SELECT value, CASE WHEN min(src) = max(src) THEN min(src) END, max(max(src), coalesce(max(dst), 0)) + 1
        FROM (SELECT groupName, srcRank AS src, CASE WHEN dstRank BETWEEN 0 AND 1e9 THEN dstRank END AS dst
            FROM {table} LIMIT {SAMPLED_TRANSFERS})
        JOIN STRING_IDS ON id = groupName WHERE src BETWEEN 0 AND 1e9 GROUP BY value""").fetchall()


READERS: dict[str, tuple[set[str], Callable[[AttachedDb], str | None]]] = {
    "comm_op": ({"COMMUNICATION_OP", "MSTX_EVENTS"}, comm_op),
    "launch": ({"CANN_API", "MSTX_EVENTS"}, launch),
    "comm_group": ({"COMMUNICATION_OP", "MSTX_EVENTS", "META_DATA"}, comm_group),
}
