"""Communication groups, from the metadata that the profiler saves in the database or beside it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from profnb.ascend import layout
from profnb.model import TABLES
from profnb.model.sqltext import literal


def described(
    folder: Path, metadata: Mapping[str, Any] | None = None, seen: Iterable[tuple[str, int | None, int]] = ()
) -> list[dict[str, Any]]:
    """Rows of `comm_group`. `seen` has each group's name, this rank's position and least size, from its transfers."""
    entries = {**layout.read_json(folder / layout.METADATA_FILE), **(metadata or {})}
    rows: dict[str | None, dict[str, Any]] = {
        name: {"position": position, "least_size": size} for name, position, size in seen
    }
    for name, info in _object(entries.get("parallel_group_info")).items():
        ranks = _object(info).get("global_ranks")
        members = [layout.whole_number(rank) for rank in ranks] if isinstance(ranks, list) else []
        row = rows.setdefault(name, {})
        row["dimension"] = kind if isinstance(kind := _object(info).get("group_name"), str) and kind else None
        if members and None not in members:
            row |= {"members": members, "least_size": len(members)}
            row["position"] = layout.whole_number(_object(info).get("group_rank"))
    if world := layout.whole_number(_object(entries.get("distributed_args")).get("world_size")):
        rows[None] = {"least_size": world}
    return [{"group_name": name, **row} for name, row in rows.items()]


def as_sql(rows: list[dict[str, Any]]) -> str:
    types = json.dumps([{column.name: column.type for column in TABLES["comm_group"].all_columns}])
    return f"SELECT unnest(row) FROM (SELECT unnest(from_json({literal(json.dumps(rows))}, {literal(types)})) AS row)"


def _object(value: Any) -> dict[str, Any]:
    """A JSON object, which the database holds as text. Anything else counts as absent."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
