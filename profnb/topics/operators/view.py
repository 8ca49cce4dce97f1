"""The operator table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd
import traitlets

from profnb.model.units import counted, duration
from profnb.query.arguments import one_of
from profnb.query.baseline import Comparison
from profnb.query.paging import matching, ordered_page
from profnb.query.scope import Scope
from profnb.store import Store
from profnb.topics.operators import chart as plot
from profnb.topics.operators.calls import op_calls
from profnb.topics.operators.grouping import GROUPINGS, STATISTICS
from profnb.topics.operators.statistics import op_durations, op_stats
from profnb.ui.blocks import SEARCH, Button, Chart, Choice, Controls, Heading, Note, Row, Toggle
from profnb.ui.cells import STATUS, Col, is_missing, percent_change
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView, not_recorded, picker
from profnb.ui.table import Table, TableState

LABELS = {"type": "Type", "name": "Name", "shape": "Shape", "comm": "Communication", "api": "CANN API"}
TIME_BY = {"type": "type", "name": "name", "shape": "shape", "comm": "communication type", "api": "CANN call"}
PMU_BY_DEFAULT_BYTES = 200_000_000
RESTARTS = (
    "by",
    "ranks",
    "steps",
    "search",
    "compare",
    "calls",
    "group",
    "per_rank",
    "base_ranks",
    "base_steps",
    "top",
)


def _change(ratio: float) -> str:
    return percent_change(ratio - 1)


COMPARED: list[Col | str] = [
    STATUS,
    *("count_base", "count", "count_diff", "total_ns_base", "total_ns"),
    Col("total_ns_diff", bar=True),
    Col("total_ns_ratio", "Change", format=_change),
    *("mean_ns_base", "mean_ns", "mean_ns_diff"),
]
PLAIN = ["count", Col("total_ns", bar=True), "share", "mean_ns", "min_ns", "median_ns", "max_ns", "std_ns"]
MORE_PLAIN = ["q1_ns", "q3_ns"]
MORE_COMPARED = [f"{name}{side}" for name in STATISTICS[3:] for side in ("_base", "", "_diff")]


class OpsView(ProfileView):
    """`op_stats`, and the calls of a group. The traits are the arguments of `op_stats` and `op_calls`."""

    by = traitlets.Unicode("type")
    search = traitlets.Unicode()
    sort = traitlets.Unicode(None, allow_none=True)
    ascending = traitlets.Bool(False)
    top = traitlets.Int(None, allow_none=True)
    page = traitlets.Int(1)
    page_size = traitlets.Int(15)
    per_rank = traitlets.Bool(False)
    per_step = traitlets.Bool(False)
    more = traitlets.Bool(False, help="Show every statistic")
    calls = traitlets.Bool(False, help="List single calls")
    group: Any = traitlets.Dict(help="The key of the group whose calls are listed")
    pmu = traitlets.Bool()

    def __init__(self, profile: Store, **traits: Any) -> None:
        is_small = profile.source_bytes() < PMU_BY_DEFAULT_BYTES
        against = any(traits.get(name) is not None for name in ("baseline", "base_ranks", "base_steps"))
        self._before_drill: dict[str, Any] = {}
        super().__init__(profile, **{"pmu": is_small, "compare": against, **traits})

    def notify_change(self, change: Any) -> None:
        """A change of what is listed starts at page 1, and a change of columns in the default order."""
        if change["name"] not in RESTARTS or not self.shown:
            super().notify_change(change)
            return
        with self.batch():
            self.page = 1
            if change["name"] in ("by", "compare", "calls") or (change["name"] == "per_rank" and self.sort == "rank"):
                self.sort, self.ascending = None, False
            if change["name"] == "by" or (change["name"] == "calls" and not self.calls):
                self.group = {}
            super().notify_change(change)

    def table_state(self, key: str) -> TableState:
        """Headers name the column itself; `sort` is spelled as for `op_stats`."""
        column = self.sort
        if column and self._comparing:
            is_compared = column in STATISTICS or (self.calls and column.endswith("_ns"))
            column = f"{column}_diff" if is_compared else column.removesuffix("_current")
        return TableState(column, self.ascending, self.page)

    def set_table_state(self, key: str, state: TableState) -> None:
        with self.batch():
            self.sort, self.ascending, self.page = self._sort_argument(state.sort), state.ascending, state.page

    def _sort_argument(self, column: str | None) -> str | None:
        has_difference = self._comparing and column and f"{column}_diff" in self.frame
        return f"{column}_current" if has_difference else column

    @property
    def _comparing(self) -> bool:
        return self.compare and bool(self.baseline or self.base_ranks or self.base_steps)

    @property
    def _scope(self) -> dict[str, Any]:
        if not self._comparing:
            return self.selection
        against = {"base_ranks": self.base_ranks or None, "base_steps": self.base_steps or None}
        return {**self.selection, "baseline": self.baseline, **against}

    def content(self) -> Iterator[Block | None]:
        table = GROUPINGS[one_of(self.by, GROUPINGS, "by")].table
        yield Controls(
            Choice("by", "Group by", LABELS),
            SEARCH,
            self.rank_picker(),
            self.step_picker(),
            self.compare_toggle() if self.baseline else Toggle("compare", "Compare", "With other ranks or steps"),
        )
        other = self.baseline or self.profile
        yield Controls(
            Toggle("calls", "Single calls"),
            Toggle("pmu", "PMU metrics") if self.calls and table == "kernel" and self.profile.has("pmu") else None,
            None if self.calls else Toggle("per_rank", "Per rank"),
            None if self.calls else Toggle("per_step", "Per step", "Divide counts and totals by the number of steps"),
            None if self.calls else Toggle("more", "All statistics"),
            picker("base_ranks", "Baseline ranks", other.pick_ranks(None), "same") if self.compare else None,
            picker("base_steps", "Baseline steps", other.step_ids(), "same")
            if self.compare and other.has_steps()
            else None,
        )
        if self.compare and not self._comparing:
            yield Note("Enter baseline ranks or steps, or compare with another run: run.view.ops(baseline=other).")
        if not self.profile.has(table) and not self._comparing:
            yield not_recorded(table)
        else:
            yield from self._calls() if self.calls else self._groups()

    def _groups(self) -> Iterator[Block | None]:
        options = {**self._scope, "per_rank": self.per_rank, "per_step": self.per_step}
        key, inputs = GROUPINGS[self.by].key, (self.by, options, self.search)
        usual = "total_ns_diff" if self._comparing else "total_ns"
        # All groups are kept in the order in which `op_stats` breaks ties, so that no click asks for them again.
        ties: dict[str, Any] = (
            {"sort": "rank" if self.per_rank else key[0], "ascending": True} if self._comparing else {}
        )
        every = self.memo("groups", (self.by, options), lambda: op_stats(self.profile, self.by, **ties, **options))
        stats = self.memo("found", inputs, lambda: matching(every, self.search, key))

        def fetch(column: str | None, ascending: bool, page: int | None, size: int | None) -> pd.DataFrame:
            if self.top is None:
                return ordered_page(stats, one_of(column or usual, list(stats), "sort"), ascending, page, size)
            order: dict[str, Any] = {"sort": self.sort or "total_ns", "ascending": ascending, "top": self.top}
            return op_stats(self.profile, self.by, search=self.search, page=page, page_size=size, **order, **options)

        yield from self._summary(stats)
        values = COMPARED + MORE_COMPARED * self.more if self._comparing else PLAIN + MORE_PLAIN * self.more
        yield Table(
            "operators",
            fetch,
            ["rank", *key, *values],
            on_click=self.drill,
            sort=usual,
            page_size=self.page_size,
            empty=f"Nothing matches “{self.search}”." if self.search else "Nothing ran in these ranks and steps.",
        )
        yield self.memo("charts", inputs, lambda: self._charts(stats), may_lag=True)

    def _summary(self, stats: pd.DataFrame) -> list[Block]:
        total, per = stats["total_ns"].sum(), " per step" * self.per_step
        lines: list[Block] = [
            Heading(duration(total) + per, f"in {counted(len(stats), 'group')}. Click a row for its calls.")
        ]
        if self._comparing:
            before = stats["total_ns_base"].sum()
            change = f" ({_change(total / before)})" if before else ""
            name = self.baseline.name if self.baseline else "the baseline"
            against = f"{duration(before)} in {name}, {duration(total)} now"
            lines = [
                Heading(duration(total - before, signed=True) + per + change, against),
                *map(Note, stats.attrs["notes"]),
            ]
        if stats["inferred"].any():
            lines.append(Note("Types and cores were not recorded: they are inferred from names and task types."))
        return lines

    def _charts(self, stats: pd.DataFrame) -> Row | None:
        if stats.empty:
            return None
        what = "Change" if self._comparing else "Time"
        groups = _summed(stats, GROUPINGS[self.by].key) if self.per_rank else stats
        charts = [Chart("totals", plot.totals(groups, f"{what} by {TIME_BY.get(self.by, self.by)}", 10))]
        if "core" in stats:
            charts.append(Chart("cores", plot.totals(_summed(stats, ["core"]), f"{what} by core")))
        return Row(*charts)

    def _sides(self) -> tuple[Scope, Scope | None]:
        sides = Comparison.of(self.profile, **self._scope)
        return sides.sides if sides else (Scope.of(self.profile, **self.selection), None)

    def drill(self, row: Any) -> None:
        """List the calls of a group, given as a row of `frame`."""
        with self.batch():
            self._before_drill = {
                name: getattr(self, name) for name in ("ranks", "search", "sort", "ascending", "page")
            }
            self.calls, self.search = True, ""
            self.group = {name: None if is_missing(row[name]) else row[name] for name in GROUPINGS[self.by].key}
            if "rank" in row:
                self.ranks = int(row["rank"])

    def back(self) -> None:
        """Return from a group's calls to the groups, as they were."""
        with self.batch():
            self.calls = False
            for name, value in self._before_drill.items():
                setattr(self, name, value)

    def _calls(self) -> Iterator[Block | None]:
        options = {**self._scope, "search": self.search, "pmu": self.pmu}

        def fetch(_: object, ascending: bool, page: int | None, size: int | None) -> pd.DataFrame:
            order: dict[str, Any] = {"sort": self.sort or "dur_ns", "ascending": ascending, "top": self.top}
            return op_calls(self.profile, self.by, self.group, page=page, page_size=size, **order, **options)

        name = " · ".join(str(value) for value in self.group.values() if value is not None)
        if self.group:
            yield Controls(Button("← All groups", self.back), Button("Show in timeline", self._show_group))
        yield Heading(name[:200] or "All calls", "Click a call to see it in the timeline.")
        table = Table(
            "calls", fetch, on_click=self._show_call, page_size=self.page_size, origin_ns=self.profile.origin_ns
        )
        table.sort, table.empty = "dur_ns_diff" if self._comparing else "dur_ns", "No calls match."
        table.columns = _call_columns(table.on_screen(self), self.group)
        table.decorate = _arrows if self._comparing else None
        yield table
        yield self.memo("histogram", (self.by, self.group, self._scope), self._histogram, may_lag=True)

    def _histogram(self) -> Chart:
        sides = [
            side and op_durations(side.store, self.by, self.group, side.ranks, side.steps) for side in self._sides()
        ]
        return Chart("durations", plot.histogram(sides[0], sides[1]))

    def _show_call(self, row: dict[str, Any]) -> None:
        self.show_span(row, row["name"])

    def _show_group(self) -> None:
        names = self.frame["name"].dropna()
        shared = self.group.get("name") or self.group.get("op_type") or ""
        if len(names):
            self.show_in_timeline(
                self.profile.pick_ranks(self.ranks)[0], search=shared if shared in names.iloc[0] else names.iloc[0]
            )


