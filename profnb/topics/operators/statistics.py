"""Which operators cost most, and which changed?"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError
from profnb.query.analysis import analysis, covering, noted
from profnb.query.arguments import key_columns, one_of, whole
from profnb.query.baseline import Baseline, Comparison
from profnb.query.filters import TEXT_COLUMNS, conditions
from profnb.query.paging import costliest, matching, ordered, paged
from profnb.query.scope import Scope, share_of
from profnb.store import Selection, Store, remembered
from profnb.store.engine import to_frame
from profnb.topics.operators.grouping import (
    RANK_COLUMNS,
    STATISTICS,
    group_key,
    group_rank,
    grouping_of,
)
from profnb.topics.operators.spread import spread
from profnb.topics.operators.tables import COUNTED
from profnb.topics.replay.path import time_on_path

TOTALS = ["count", "total_ns"]
WHAT = {"kernel": "kernels", "comm_op": "communication ops", "api_call": "runtime calls"}


@analysis
def op_stats(
    profile: Store,
    by: str | Sequence[str] = "type",
    ranks: Selection = None,
    steps: Selection = None,
    per_rank: bool = False,
    baseline: Baseline = None,
    sort: str = "total_ns",
    ascending: bool = False,
    top: int | None = None,
    *,
    search: str = "",
    filters: Mapping[str, str] | None = None,
    base_ranks: Selection = None,
    base_steps: Selection = None,
    per_step: bool = False,
    skip_first: int = 0,
    on_path: bool = False,
    page: int | None = None,
    page_size: int | None = None,
) -> pd.DataFrame:
    """Duration statistics, one row per group, pooled over the chosen ranks unless `per_rank`.

    Args:
        by: `type` (op_type, core), `name` (name, core), `shape` (name, input_shapes, core), `comm` (op_type of
            communication ops), `comm_name` (name, group_name) or `api` (runtime calls). Or any column of `kernel`
            or `ranks`, such as `block` or `pp`, or a list of them.
        baseline, base_ranks, base_steps: what to compare with. Without `baseline` the ranks and steps
            are this profile's. The baseline's counts and totals are scaled to as many steps and ranks.
        sort: any column. With a baseline a statistic sorts by its difference, and `X_current` by X itself.
        top: keep the costliest groups, of each rank with `per_rank`. With a baseline, the first in sort order.
        search: text that a key column must contain. `filters` gives such text per column.
        per_step: divide `count` and `total_ns` by the number of steps, leaving out work outside any step.
        skip_first: leave out, as warm-up, this many first calls of each name on each rank.
        on_path: add `path_ns`, which takes longer, as it needs the critical path.

    Columns:
        rank, op_type, name, input_shapes, core, group_name: the key, as far as `by` and `per_rank` choose it.
        count: calls.
        total_ns: summed duration; calls that overlap each count in full.
        mean_ns, min_ns, max_ns: of one call.
        std_ns: sample deviation.
        q1_ns, median_ns, q3_ns: quartiles, interpolated linearly.
        share: of the total of all groups (of the rank, if `per_rank`), whatever is searched or paged.
        path_ns: with `on_path`, the part of `total_ns` on the critical path: only that makes the step longer.
        inferred: a type or core in the group was not recorded, but recovered.
        status: with a baseline, `added`, `removed` or `both`. Each statistic X then has `X_base`, `X_diff` and
            `X_ratio`, and a group that is missing on one side counts as 0 there.
    """
    table, columns = grouping_of(by)
    key = list(dict.fromkeys([*key_columns(per_rank), *columns]))
    options = table, key, filters, bool(per_step), whole(skip_first, "skip_first", 0)
    scope = Scope.of(profile, ranks, steps)
    sides = Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)
    frame = (
        _statistics(profile, scope.ranks, scope.steps, *options)
        if sides is None
        else _compared(profile, sides.sides, *options)
    )
    if on_path:
        frame = _with_path(frame, scope, table, key, per_step)
    frame = matching(frame, search, columns)
    if sides is None:
        frame = ordered(costliest(frame, top, per_rank=per_rank), one_of(sort, list(frame), "sort"), ascending)
    else:
        frame = costliest(ordered(frame, compared_column(sort, list(frame)), ascending), top, per_rank=per_rank)
    return covering(paged(frame, page, page_size), profile, scope.ranks, table, WHAT[table])


@analysis
def api_stats(profile: Store, ranks: Selection = None, steps: Selection = None, **options: Any) -> pd.DataFrame:
    """`op_stats` of the runtime's calls (CANN, CUDA or HIP), by name. A call within another counts again.

    Columns:
        others: as in `op_stats`.
    """
    return op_stats(profile, "api", ranks, steps, **options)


def _with_path(frame: pd.DataFrame, scope: Scope, table: str, key: list[str], per_step: bool) -> pd.DataFrame:
    if table == "api_call" or not set(key).isdisjoint(RANK_COLUMNS):
        raise ProfnbError("on_path=True needs groups of kernels or communication ops, by their own columns.")
    paired = [name for name in key if name not in frame.attrs.get("unpaired", ())]
    times = time_on_path(scope.store, table, paired, scope.ranks, scope.steps)
    if per_step:
        times = scope.within_steps().per_step(times, ["path_ns"])
    as_objects = dict.fromkeys(paired, object)
    found = frame[paired].astype(as_objects).merge(times.astype(as_objects), "left", paired)["path_ns"]
    frame.insert(
        frame.columns.get_loc("share") + 1, "path_ns", found.fillna(0).astype(times["path_ns"].dtype).to_numpy()
    )
    return frame


def compared_column(sort: str, columns: Sequence[str]) -> str:
    """The column that `sort` means in a comparison."""
    compared = [column for column in columns if f"{column}_diff" in columns]
    one_of(sort, [*columns, *(f"{column}_current" for column in compared)], "sort")
    return f"{sort}_diff" if sort in compared else sort.removesuffix("_current")


def rows_of(scope: Scope, table: str, named: Iterable[str], prefix: str = "") -> str:
    """`Scope.rows`, with the columns of `ranks` if one of them is `named`."""
    if table == "kernel" and not set(named).isdisjoint(RANK_COLUMNS):
        table = f"{table} JOIN {prefix}ranks USING (rank)"
    return scope.rows(table, prefix)


def _durations(
    scope: Scope, table: str, key: Sequence[str], where: str, tested: Iterable[str], skip_first: int = 0
) -> str:
    """A subquery of keys, each with a `dur_ns` and its number of `calls`. `where` is from `conditions`, on `tested`."""
    named, columns = {*key, *tested}, ", ".join(dict.fromkeys([*key, "dur_ns"]))
    inferred = "false" if table == "api_call" else "coalesce(inferred, false)"
    rows = rows_of(scope, table, named)
    if skip_first:
        cells = ", ".join(dict.fromkeys([*named, "dur_ns", *(["inferred"] if table != "api_call" else [])]))
        rows = f"""FROM (SELECT {cells} {rows}
            QUALIFY row_number() OVER (PARTITION BY rank, name ORDER BY start_ns) > {skip_first}) WHERE true"""
    elif scope.steps is None and table in COUNTED and named <= {column.name for column in COUNTED[table].all_columns}:
        return f"(SELECT {columns}, calls, {inferred} AS was_inferred {scope.rows(COUNTED[table].name)} {where})"
    counts = f"count(*) AS calls, bool_or({inferred}) AS was_inferred"
    return f"(SELECT {columns}, {counts} {rows} {where} GROUP BY {columns})"


@remembered
def _statistics(
    store: Store,
    ranks: list[int],
    steps: list[int] | None,
    table: str,
    key: list[str],
    filters: Mapping[str, str] | None,
    per_step: bool,
    skip_first: int,
) -> pd.DataFrame:
    """Costliest first, ties by key."""
    scope = Scope(store, ranks, steps).within_steps() if per_step else Scope(store, ranks, steps)
    scope = scope if "rank" in key else scope.pooling(table)
    columns = ", ".join(key)
    where, params = conditions(table, filters)
    inferred = "" if "inferred" in key else "bool_or(was_inferred) AS inferred"
    durations = _durations(scope, table, key, where, filters or (), skip_first)
    groups = store.arrow(
        f"""
        SELECT {columns}, sum(calls)::BIGINT AS count, sum(calls * dur_ns)::BIGINT AS total_ns,
            total_ns / count AS mean_ns, min(dur_ns) AS min_ns, max(dur_ns) AS max_ns,
            list(dur_ns) AS durations, list(calls) AS counts, {share_of("total_ns", "rank" in key)} AS share, {inferred}
        FROM {durations} GROUP BY {columns} ORDER BY total_ns DESC, {columns}""",
        params,
        ranks=scope.ranks,
    )
    frame = to_frame(groups.drop_columns(["durations", "counts"]))
    for name, values in spread(groups["durations"], groups["counts"]).items():
        frame.insert(frame.columns.get_loc("share"), name, values)
    return scope.per_step(frame, TOTALS) if per_step else frame


@remembered
def _compared(
    store: Store,
    scopes: tuple[Scope, Scope],
    table: str,
    key: list[str],
    filters: Mapping[str, str] | None,
    per_step: bool,
    skip_first: int,
) -> pd.DataFrame:
    this, other = (side if "rank" in key else side.pooling(table) for side in scopes)
    sides = Comparison(this, other, per_step)

    def statistics(columns: list[str]) -> list[pd.DataFrame]:
        return [_statistics(*side, table, columns, filters, per_step, skip_first) for side in scopes]

    whole_key = statistics(key)
    unpaired = _unpairable(whole_key[0], whole_key[1], key)
    paired = [name for name in key if name not in unpaired]
    now, base = statistics(paired) if unpaired else whole_key
    if table == "comm_op" and "op_type" in paired:
        base = base.replace({"op_type": sides.comm_types})
    frame = sides.pair(now, base, paired, STATISTICS, TOTALS)
    frame["share"] = frame["share"].fillna(0.0)
    if "inferred" not in key:
        flags = sides.pair(now.astype({"inferred": int}), base.astype({"inferred": int}), paired, ["inferred"])
        frame["inferred"] = flags["inferred"] + flags["inferred_base"] > 0
    for name in unpaired:
        frame.insert(key.index(name), name, _only_value(frame, whole_key, paired, name))
    frame.attrs["unpaired"] = unpaired
    return noted(frame, *(f"Only one side records {name}, so groups are not told apart by it." for name in unpaired))


def _unpairable(now: pd.DataFrame, base: pd.DataFrame, key: list[str]) -> list[str]:
    """The key columns that one side only inferred, or lacks. The first that names the group always stays."""
    if now.empty or base.empty:
        return []

    def is_recorded(side: pd.DataFrame, name: str) -> bool:
        is_inferred = name == "core" and side["inferred"].any()
        return bool(side[name].notna().any()) and not is_inferred

    naming = [name for name in key if name != "rank"]
    return [name for name in naming[1:] if is_recorded(now, name) != is_recorded(base, name)]


def _only_value(frame: pd.DataFrame, sides: list[pd.DataFrame], paired: list[str], name: str) -> pd.Series:
    """A column that is left out of the pairing, where the group has one value of it: this side's, if it has any."""
    paired = [column for column in paired if column != "rank"]
    found = pd.Series(None, frame.index, sides[0][name].dtype)
    for side in sides:
        values = side[[*paired, name]].dropna(subset=name).drop_duplicates().drop_duplicates(paired, keep=False)
        found = found.fillna(frame[paired].merge(values, "left", paired)[name])
    return found


