"""The single calls behind an operator statistic."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from profnb.model import TABLES
from profnb.model.schema import TEXT
from profnb.model.sqltext import identifier, integers, literal
from profnb.query.arguments import one_of, top_count
from profnb.query.paging import Page
from profnb.query.scope import TEXT_COLUMNS, Scope, conditions
from profnb.store import Selection, Store, engine, remembered
from profnb.topics.operators.statistics import GROUPINGS, compared_column, group_key

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from profnb.topics.operators.call_index import ByChunk, CallIndex

COLUMNS = {
    "kernel": """name op_type core step start_ns dur_ns wait_ns stream block_num input_shapes input_types
        input_formats output_shapes output_types output_formats inferred""".split(),  # noqa: SIM905
    "comm_op": ["name", "op_type", "step", "start_ns", "dur_ns", "wait_ns", "group_name", "data_type", "count"],
    "api_call": ["name", "level", "pid", "tid", "start_ns", "dur_ns"],
}
NOT_SUBTRACTED = {"step", "stream", "pid", "tid", "inferred"}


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
    where both sides have it. `search` keeps a pair if either call has the text.
    """
    grouping = GROUPINGS[one_of(by, GROUPINGS, "by")]
    table, key = grouping.table, TABLES[grouping.table].key.name
    if ranks is None and hasattr(group, "keys") and {"rank", "count"} <= set(group.keys()):
        ranks = group["rank"]
    scope = Scope.of(profile, ranks, steps)
    base = scope.baseline(baseline, base_ranks, base_steps, same_ranks=ranks is not None)
    scope, base = scope.pooling(table), base and base.pooling(table)
    metrics = []
    if pmu and table == "kernel":
        metrics = sorted({m for side in (scope, base) if side for m in _metrics(side.store, side.ranks)["metric"]})
    columns = ["rank", key, *COLUMNS[table], *metrics]
    numbers = [name for name in columns[2:] if name not in {*_texts(table), *NOT_SUBTRACTED}]
    if base is None:
        one_of(sort, columns, "sort")
    else:
        known = [*columns, "status", *(f"{c}_base" for c in columns), *(f"{c}_diff" for c in numbers)]
        sort = compared_column(sort, known)
    top = top_count(top)

    index = _index(scope, base, table, *conditions(table, filters, group_key(grouping, group)))
    kinds = ["kind", "kind_base"] if base else ["kind"]
    if page is not None:
        index.read_ahead(_sortable(table, bool(base)), kinds)
    kept = index.holding(str(search), TEXT_COLUMNS[table], kinds) if search else None
    total = index.count(kept)
    served = Page.of(total if top is None else min(total, top), page, page_size)
    if base is None and served.total < total:
        longest = Page(1, 1, total, 0, served.total)
        kept, total = index.among(index.positions(index.by_number("dur_ns", False), kept, longest)), served.total
    keys = _sort_keys(index, base, table, sort, metrics, bool(ascending))
    rows = index.rows(index.positions(keys, kept, served._replace(total=total)))

    frame = _side(index, rows, profile, "", columns, metrics)
    if base is not None:
        frame = _side_by_side(frame, _side(index, rows, base.store, "_base", columns, metrics), key, numbers)
        frame["start_ns_diff"] -= profile.origin_ns - base.store.origin_ns
    return served.label(frame)


@remembered
def _metrics(store: Store, ranks: list[int]) -> pd.DataFrame:
    return store.query("SELECT DISTINCT metric FROM pmu", ranks=ranks)


def _texts(table: str) -> list[str]:
    return [c.name for c in TABLES[table].all_columns if c.type == TEXT and c.name in COLUMNS[table]]


def _sortable(table: str, is_paired: bool) -> list[str]:
    """The numbers that a table of calls shows, as `_sort_keys` spells them."""
    shown = ["rank", *(name for name in COLUMNS[table] if name not in {*_texts(table), "inferred"})]
    return (
        [*shown, "dur_ns_base", *(f"{n} - {n}_base" for n in ("dur_ns", "wait_ns") if n in shown)]
        if is_paired
        else shown
    )


