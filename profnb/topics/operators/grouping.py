"""What `by` and `group` mean for operator statistics."""

from __future__ import annotations

from typing import Any, NamedTuple

import pandas as pd

from profnb.errors import ProfnbError
from profnb.model import TABLES
from profnb.query.arguments import group_names


class Grouping(NamedTuple):
    table: str
    key: tuple[str, ...]


GROUPINGS = {
    "type": Grouping("kernel", ("op_type", "core")),
    "name": Grouping("kernel", ("name", "core")),
    "shape": Grouping("kernel", ("name", "input_shapes", "core")),
    "core": Grouping("kernel", ("core",)),
    "comm": Grouping("comm_op", ("op_type",)),
    "comm_name": Grouping("comm_op", ("name", "group_name")),
    "api": Grouping("api_call", ("name",)),
}
KERNEL_COLUMNS = [column.name for column in TABLES["kernel"].all_columns]
RANK_COLUMNS = [column.name for column in TABLES["ranks"].columns]
STATISTICS = ("count", "total_ns", "mean_ns", "min_ns", "max_ns", "std_ns", "q1_ns", "median_ns", "q3_ns")


def grouping_of(by: Any) -> Grouping:
    """One of `GROUPINGS` by name, or any columns of `kernel` and `ranks`."""
    if isinstance(by, list | tuple):
        return Grouping("kernel", tuple(group_names(by, [*KERNEL_COLUMNS, *RANK_COLUMNS])))
    others = [name for name in (*KERNEL_COLUMNS, *RANK_COLUMNS) if name not in ("op_type", "input_shapes", *GROUPINGS)]
    (name,) = group_names(by, [*GROUPINGS, *others])
    return GROUPINGS.get(name) or Grouping("kernel", (name,))


def group_key(grouping: Grouping, group: Any) -> dict[str, Any]:
    """A group given as a dict of key columns, a row of `op_stats`, or the value of the first key column."""
    group = _as_row(group)
    if not hasattr(group, "keys"):
        if not (group is None or pd.api.types.is_scalar(group)):
            raise ProfnbError(f"group={group!r} is not understood. Give a row of op_stats, a dict or a name.")
        return {} if group is None or group == "" else {grouping.key[0]: group}
    is_row = "count" in group
    return {name: value for name, value in dict(group).items() if name in grouping.key or not is_row}


def group_rank(group: Any) -> int | None:
    """The rank of a row of `op_stats(per_rank=True)`."""
    group = _as_row(group)
    is_row = hasattr(group, "keys") and {"rank", "count"} <= set(group.keys())
    return int(group["rank"]) if is_row else None


def _as_row(group: Any) -> Any:
    if not isinstance(group, pd.DataFrame):
        return group
    if len(group) != 1:
        raise ProfnbError(f"group is a frame of {len(group):,} rows. Give one row of op_stats.")
    return group.to_dict("records")[0]
