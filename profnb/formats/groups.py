"""Communication groups, from the metadata that the profiler saves in the database or beside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from profnb.formats import layout
from profnb.formats.protocol import Workspace
from profnb.formats.source import Source

Members = NDArray[np.int64]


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
        if members is not None:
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


def _members(ranks: Any) -> Members | None:
    """None unless they are all numbers."""
    if isinstance(ranks, str):
        return _members_in(ranks)
    numbers = [layout.whole_number(rank) for rank in ranks] if isinstance(ranks, list) else []
    return np.array(numbers, np.int64) if numbers and None not in numbers else None


@lru_cache(maxsize=256)
def _members_in(text: str) -> Members | None:
    return _members(layout.json_object(f'{{"ranks": {text}}}').get("ranks")) if text.startswith("[") else None


def _text(name: str) -> str:
    """JSON may spell half of a surrogate pair, which UTF-8 cannot hold."""
    return name.encode(errors="replace").decode()
