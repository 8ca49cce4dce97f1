"""The single calls behind an operator statistic."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from profnb.analysis.listing import DEFAULT_PAGE_SIZE, Page, one_of, top_count
from profnb.analysis.operators import GROUPINGS, compared_column, group_key
from profnb.analysis.scope import TEXT_COLUMNS, Scope, conditions
from profnb.model import TABLES
from profnb.model.schema import TEXT
from profnb.model.sqltext import identifier, integers, literal
from profnb.store import Selection, Store, remembered

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = {
    "kernel": """name op_type core step start_ns dur_ns wait_ns stream block_num input_shapes input_types
        input_formats output_shapes output_types output_formats inferred""".split(),  # noqa: SIM905
    "comm_op": ["name", "op_type", "step", "start_ns", "dur_ns", "wait_ns", "group_name", "data_type", "count"],
    "api_call": ["name", "level", "pid", "tid", "start_ns", "dur_ns"],
}
NOT_SUBTRACTED = {"step", "stream", "pid", "tid", "inferred"}
FEW_ROWS = 2000
PAGES_AHEAD = 20  # the order of this many pages is found at once, and kept


def op_calls(
    profile: Store,
    by: str = "type",
    group: Any = None,
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Store | None = None,
    sort: str = "dur_ns",
    ascending: bool = False,
    top: int | None = None,
    *,
    search: str = "",
    filters: Mapping[str, str] | None = None,
    base_ranks: Selection = None,
    base_steps: Selection = None,
    pmu: bool = True,
    page: int | None = None,
    page_size: int | None = None,
) -> pd.DataFrame:
    """One row per call, longest first, with wait time, shapes and a column for each PMU metric.

    `group` is a row of `op_stats(by)`, a dict of key columns or a name; without it all calls are listed.
    The other arguments are those of `op_stats`. With a baseline, the n-th call of a name on a rank pairs
    with the n-th on the matching baseline rank; each column gains `X_base`, and each number `X_diff`
    where both sides have it.
    """
    grouping = GROUPINGS[one_of(by, GROUPINGS, "by")]
    table, key = grouping.table, TABLES[grouping.table].key.name
    if ranks is None and hasattr(group, "keys") and {"rank", "count"} <= set(group.keys()):
        ranks = group["rank"]
    scope = Scope.of(profile, ranks, steps)
    base = scope.baseline(baseline, base_ranks, base_steps, same_ranks=ranks is not None)
    scope, base = scope.pooling(table), base and base.pooling(table)
    where, params = conditions(table, filters, group_key(grouping, group), search, TEXT_COLUMNS[table])
    metrics = []
    if pmu and table == "kernel":
        metrics = sorted({m for side in (scope, base) if side for m in _metrics(side.store, side.ranks)["metric"]})
    columns = ["rank", key, *COLUMNS[table], *metrics]
    text = {column.name for column in TABLES[table].all_columns if column.type == TEXT}
    numbers = [name for name in columns[2:] if name not in text | NOT_SUBTRACTED]
    top = top_count(top)

    if base is None:
        one_of(sort, columns, "sort")
        rows = _sort_values(scope, table, sort, where)
        if top is not None:
            rows = f"FROM ({rows}) ORDER BY dur_ns DESC, rank, id LIMIT {top}"
        counted = f"{scope.rows(table)} {where}"
        order, picked = "value", "rank, id"
    else:
        known = [*columns, "status", *(f"{c}_base" for c in columns), *(f"{c}_diff" for c in numbers)]
        sort = compared_column(sort, known)
        column = sort if sort in columns else sort.rsplit("_", 1)[0] if sort != "status" else "dur_ns"
        rows, params = f"FROM {_pairs(scope, base, table, column, where, params)}", {}
        counted = rows
        order = {
            "name": "coalesce(value, value_base)",
            "status": "CASE WHEN id IS NULL THEN 'removed' WHEN id_base IS NULL THEN 'added' ELSE 'both' END",
            f"{column}_base": "value_base",
            f"{column}_diff": "value - value_base",
        }.get(sort, "value")
        if sort == "start_ns_diff":
            order = f"value - value_base - {profile.origin_ns - base.store.origin_ns}"
        picked = "rank, id, rank_base, id_base"
    total = _kept(profile, f"SELECT count(*) AS total {counted}", params, scope.ranks)["total"].item()
    served = Page.of(total if top is None else min(total, top), page, page_size)
    ahead = served.size if page is None and page_size is None else (page_size or DEFAULT_PAGE_SIZE) * PAGES_AHEAD
    skipped = served.offset % max(ahead, 1)
    query = f"""SELECT {picked} FROM ({rows}) ORDER BY {order} {"ASC" if ascending else "DESC"} NULLS LAST, {picked}
        LIMIT {ahead} OFFSET {served.offset - skipped}"""
    ids = _kept(profile, query, params, scope.ranks).iloc[skipped : skipped + served.size].reset_index(drop=True)
    frame = _details(profile, table, ids["rank"], ids["id"], metrics)
    if base is not None:
        before = _details(base.store, table, ids["rank_base"], ids["id_base"], metrics)
        frame = _side_by_side(frame, before, key, numbers)
        frame["start_ns_diff"] -= profile.origin_ns - base.store.origin_ns
    return served.label(frame)


@remembered
def _metrics(store: Store, ranks: list[int]) -> pd.DataFrame:
    return store.query("SELECT DISTINCT metric FROM pmu", ranks=ranks)


@remembered
def _kept(store: Store, query: str, params: dict[str, Any], ranks: list[int]) -> pd.DataFrame:
    return store.query(query, params, ranks=ranks)


def _sort_values(scope: Scope, table: str, column: str, where: str, prefix: str = "") -> str:
    """Each row's id and the one value that it is sorted by."""
    key = TABLES[table].key.name
    select = f"SELECT rank, {key} AS id, name, start_ns, dur_ns"
    if column in ("rank", key, *COLUMNS[table]):
        return f"{select}, {column} AS value {scope.rows(table, prefix)} {where}"
    return f"""FROM ({select} {scope.rows(table, prefix)} {where}) LEFT JOIN (
        SELECT rank, task_id AS id, any_value(value) AS value FROM {prefix}pmu WHERE metric = {literal(column)}
        GROUP BY ALL) USING (rank, id)"""