@analysis
@remembered
def op_durations(
    profile: Store,
    by: str | Sequence[str] = "type",
    group: Any = None,
    ranks: Selection = None,
    steps: Selection = None,
    bins_per_decade: int = 40,
    *,
    search: str = "",
) -> pd.DataFrame:
    """A histogram of the durations in one group (or all), on a logarithmic scale. `search` is as in `op_calls`.

    Columns:
        from_ns, to_ns: the bin.
        count: calls in it.
    """
    grouping = grouping_of(by)
    scope = Scope.of(profile, group_rank(group) if ranks is None else ranks, steps).pooling(grouping.table)
    key = group_key(grouping, group)
    where, params = conditions(grouping.table, group=key, search=search)
    tested = [*key, *(TEXT_COLUMNS[grouping.table] if search else ())]
    return profile.query(
        f"""SELECT 10 ** (bin / $bins) AS from_ns, 10 ** ((bin + 1) / $bins) AS to_ns, count FROM (
            SELECT floor(log10(greatest(dur_ns, 1)) * $bins) AS bin, sum(calls) AS count
            FROM {_durations(scope, grouping.table, [], where, tested)} GROUP BY bin) ORDER BY bin""",
        {**params, "bins": whole(bins_per_decade, "bins_per_decade", 1)},
        ranks=scope.ranks,
    )
