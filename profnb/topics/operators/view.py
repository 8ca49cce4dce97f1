"""The operator table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd
import traitlets

from profnb.errors import ProfnbError
from profnb.model.units import counted, duration
from profnb.query.arguments import one_of
from profnb.query.baseline import Baseline
from profnb.query.paging import MAX_PAGE_SIZE, matching, ordered_page
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.topics.operators import chart as plot
from profnb.topics.operators.calls import op_calls
from profnb.topics.operators.columns import call_columns, group_columns, with_arrows
from profnb.topics.operators.grouping import grouping_of
from profnb.topics.operators.longest import longest_calls
from profnb.topics.operators.statistics import WHAT, compared_column, op_stats
from profnb.ui.base import FILTERS
from profnb.ui.blocks import SEARCH, Button, Chart, Choice, Control, Controls, Heading, Note, Row, Toggle
from profnb.ui.cells import is_missing, percent_change
from profnb.ui.page import Block, TableState
from profnb.ui.profile import ProfileView, not_recorded
from profnb.ui.table import Table

PMU_BY_DEFAULT_BYTES = 200_000_000
#: Traits whose change lists other rows, from page 1; and those that bring other columns, in their default order.
NEW_ROWS = (*FILTERS, "calls", "group", "per_rank", "top")
NEW_COLUMNS = ("by", "compare", "calls")
#: What `back()` restores. Ranks, steps and the baseline stay as the user has set them since.
LISTING = ("search", "sort", "ascending", "page")


class OpsView(ProfileView):
    """`op_stats` as a table with charts. A click on a group lists its `op_calls`, and one on a call shows it."""

    by: Any = traitlets.Union([traitlets.Unicode(), traitlets.Tuple()], default_value="type")
    search = traitlets.Unicode()
    sort = traitlets.Unicode(None, allow_none=True)
    ascending = traitlets.Bool(False)
    top = traitlets.Int(None, allow_none=True)
    page = traitlets.Int(1)
    page_size = traitlets.Int(15)
    per_rank = traitlets.Bool(False)
    per_step = traitlets.Bool(False)
    more = traitlets.Bool(False)
    calls = traitlets.Bool(False)
    group: Any = traitlets.Dict()
    pmu = traitlets.Bool()

    def __init__(
        self,
        profile: Store,
        by: str | Sequence[str] = "type",
        *,
        ranks: Selection = None,
        steps: Selection = None,
        baseline: Baseline = None,
        base_ranks: Selection = None,
        base_steps: Selection = None,
        search: str = "",
        sort: str | None = None,
        ascending: bool = False,
        top: int | None = None,
        per_rank: bool = False,
        per_step: bool = False,
        page_size: int = 15,
        more: bool = False,
        calls: bool = False,
        pmu: bool | None = None,
        **options: Any,
    ) -> None:
        """The arguments are those of `op_stats`, and each is a trait that can be set later.

        Args:
            more: show every statistic.
            calls: list single calls: all, or those of the trait `group`, which `drill` sets.
            pmu: show the calls' PMU metrics; by default in a capture under 200 MB.
        """
        self._before_drill: dict[str, Any] = {}
        self._columns: list[str] = []  # of the rows that are listed
        self._working_sort: str | None = None  # the latest that a table could be sorted by
        super().__init__(
            profile,
            by=by,
            ranks=ranks,
            steps=steps,
            baseline=baseline,
            base_ranks=base_ranks,
            base_steps=base_steps,
            search=search,
            sort=sort,
            ascending=ascending,
            top=top,
            per_rank=per_rank,
            per_step=per_step,
            page_size=page_size,
            more=more,
            calls=calls,
            pmu=profile.source_bytes() < PMU_BY_DEFAULT_BYTES if pmu is None else pmu,
            **options,
        )

    def drill(self, row: Any) -> None:
        """List the calls of a group, given as a row of `frame`."""
        unpaired = self.frame.attrs.get("unpaired", ())  # one side lacks them, so its calls would not match
        key = ["rank", *(name for name in grouping_of(self.by).key if name not in unpaired)]
        with self.batch():
            self._before_drill = {name: getattr(self, name) for name in LISTING}
            self.calls, self.search = True, ""
            self.group = {name: None if is_missing(row[name]) else row[name] for name in key if name in row}

    def back(self) -> None:
        """Return from a group's calls to the groups, searched and sorted as they were."""
        listing = self._before_drill
        with self.batch():
            self.calls = False
            for name, value in listing.items():
                setattr(self, name, value)
            self._working_sort = self.sort

    # State

    def notify_change(self, change: Any) -> None:
        """What else changes with a trait."""
        name = change["name"]
        if name not in NEW_ROWS or not self.shown:
            super().notify_change(change)
            return
        with self.batch():
            self.page = 1
            if name in NEW_COLUMNS:
                self.sort, self.ascending = None, False
            if name == "by" or (name == "calls" and not self.calls):
                self.group, self._before_drill = {}, {}
            if name == "ranks":
                self.group = self._key
            super().notify_change(change)

    @property
    def _key(self) -> dict[str, Any]:
        """`group`, without the rank of a per-rank row."""
        return {name: value for name, value in self.group.items() if name != "rank"}

    def table_state(self, key: str) -> TableState:
        """Headers name the column itself; `sort` is spelled as for `op_stats`."""
        column = self.sort
        if column:
            column = f"{column}_diff" if self._has_difference(column) else column.removesuffix("_current")
        return TableState(column, self.ascending, self.page)

    def set_table_state(self, key: str, state: TableState) -> None:
        is_current = state.sort and self._has_difference(state.sort)
        with self.batch():
            self.sort = f"{state.sort}_current" if is_current else state.sort
            self.ascending, self.page = state.ascending, state.page

    def _has_difference(self, column: str) -> bool:
        return f"{column}_diff" in self._columns

    def _sorted(self, fetch: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """If the column that the rows were sorted by has gone, they come in the default order."""
        try:
            rows = fetch()
        except ProfnbError:
            if self.sort is None or self.sort != self._working_sort:
                raise
            with self.quietly():
                self.sort, self.ascending = None, False
            rows = fetch()
        self._working_sort, self._columns = self.sort, list(rows)
        return rows

    # Drawing

    def content(self) -> Iterator[Block | None]:
        table = grouping_of(self.by).table
        labels = {"type": "Type", "name": "Name", "shape": "Shape", "comm": "Communication"}
        labels["api"] = f"{self.profile.platform.runtime} API"
        labels.setdefault(self.by, plot.words_for(self.by).capitalize())
        yield Controls(Choice("by", "Group by", labels), SEARCH, self.rank_picker(), self.step_picker())
        yield Controls(*self._toggles(table), *self.baseline_pickers())
        yield self.missing_baseline()
        Scope.of(self.profile, **self.selection)  # a bad choice is not to be taken for a bad sort
        if not self.comparison and not self.profile.has(table):
            yield not_recorded(self.profile, table, WHAT[table])
        elif self.calls:
            yield from self._calls()
        else:
            yield from self._groups()

    def _toggles(self, table: str) -> Iterator[Control]:
        yield Toggle("calls", "Single calls")
        if not self.calls:
            yield Toggle("per_rank", "Per rank")
            yield Toggle("per_step", "Per step", "Divide counts and totals by the number of steps")
            yield Toggle("more", "All statistics")
        elif table == "kernel" and self.profile.has("pmu"):
            yield Toggle("pmu", "PMU metrics")

    def _groups(self) -> Iterator[Block | None]:
        by, search, top, key = self.by, self.search, self.top, grouping_of(self.by).key
        compared = bool(self.against)
        options = {**self.selection, **self.against, "per_rank": self.per_rank, "per_step": self.per_step}
        usual = "total_ns_diff" if compared else "total_ns"
        # All groups are kept in the order in which `op_stats` breaks ties, so that no click asks for them again.
        ties: dict[str, Any] = {"sort": "rank" if self.per_rank else key[0], "ascending": True} if compared else {}
        every = self.memo("groups", (by, options), lambda: op_stats(self.profile, by, **ties, **options))
        found = self.memo("found", (by, options, search), lambda: matching(every, search, key))

        def checked() -> pd.DataFrame:
            if self.sort and compared:
                compared_column(self.sort, list(found))
            elif self.sort:
                one_of(self.sort, list(found), "sort")
            return found

        def fetch(column: str | None, ascending: bool, page: int | None, size: int | None) -> pd.DataFrame:
            if top is None:
                return ordered_page(found, column or usual, ascending, page, size)
            order: dict[str, Any] = {"sort": self.sort or "total_ns", "ascending": ascending, "top": top}
            return op_stats(self.profile, by, search=search, page=page, page_size=size, **order, **options)

        self._sorted(checked)
        if len(found):
            yield self._summary(found)
        if "inferred" in found and found["inferred"].any():
            yield Note("Types and cores were not recorded: they are inferred from names and task types.")
        columns = group_columns(key, compared=compared, more=self.more, sort=self.table_state("operators").sort)
        ranks = self.profile.pick_ranks(self.ranks)
        yield Table(
            "operators",
            fetch,
            columns,
            on_click=self.drill,
            can_click=lambda row: row.get("rank", ranks[0]) in ranks,
            sort=usual,
            page_size=self.page_size,
            empty="" if search else "Nothing ran in these ranks and steps.",
        )
        yield self.memo("charts", (by, options, search), lambda: self._charts(found), may_lag=True)

    def _summary(self, groups: pd.DataFrame) -> Heading:
        total, per = groups["total_ns"].sum(), " per step" if self.per_step else ""
        if not self.against:
            return Heading(duration(total) + per, f"in {counted(len(groups), 'group')}. Click a row for its calls.")
        before = groups["total_ns_base"].sum()
        change = f" ({percent_change(total / before - 1)})" if before else ""
        sides = f"{duration(before)} in the baseline, {duration(total)} now. Click a row for its calls."
        return Heading(duration(total - before, signed=True) + per + change, sides)

    def _charts(self, groups: pd.DataFrame) -> Row | None:
        if groups.empty:
            return None
        what, key = "Change" if self.against else "Time", grouping_of(self.by).key
        pooled = _summed(groups, key) if self.per_rank else groups
        charts = [Chart("totals", plot.totals(pooled, f"{what} by {plot.words_for(self.by)}", 10))]
        if len(key) > 1 and "core" in key and groups["core"].nunique() > 1:
            charts.append(Chart("cores", plot.totals(_summed(groups, ["core"]), f"{what} by core")))
        return Row(*charts)

    @property
    def _choice(self) -> dict[str, Any]:
        """Ranks, steps and baseline. A per-rank row's calls are its rank's, beside its partner's in the baseline."""
        choice = {**self.selection, **self.against}
        rank = self.group.get("rank") if self.calls else None
        if rank is None:
            return choice
        sides = self.comparison
        partners = [theirs for theirs, ours in sides.rank_of.items() if ours == rank] if sides else []
        if partners:
            return choice | {"ranks": int(rank), "base_ranks": partners}
        return self.selection | {"ranks": int(rank)}

    def _calls(self) -> Iterator[Block | None]:
        by, key, choice, search = self.by, self._key, self._choice, self.search
        options = {**choice, "search": search, "pmu": self.pmu, "top": self.top}
        compared = "baseline" in choice

        def fetch(_: object, ascending: bool, page: int | None, size: int | None) -> pd.DataFrame:
            order: dict[str, Any] = {"sort": self.sort or "dur_ns", "ascending": ascending, "page": page}
            inputs = by, key, options, order, size
            return self.memo(
                "calls", inputs, lambda: op_calls(self.profile, by, key, page_size=size, **order, **options)
            )

        def show(row: dict[str, Any]) -> None:
            size = MAX_PAGE_SIZE - MAX_PAGE_SIZE % self.page_size  # whole pages of the table
            around = fetch(None, self.ascending, shown.attrs["offset"] // size + 1, size)
            self.show_rows(around.dropna(subset="rank"), self._title, at=row)

        if self.group:
            yield Controls(Button("← All groups", self.back), Button("Show in timeline", self._show_group))
        yield Heading(self._title, "Click a call to see it in the timeline.")
        if self.against and not compared:
            yield Note(f"The baseline has no rank to set beside rank {choice['ranks']}.")
        shown = self._sorted(lambda: fetch(None, self.ascending, self.page, self.page_size))
        yield Table(
            "calls",
            fetch,
            call_columns(shown, self.group, self.table_state("calls").sort),
            on_click=show,
            can_click=lambda row: not is_missing(row["start_ns"]),
            sort="dur_ns_diff" if compared else "dur_ns",
            page_size=self.page_size,
            empty="" if search else "It has no calls in these ranks and steps.",
            origin_ns=self.profile.origin_ns,
            decorate=with_arrows if compared else None,
        )

        def histogram() -> Chart:
            return Chart("durations", plot.plot_op_durations(self.profile, by, key, search=search, **choice))

        if len(shown):
            yield self.memo("histogram", (by, key, choice, search), histogram, may_lag=True)

    @property
    def _title(self) -> str:
        parts = [str(value) for value in self._key.values() if value is not None]
        if "rank" in self.group:
            parts.append(f"rank {self.group['rank']}")
        return " · ".join(parts)[:200] or "All calls"

    def _show_group(self) -> None:
        scope = Scope.of(self.profile, self._choice["ranks"], self.steps)
        self.show_places(longest_calls(scope, grouping_of(self.by).table, self._key), title=self._title)


def _summed(groups: pd.DataFrame, key: Sequence[str]) -> pd.DataFrame:
    totals = [name for name in ("total_ns", "total_ns_diff") if name in groups]
    return groups.groupby(list(key), dropna=False, as_index=False)[totals].sum()
