"""Communication tables that the SQLite export holds only indirectly."""

from __future__ import annotations

from collections.abc import Callable

from profnb.ascend import groups
from profnb.ascend.db import device
from profnb.ascend.db.attached import AttachedDb

SAMPLED_TRANSFERS = 20_000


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
    "comm_op": ({"COMMUNICATION_OP"}, device.comm_op),
    "comm_group": ({"COMMUNICATION_OP", "MSTX_EVENTS", "META_DATA"}, comm_group),
}