def _summed(stats: pd.DataFrame, key: Sequence[str]) -> pd.DataFrame:
    totals = [name for name in ("total_ns", "total_ns_diff") if name in stats]
    return stats.groupby(list(key), dropna=False, as_index=False)[totals].sum()


def _call_columns(calls: pd.DataFrame, group: dict[str, Any]) -> list[Col]:
    """Without ids and the group's own key; in a comparison, PMU metrics by their difference."""
    compared = "status" in calls
    hidden = {"task_id", "op_id", "call_id", "inferred", "start_ns_diff", *(key for key in group if key != "name")}
    columns = []
    for name in calls:
        stem = Col(name).stem
        is_metric = stem.startswith(("aic", "aiv", "cube"))
        if stem in hidden or name in hidden or (name.endswith("_base") and stem != "dur_ns"):
            continue
        if name == "status":
            columns.append(STATUS)
        elif is_metric:
            label = f"Δ {stem}" if name.endswith("_diff") else name
            as_time = partial(duration, signed=name.endswith("_diff")) if stem.endswith("_time") else None
            columns.append(Col(name, label, format=as_time))
        elif not (name.endswith("_diff") and not stem.endswith("_ns")):
            columns.append(Col(name, bar=name == ("dur_ns_diff" if compared else "dur_ns")))
    return columns


def _arrows(calls: pd.DataFrame) -> pd.DataFrame:
    """Text that differs reads `baseline → current`."""
    calls = calls.copy()
    for name in calls:
        if f"{name}_base" in calls and not pd.api.types.is_numeric_dtype(calls[name]):
            pairs = zip(calls[f"{name}_base"], calls[name], strict=True)
            calls[name] = [b if is_missing(a) else a if is_missing(b) or a == b else f"{a} → {b}" for a, b in pairs]
    return calls
