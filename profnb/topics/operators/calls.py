"""The single calls behind an operator statistic.

They are saved once as numbers alone: `kind` stands for each distinct combination of texts, so that DuckDB searches or
compares a text once per kind, and a page of millions of calls comes within a click.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from profnb.model import TABLES
from profnb.model.schema import TEXT
from profnb.model.sqltext import integers, literal
from profnb.query.analysis import analysis, noted
from profnb.query.arguments import one_of, top_count
from profnb.query.baseline import Baseline, Comparison
from profnb.query.filters import conditions
from profnb.query.paging import Page
from profnb.query.scope import Scope
from profnb.store import Selection, Store, engine
from profnb.topics.operators.grouping import group_key, group_rank, grouping_of
from profnb.topics.operators.metrics import metric_columns, metric_names
from profnb.topics.operators.statistics import compared_column, op_stats, rows_of

COLUMNS = {
    "kernel": [
        *("name", "op_type", "core", "step", "start_ns", "dur_ns", "wait_ns", "stream", "block_num"),
        *("input_shapes", "input_types", "input_formats", "output_shapes", "output_types", "output_formats"),
        "inferred",
    ],
    "comm_op": ["name", "op_type", "step", "start_ns", "dur_ns", "wait_ns", "group_name", "data_type", "count"],
    "api_call": ["name", "level", "pid", "tid", "start_ns", "dur_ns"],
}
NOT_SUBTRACTED = {"step", "stream", "pid", "tid", "inferred"}


@analysis
def op_calls(
    profile: Store,
    by: str | Sequence[str] = "type",
    group: Any = None,
    ranks: Selection = None,
    steps: Selection = None,
    baseline: Baseline = None,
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

    Columns:
        aic_*, aiv_*: hardware metrics of the cube and vector cores, under the profiler's names.
        status: with a baseline, `added`, `removed` or `both`.
        others: as in the table `kernel` or, depending on `by`, `comm_op` or `api_call`.
    """
    grouping = grouping_of(by)
    table, key = grouping.table, TABLES[grouping.table].key.name
    ranks = group_rank(group) if ranks is None else ranks
    comparison = Comparison.of(profile, ranks, steps, baseline, base_ranks, base_steps)
    sides = [side.pooling(table) for side in (comparison.sides if comparison else [Scope.of(profile, ranks, steps)])]
    metrics = sorted({name for side in sides for name in metric_names(side)}) if pmu and table == "kernel" else []
    columns = ["rank", key, *COLUMNS[table], *metrics]
    numbers = [name for name in columns[2:] if name not in {*_texts(table), *NOT_SUBTRACTED}]
    if comparison is None:
        one_of(sort, columns, "sort")
    else:
        known = [*columns, "status", *(f"{c}_base" for c in columns), *(f"{c}_diff" for c in numbers)]
        sort = compared_column(sort, known)

    wanted = group_key(grouping, group)
    if comparison is not None and wanted:
        groups = op_stats(profile, by, ranks, steps, False, baseline, base_ranks=base_ranks, base_steps=base_steps)
        wanted = {name: value for name, value in wanted.items() if name not in groups.attrs["unpaired"]}
    calls = _Calls.of(sides, table, filters, wanted).holding(search)
    total = calls.count()
    served = Page.of(min(total, top_count(top) or total), page, page_size)
    if comparison is None and served.total < total:
        calls, total = calls.longest(served.total), served.total
    rows = calls.sorted_by(sort, metrics).page(served, total, bool(ascending))

    frame = _side(rows, profile, "", columns, metrics)
    if comparison is not None:
        base = comparison.base.store
        frame = _side_by_side(frame, _side(rows, base, "_base", columns, metrics), key, numbers)
        frame["start_ns_diff"] -= profile.origin_ns - base.origin_ns
        frame = noted(frame, comparison.note())
    return served.label(frame)


