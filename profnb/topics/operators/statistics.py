"""Which operators cost most, and which changed?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from profnb.errors import ProfnbError
from profnb.query.arguments import one_of, top_count
from profnb.query.paging import matching, ordered, paged
from profnb.query.scope import Scope, conditions
from profnb.store import Selection, Store, remembered

if TYPE_CHECKING:
    import pandas as pd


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
STATISTICS = ("count", "total_ns", "mean_ns", "min_ns", "max_ns", "std_ns", "q1_ns", "median_ns", "q3_ns")


def op_stats(
    profile: Store,
    by: str = "type",
    ranks: Selection = None,
    steps: Selection = None,
    per_rank: bool = False,
    baseline: Store | None = None,
    sort: str = "total_ns",
    ascending: bool = False,
    top: int | None = None,
    *,
    search: str = "",
    filters: Mapping[str, str] | None = None,
    base_ranks: Selection = None,
    base_steps: Selection = None,
    per_step: bool = False,
    page: int | None = None,
    page_size: int | None = None,
) -> pd.DataFrame:
    """Duration statistics, one row per group, pooled over the chosen ranks unless `per_rank`.

    Args:
        by: `type` (op_type, core), `name` (name, core), `shape` (name, input_shapes, core), `core`,
            `comm` (op_type of communication ops), `comm_name` (name, group_name) or `api` (CANN calls).
        baseline, base_ranks, base_steps: what to compare with. Without `baseline` the ranks and steps
            are this profile's. Either one left out follows `ranks` or `steps`.
        sort: any column. With a baseline a statistic sorts by its difference, and `X_current` by X itself.
        top: keep the costliest groups or, with a baseline, the first in sort order.
        search: text that a key column must contain. `filters` gives such text per column.
        per_step: divide `count` and `total_ns` by the number of steps, leaving out work outside any step.

    Columns:
        count, total_ns, mean_ns, min_ns, max_ns: kernels that overlap each count in full.
        std_ns, q1_ns, median_ns, q3_ns: sample deviation; quartiles interpolate linearly.
        share: of the total of all groups (of the rank, if `per_rank`), whatever is searched or paged.
        inferred: a type or core in the group was not recorded, but recovered.
        X_base, X_diff, X_ratio, status: with a baseline. A group missing on one side counts as 0 there,
            and is `added` or `removed`; the others are `both`.
    """
    key = ["rank"] * bool(per_rank) + list(GROUPINGS[one_of(by, GROUPINGS, "by")].key)
    if (top := top_count(top)) == 0:
        raise ProfnbError("top=0 keeps nothing. Give 1 or more, or None for all groups.")
    scope = Scope.of(profile, ranks, steps)
    base = scope.baseline(baseline, base_ranks, base_steps, same_ranks=ranks is not None)
    if base is None:
        frame = _statistics(*scope, by, key, filters, per_step)
    else:
        frame = _compared(*scope, base, by, key, filters, per_step)
    frame = matching(frame, str(search), GROUPINGS[by].key)
    if base is None:
        frame = ordered(frame.iloc[:top], one_of(sort, list(frame), "sort"), ascending)
    else:
        frame = ordered(frame, compared_column(sort, list(frame)), ascending).iloc[:top]
    return paged(frame, page, page_size)


def api_stats(profile: Store, ranks: Selection = None, steps: Selection = None, **options: Any) -> pd.DataFrame:
    """`op_stats` of the CANN calls, by name. A call within another counts again."""
    return op_stats(profile, "api", ranks, steps, **options)


def compared_column(sort: str, columns: Sequence[str]) -> str:
    """The column that `sort` means in a comparison."""
    compared = [column for column in columns if f"{column}_diff" in columns]
    one_of(sort, [*columns, *(f"{column}_current" for column in compared)], "sort")
    return f"{sort}_diff" if sort in compared else sort.removesuffix("_current")


@remembered
def _statistics(
    store: Store,
    ranks: list[int],
    steps: list[int] | None,
    by: str,
    key: list[str],
    filters: Mapping[str, str] | None,
    per_step: bool,
) -> pd.DataFrame:
    """Costliest first, ties by key."""
    scope = Scope(store, ranks, steps).within_steps() if per_step else Scope(store, ranks, steps)
    table, columns = GROUPINGS[by].table, ", ".join(key)
    scope = scope if "rank" in key else scope.pooling(table)
    where, params = conditions(table, filters)
    # Quartiles from the running count of durations, so that memory does not grow with the number of calls.
    quartiles = ", ".join(
        f"""min(dur_ns) FILTER (up_to > floor((n - 1) * {q})) * (1 - (any_value(n) - 1) * {q} % 1)
        + min(dur_ns) FILTER (up_to > ceil((n - 1) * {q})) * ((any_value(n) - 1) * {q} % 1) AS {name}"""
        for name, q in (("q1_ns", "0.25e0"), ("median_ns", "0.5e0"), ("q3_ns", "0.75e0"))
    )
    frame = store.query(
        f"""
        SELECT {columns}, any_value(n) AS count, any_value(total) AS total_ns, total_ns / count AS mean_ns,
            min(dur_ns) AS min_ns, max(dur_ns) AS max_ns,
            sqrt(sum(calls * (dur_ns - total / n) ** 2) / nullif(count - 1, 0)) AS std_ns, {quartiles},
            total_ns / nullif(sum(total_ns) OVER ({"PARTITION BY rank" if "rank" in key else ""}), 0) AS share,
            bool_or(inferred) AS inferred
        FROM (
            SELECT *, (sum(calls) OVER (kind ORDER BY dur_ns ROWS UNBOUNDED PRECEDING))::BIGINT AS up_to,
                (sum(calls) OVER kind)::BIGINT AS n, (sum(calls * dur_ns) OVER kind)::BIGINT AS total
            FROM {scope.durations(table, key, where, filters or ())} WINDOW kind AS (PARTITION BY {columns}))
        GROUP BY {columns} ORDER BY total_ns DESC, {columns}""",
        params,
        ranks=scope.ranks,
    )
    if per_step:
        frame[["count", "total_ns"]] /= scope.steps_per_rank()
    return frame


@remembered
def _compared(
    store: Store,
    ranks: list[int],
    steps: list[int] | None,
    base: Scope,
    by: str,
    key: list[str],
    filters: Mapping[str, str] | None,
    per_step: bool,
) -> pd.DataFrame:
    now = _statistics(store, ranks, steps, by, key, filters, per_step)
    before = _statistics(*base, by, key, filters, per_step)
    if "rank" in key and len(ranks) == len(base.ranks):  # rank 1 against rank 0, say
        before["rank"] = before["rank"].map(dict(zip(base.ranks, ranks, strict=True))).astype("int64")
    return compare_frames(now, before, key, STATISTICS)


def compare_frames(now: pd.DataFrame, before: pd.DataFrame, key: list[str], values: Sequence[str]) -> pd.DataFrame:
    """Outer join, in key order, with `X`, `X_base`, `X_diff` and `X_ratio` for each value, and `status`."""
    import pandas as pd

    now, before = (side.reset_index(drop=True) for side in (now, before))
    how = "outer" if len(before) else "left"  # pandas cannot outer-join two empty frames on Arrow strings
    pairs = now[key].reset_index(names="now").merge(before[key].reset_index(names="before"), how=how, on=key)
    pairs = pairs.sort_values(key, ignore_index=True)
    sides = [(side, pairs[at].fillna(-1).astype("int64")) for side, at in ((now, "now"), (before, "before"))]

    def aligned(column: str, fill: Any) -> list[pd.Series]:
        return [side[column].reindex(rows, fill_value=fill).reset_index(drop=True) for side, rows in sides]

    columns = {name: pairs[name] for name in key}
    columns["status"] = pd.Series("both", pairs.index).mask(pairs["before"].isna(), "added")
    columns["status"] = columns["status"].mask(pairs["now"].isna(), "removed")
    for name in values:
        current, base = aligned(name, 0)
        columns |= {name: current, f"{name}_base": base, f"{name}_diff": current - base}
        columns[f"{name}_ratio"] = current / base.where(base != 0)
    if "inferred" in now:
        columns["share"] = aligned("share", 0.0)[0]
        columns["inferred"] = aligned("inferred", False)[0] | aligned("inferred", False)[1]
    return pd.DataFrame(columns)


@remembered
def op_durations(
    profile: Store,
    by: str = "type",
    group: Mapping[str, Any] | None = None,
    ranks: Selection = None,
    steps: Selection = None,
    bins_per_decade: int = 40,
) -> pd.DataFrame:
    """A histogram of the durations in one group (or all), on a logarithmic scale: `from_ns`, `to_ns`, `count`."""
    scope, grouping = Scope.of(profile, ranks, steps), GROUPINGS[one_of(by, GROUPINGS, "by")]
    key = group_key(grouping, group)
    where, params = conditions(grouping.table, group=key)
    return profile.query(
        f"""SELECT 10 ** (bin / $bins) AS from_ns, 10 ** ((bin + 1) / $bins) AS to_ns, count FROM (
            SELECT floor(log10(greatest(dur_ns, 1)) * $bins) AS bin, sum(calls) AS count
            FROM {scope.durations(grouping.table, [], where, key)} GROUP BY bin) ORDER BY bin""",
        {**params, "bins": bins_per_decade},
        ranks=scope.pooling(grouping.table).ranks,
    )


def group_key(grouping: Grouping, group: Any) -> dict[str, Any]:
    """A group given as a dict of key columns, a row of `op_stats`, or the value of the first key column."""
    if group is None or isinstance(group, str):
        return {grouping.key[0]: group} if group else {}
    if not hasattr(group, "keys"):
        raise ProfnbError(f"group={group!r} is not understood. Give a row of op_stats, a dict or a name.")
    is_row = "count" in group
    return {name: value for name, value in dict(group).items() if name in grouping.key or not is_row}