def _index(scope: Scope, base: Scope | None, table: str, where: str, params: dict[str, Any]) -> CallIndex:
    """With a baseline, a row is a pair, and has each column again as `X_base`."""
    from profnb.topics.operators.call_index import CallIndex

    key, texts = TABLES[table].key.name, _texts(table)
    numbers = ["rank", key, *(name for name in COLUMNS[table] if name not in texts)]
    sides = [(scope, ""), *([(base, "base_")] if base else [])]
    rows = {
        prefix: f"(SELECT {', '.join(numbers + texts)} {side.rows(table, prefix)} {where})" for side, prefix in sides
    }

    def saved(query: str) -> str:
        return scope.store.saved(query, params, ranks=scope.ranks, base=base and (base.store, base.ranks))

    listed = ", ".join(texts)
    distinct = " UNION ".join(f"SELECT DISTINCT {listed} FROM {side}" for side in rows.values())
    kinds = saved(f"SELECT (row_number() OVER (ORDER BY {listed}) - 1)::INT AS kind, * FROM ({distinct}) ORDER BY kind")
    same = " AND ".join(f"r.{name} IS NOT DISTINCT FROM k.{name}" for name in texts)
    coded = {
        prefix: f"(SELECT kind, r.name, {', '.join(numbers)} FROM {side} r JOIN {kinds} k ON {same})"
        for prefix, side in rows.items()
    }
    calls, order = f"(SELECT * EXCLUDE (name) FROM {coded['']})", f"rank, {key}"
    if base is not None:

        def numbered(side: Scope, prefix: str) -> str:
            place = f"list_position([{integers(side.ranks)}], rank)" if len(scope.ranks) == len(base.ranks) else "rank"
            return f"""(SELECT *, {place} AS place,
                row_number() OVER (PARTITION BY rank, name ORDER BY start_ns, {key}) AS n FROM {coded[prefix]})"""

        both = ", ".join(f"a.{name}, b.{name} AS {name}_base" for name in ("kind", *numbers))
        calls = f"""(SELECT {both} FROM {numbered(scope, "")} a FULL JOIN {numbered(base, "base_")} b
            ON a.place = b.place AND a.n = b.n AND a.name IS NOT DISTINCT FROM b.name)"""
        order += f", rank_base, {key}_base"
    calls = saved(f"SELECT row_number() OVER (ORDER BY {order}) - 1 AS position, * FROM {calls} ORDER BY position")
    return CallIndex(scope.store, tuple(scope.ranks), calls, kinds)


def _sort_keys(
    index: CallIndex, base: Scope | None, table: str, sort: str, metrics: list[str], ascending: bool
) -> ByChunk:
    column = sort.removesuffix("_base").removesuffix("_diff")
    side = sort.removeprefix(column)
    if sort == "status":  # added, both, removed
        return index.by_number("(kind_base NOT NULL)::INT + (kind IS NULL)::INT", ascending)
    if column in _texts(table):
        kind = "coalesce(kind, kind_base)" if base and sort == "name" else f"kind{side}"
        return index.by_text(column, kind, ascending)
    if column in metrics:
        index, column = _with_metric(index, base, column), "value"
    return index.by_number(f"{column} - {column}_base" if side == "_diff" else column + side, ascending)


def _with_metric(index: CallIndex, base: Scope | None, metric: str) -> CallIndex:
    """The same rows, with a PMU metric as their `value`."""
    sides = {"": "pmu", "_base": "base_pmu"} if base else {"": "pmu"}
    joins = " ".join(
        f"""LEFT JOIN (SELECT rank AS rank{side}, task_id AS task_id{side}, any_value(value) AS value{side}
            FROM {table} WHERE metric = {literal(metric)} GROUP BY ALL) USING (rank{side}, task_id{side})"""
        for side, table in sides.items()
    )
    query = f"SELECT position, {', '.join(f'value{side}' for side in sides)} FROM {index.calls} {joins} ORDER BY 1"
    return replace(index, calls=index.store.saved(query, ranks=index.ranks, base=base and (base.store, base.ranks)))


def _side(
    index: CallIndex, rows: pa.Table, store: Store, side: str, columns: list[str], metrics: list[str]
) -> pd.DataFrame:
    """The calls of one side; a missing one gives an empty row."""
    import pyarrow as pa

    cells = {name: rows[name + side] for name in columns if name + side in rows.column_names}
    found = [index.texts(rows[f"kind{side}"]), *([_pmu(store, cells, metrics)] if metrics else [])]
    cells |= {name: table[name] for table in found for name in table.column_names}
    return engine.to_frame(pa.table({name: cells[name] for name in columns}))


def _pmu(store: Store, calls: dict[str, pa.ChunkedArray], metrics: list[str]) -> pa.Table:
    """A column for each metric, in the order of the calls. Only their ranks are read."""
    import numpy as np
    import pyarrow as pa

    from profnb.topics.operators.call_index import FEW_ROWS

    ranks, ids = calls["rank"], calls["task_id"]
    only = f"WHERE task_id IN ({integers(ids.drop_null().to_pylist())})" if len(ids) <= FEW_ROWS else ""
    cells = ", ".join(f"any_value(value) FILTER (metric = {literal(m)}) AS {identifier(m)}" for m in metrics)
    query = f"""SELECT * EXCLUDE (position, rank, task_id) FROM wanted LEFT JOIN (
        SELECT rank, task_id, {cells} FROM pmu {only} GROUP BY ALL) USING (rank, task_id) ORDER BY position"""
    wanted = pa.table({"rank": ranks, "task_id": ids, "position": np.arange(len(ids))})
    read = ranks.drop_null().unique().to_pylist() or store.pick_ranks(None)[:1]
    return store.arrow(query, ranks=read, tables={"wanted": wanted})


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