def _texts(table: str) -> list[str]:
    return [c.name for c in TABLES[table].all_columns if c.type == TEXT and c.name in COLUMNS[table]]


@dataclass(frozen=True)
class _Calls:
    """`rows` and `kinds` are relations. With two sides a row is a pair, and has each column again as `X_base`."""

    sides: list[Scope]
    table: str
    rows: str
    kinds: str
    params: dict[str, Any]
    sort_key: str = "position"

    @staticmethod
    def of(sides: list[Scope], table: str, filters: Mapping[str, str] | None, group: dict[str, Any]) -> _Calls:
        key, texts = TABLES[table].key.name, _texts(table)
        numbers = ["rank", key, *(name for name in COLUMNS[table] if name not in texts)]
        where, params = conditions(table, filters, group)
        rows = [
            f"(SELECT {', '.join(numbers + texts)} {rows_of(side, table, [*group, *(filters or ())], prefix)} {where})"
            for side, prefix in zip(sides, ("", "base_"), strict=False)
        ]
        listed = ", ".join(texts)
        distinct = " UNION ".join(f"SELECT DISTINCT {listed} FROM {side}" for side in rows)
        numbered = f"SELECT (row_number() OVER (ORDER BY {listed}) - 1)::INT AS kind, * FROM ({distinct})"
        kinds = _saved(sides, numbered, params)
        same = " AND ".join(f"r.{name} IS NOT DISTINCT FROM k.{name}" for name in texts)
        coded = [f"(SELECT kind, r.name, {', '.join(numbers)} FROM {side} r JOIN {kinds} k ON {same})" for side in rows]
        if len(sides) == 1:
            calls, order = f"(SELECT * EXCLUDE (name) FROM {coded[0]})", f"rank, {key}"
        else:
            calls = _paired(Comparison(sides[0], sides[1]), coded, key, ["kind", *numbers])
            order = f"rank, {key}, rank_base, {key}_base"
        query = f"SELECT row_number() OVER (ORDER BY {order}) - 1 AS position, * FROM {calls} ORDER BY position"
        return _Calls(sides, table, _saved(sides, query, params), kinds, {})

    @property
    def suffixes(self) -> list[str]:
        return ["", "_base"][: len(self.sides)]

    def _query(self, query: str) -> pa.Table:
        return self.sides[0].store.arrow(query, self.params, ranks=self.sides[0].ranks)

    def count(self) -> int:
        return self._query(f"SELECT count(*) FROM {self.rows}")[0][0].as_py()

    def holding(self, search: str) -> _Calls:
        where, params = conditions(self.table, search=search)
        if not where:
            return self
        found = " OR ".join(
            f"kind{side} IN (SELECT kind FROM {self.kinds} WHERE true {where})" for side in self.suffixes
        )
        return replace(self, rows=f"(FROM {self.rows} WHERE {found})", params=params)

    def longest(self, count: int) -> _Calls:
        return replace(self, rows=f"(FROM {self.rows} ORDER BY dur_ns DESC, position LIMIT {count})")

    def sorted_by(self, sort: str, metrics: list[str]) -> _Calls:
        column = sort.removesuffix("_base").removesuffix("_diff")
        side, rows = sort.removeprefix(column), self.rows
        if sort == "status":  # added, both, removed
            return replace(self, sort_key="(kind_base NOT NULL)::INT + (kind IS NULL)::INT")
        if column in _texts(self.table):
            kind = "coalesce(kind, kind_base)" if len(self.sides) > 1 and sort == "name" else f"kind{side}"
            places = f"""SELECT kind AS its_kind, dense_rank() OVER (ORDER BY {column}) AS text_place FROM {self.kinds}
                WHERE {column} NOT NULL"""
            return replace(self, rows=f"(FROM {rows} LEFT JOIN ({places}) ON its_kind = {kind})", sort_key="text_place")
        if column in metrics:
            rows, column = self._with_metric(column), "value"
        return replace(self, rows=rows, sort_key=f"{column} - {column}_base" if side == "_diff" else column + side)

    def _with_metric(self, metric: str) -> str:
        """The rows, with a PMU metric as their `value`."""
        joins = " ".join(
            f"""LEFT JOIN (SELECT rank AS rank{side}, task_id AS task_id{side}, any_value(value) AS value{side}
                FROM {prefix}pmu WHERE metric = {literal(metric)} GROUP BY ALL) USING (rank{side}, task_id{side})"""
            for side, prefix in zip(self.suffixes, ("", "base_"), strict=False)
        )
        return _saved(self.sides, f"FROM {self.rows} {joins} ORDER BY position", self.params)

    def page(self, page: Page, total: int, ascending: bool) -> pa.Table:
        """The rows of a page, with their texts. Late pages are found from the end."""
        forwards = f"sort_key {'ASC' if ascending else 'DESC'} NULLS LAST, position"
        backwards = f"sort_key {'DESC' if ascending else 'ASC'} NULLS FIRST, position DESC"
        after = total - page.offset - page.size
        order, skipped = (backwards, after) if after < page.offset else (forwards, page.offset)
        texts = " ".join(
            f"""LEFT JOIN (SELECT {", ".join(f"{name} AS {name}{side}" for name in ["kind", *_texts(self.table)])}
                FROM {self.kinds}) USING (kind{side})"""
            for side in self.suffixes
        )
        chosen = f"SELECT *, {self.sort_key} AS sort_key FROM {self.rows} ORDER BY {order} LIMIT {page.size}"
        query = f"FROM ({chosen} OFFSET {skipped}) {texts} ORDER BY {forwards}"
        params = {name: value for name, value in self.params.items() if f"${name}" in query}
        return replace(self, params=params)._query(query)