def _pairs(scope: Scope, base: Scope, table: str, column: str, where: str, params: dict[str, Any]) -> str:
    def numbered(side: Scope, prefix: str) -> str:
        place = f"list_position([{integers(side.ranks)}], rank)" if len(scope.ranks) == len(base.ranks) else "rank"
        return f"""(SELECT rank, id, name, value, {place} AS place,
            row_number() OVER (PARTITION BY rank, name ORDER BY start_ns, id) AS n
            FROM ({_sort_values(side, table, column, where, prefix)}))"""

    return scope.store.saved(
        f"""SELECT a.rank, a.id, a.value, b.rank AS rank_base, b.id AS id_base, b.value AS value_base
        FROM {numbered(scope, "")} a FULL JOIN {numbered(base, "base_")} b
        ON a.place = b.place AND a.n = b.n AND a.name IS NOT DISTINCT FROM b.name""",
        params,
        ranks=scope.ranks,
        base=(base.store, base.ranks),
    )


def _details(store: Store, table: str, ranks: pd.Series, ids: pd.Series, metrics: list[str]) -> pd.DataFrame:
    """The rows with these ids, in their order; a missing id gives an empty row. Only their ranks are read."""
    import pandas as pd
    import pyarrow as pa

    key = TABLES[table].key.name
    wanted = pd.DataFrame({"rank": ranks, key: ids}).astype("Int64")
    read = wanted["rank"].dropna().unique().tolist() or store.pick_ranks(None)[:1]
    only = f"WHERE {key} IN ({integers(wanted[key].dropna())})" if len(wanted) <= FEW_ROWS else ""
    rows = f"(SELECT rank, {key}, {', '.join(COLUMNS[table])} FROM {table} {only})"
    if metrics:
        cells = ", ".join(f"any_value(value) FILTER (metric = {literal(m)}) AS {identifier(m)}" for m in metrics)
        rows += f" LEFT JOIN (SELECT rank, task_id, {cells} FROM pmu {only} GROUP BY ALL) USING (rank, task_id)"
    query = f"""SELECT * EXCLUDE (position) FROM wanted LEFT JOIN (FROM {rows}) USING (rank, {key}) ORDER BY position"""
    given = pa.Table.from_pandas(wanted.assign(position=range(len(wanted))), preserve_index=False)
    return store.query(query, ranks=read, tables={"wanted": given})


def _side_by_side(now: pd.DataFrame, before: pd.DataFrame, key: str, numbers: list[str]) -> pd.DataFrame:
    import pandas as pd

    status = pd.Series("both", now.index).mask(before[key].isna(), "added").mask(now[key].isna(), "removed")
    columns = {"status": status}
    for name in now:
        columns |= {name: now[name], f"{name}_base": before[name]}
        if name in numbers:
            columns[f"{name}_diff"] = now[name] - before[name]
    columns["name"] = now["name"].where(now[key].notna(), before["name"])
    return pd.DataFrame(columns)
