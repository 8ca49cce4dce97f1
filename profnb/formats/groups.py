"""Communication groups, from the metadata that the profiler saves in the database or beside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from profnb.formats import layout
from profnb.formats.protocol import Workspace
from profnb.formats.source import Source


def described(
    source: Source, seen: Iterable[tuple[str, int | None, int]], metadata: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """Rows of `comm_group`. `seen` has each group's name, this rank's position and least size, from its transfers."""
    if source.shared:  # the metadata and the positions are one rank's
        return [{"group_name": name, "least_size": size} for name, _, size in seen]
    entries = {**layout.read_json(source.folder / layout.METADATA_FILE), **(metadata or {})}
    rows: dict[str | None, dict[str, Any]] = {
        name: {"position": position, "least_size": size} for name, position, size in seen
    }
    for name, info in layout.json_object(entries.get("parallel_group_info")).items():
        members = _members(layout.json_object(info).get("global_ranks"))
        row = rows.setdefault(_text(name), {})
        row["dimension"] = (
            _text(kind) if isinstance(kind := layout.json_object(info).get("group_name"), str) and kind else None
        )
        if members and None not in members:
            row |= {"members": members, "least_size": len(members)}
            row["position"] = layout.whole_number(layout.json_object(info).get("group_rank"))
    if world := layout.whole_number(layout.json_object(entries.get("distributed_args")).get("world_size")):
        rows[None] = {"least_size": world}
    return [{"group_name": name, **row} for name, row in rows.items()]


def as_sql(rows: list[dict[str, Any]], workspace: Workspace) -> str:
    numbers = dict.fromkeys(("rank", "position", "least_size"), pa.int64())
    types = {"group_name": pa.string(), "dimension": pa.string(), "members": pa.list_(pa.int64()), **numbers}
    workspace.connection.register("described_groups", pa.Table.from_pylist(rows, pa.schema(types)))
    return "FROM described_groups"


def _members(ranks: Any) -> list[int | None]:
    if not isinstance(ranks, list):
        return []
    # Each of thousands of ranks lists all the others, so plain numbers are not checked one by one.
    is_plain = set(map(type, ranks)) == {int} and min(ranks) >= 0 and max(ranks) < 10**9
    return ranks if is_plain else [layout.whole_number(rank) for rank in ranks]


def _text(name: str) -> str:
    """JSON may spell half of a surrogate pair, which UTF-8 cannot hold."""
    return name.encode(errors="replace").decode()