def _saved(sides: list[Scope], query: str, params: dict[str, Any]) -> str:
    base = (sides[1].store, sides[1].ranks) if len(sides) > 1 else None
    return sides[0].store.saved(query, params, ranks=sides[0].ranks, base=base)


def _paired(comparison: Comparison, coded: list[str], key: str, columns: list[str]) -> str:
    """The n-th call of a name on a rank, beside the n-th on the baseline's matching rank."""
    theirs, ours = zip(*comparison.rank_of.items(), strict=True)
    places = "rank", f"[{integers(ours)}][list_position([{integers(theirs)}], rank)]"
    now, base = (
        f"""(SELECT *, {place} AS place, row_number() OVER (PARTITION BY rank, name ORDER BY start_ns, {key}) AS n
            FROM {rows})"""
        for place, rows in zip(places, coded, strict=True)
    )
    both = ", ".join(f"a.{name}, b.{name} AS {name}_base" for name in columns)
    return f"""(SELECT {both} FROM {now} a FULL JOIN {base} b
        ON a.place = b.place AND a.n = b.n AND a.name IS NOT DISTINCT FROM b.name)"""


def _side(rows: pa.Table, store: Store, side: str, columns: list[str], metrics: list[str]) -> pd.DataFrame:
    """The calls of one side; a missing one gives an empty row."""
    cells = {name: rows[name + side] for name in columns if name not in metrics}
    if metrics:
        found = metric_columns(store, cells["rank"], cells["task_id"], metrics)
        cells |= {name: found[name] for name in metrics}
    return engine.to_frame(pa.table(cells))


def _side_by_side(now: pd.DataFrame, before: pd.DataFrame, key: str, numbers: list[str]) -> pd.DataFrame:

    status = pd.Series("both", now.index).mask(before[key].isna(), "added").mask(now[key].isna(), "removed")
    columns = {"status": status}
    for name in now:
        columns |= {name: now[name], f"{name}_base": before[name]}
        if name in numbers:
            columns[f"{name}_diff"] = now[name] - before[name]
    columns["name"] = now["name"].where(now[key].notna(), before["name"])
    return pd.DataFrame(columns)
