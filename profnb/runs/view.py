"""A chart and a table across runs, and a way into each run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import traitlets

from profnb.errors import ProfnbError
from profnb.profile.views import Views
from profnb.query.arguments import one_of
from profnb.runs.chart import ops_chart, trend_chart
from profnb.runs.collection import Collection, Run
from profnb.runs.operators import operator_frames
from profnb.runs.summary import axis_of, shown_columns, summary_rows, with_levels, with_measure
from profnb.runs.warm_up import warm_selection
from profnb.store import Store
from profnb.ui.base import View
from profnb.ui.blocks import SEARCH, Button, Chart, Choice, Controls, Embed, Heading, Note, Spotlight, Text
from profnb.ui.cells import Col, percent_change
from profnb.ui.page import Block
from profnb.ui.table import Table

TABS = {"runs": "Runs", "ops": "Operators"}
GROUPS = {"type": "By type", "name": "By name", "comm": "Communication"}
WARM_UPS = (0, 1, 2, 3, 5, 10, 20, 50)
LINES_IN_A_SERIES = 3
#: A label with more values than this is not offered as a baseline; single runs always are.
MOST_BASELINE_VALUES = 12


class Rows(NamedTuple):
    frame: pd.DataFrame
    runs: list[Run]  # of each row


class RunsView(View):
    """`runs.summary`, or operator statistics, across runs. `opened` is the name of the run that shows below."""

    tab = traitlets.Unicode("runs")
    x = traitlets.Unicode(None, allow_none=True)
    color = traitlets.Unicode(None, allow_none=True)
    baseline = traitlets.Any(None)
    warm_up = traitlets.Int(0, min=0)
    by = traitlets.Unicode("type")
    search = traitlets.Unicode()
    ranks = traitlets.Any(None)
    steps = traitlets.Any(None)
    opened = traitlets.Unicode(None, allow_none=True)

    def __init__(self, runs: Collection, *, x: str | None = None, color: str | None = None, **options: Any) -> None:
        self._runs = runs
        self.profiles = [run.store for run in runs]
        self._inner: tuple[object, View] | None = None
        super().__init__(x=axis_of(runs, x, color), color=color, **({"warm_up": runs.warm_up} | options))

    @traitlets.validate("baseline")
    def _as_option(self, proposal: Any) -> Any:
        value = proposal["value"]
        return Labels(value) if isinstance(value, dict) else value

    def blocks(self) -> Iterator[Block | None]:
        is_ops = one_of(self.tab, TABS, "tab") == "ops"
        yield self._controls(is_ops)
        x = axis_of(self._runs, self.x)
        color = None if self.color is None else self._runs.label(self.color, "color")
        runs, chosen = replace(self._runs, warm_up=self.warm_up), {"ranks": self.ranks, "steps": self.steps}
        options = {"by": self.by, "search": self.search, **chosen} if is_ops else chosen
        asked = (self.warm_up, self.baseline, repr(options))
        read = partial(_operators if is_ops else _summaries, runs, self.baseline, **options)
        rows = self.soon("rows", asked, read)
        if rows is None:
            yield Note("Reading the runs…")
            return
        yield from self.memo("shown", (asked, x, color), lambda: list(self._across(rows, x, color, is_ops)))
        yield self._opened_run()

    def _controls(self, is_ops: bool) -> Controls:
        fields = {name: name for name in self._runs.fields}
        warm_ups = {count: str(count or "none") for count in sorted({*WARM_UPS, self.warm_up})}
        return Controls(
            Choice("tab", "Show", TABS),
            Choice("x", "Axis", fields, "list") if len(fields) > 1 else None,
            Choice("baseline", "Baseline", self._baselines(), "list"),
            Choice("warm_up", "Warm-up", warm_ups, "list"),
            Choice("by", "Group", GROUPS, "list") if is_ops else None,
            SEARCH if is_ops else None,
        )

    def _baselines(self) -> dict[Any, str]:
        offered: dict[Any, str] = {None: "none"}
        for name in self._runs.fields if len(self._runs.fields) > 1 else ():
            values = dict.fromkeys(run.labels[name] for run in self._runs)
            if 1 < len(values) <= MOST_BASELINE_VALUES:
                offered |= {Labels({name: value}): f"{name} = {value}" for value in values}
        offered |= {run.name: run.name for run in self._runs}
        offered.setdefault(self.baseline, str(getattr(self.baseline, "name", self.baseline)))
        return offered

    def _across(self, rows: Rows, x: str, color: str | None, is_ops: bool) -> Iterator[Block]:
        frame = rows.frame
        if is_ops:
            measure, figure = "median_ns", ops_chart(frame, x, color, "median_ns", LINES_IN_A_SERIES)
            shown = [Col("operator"), Col("count", "Calls"), Col("total_ns"), Col(measure, "Median call", bar=True)]
        else:
            frame, measure = with_levels(frame, x), frame.attrs["measure"]
            figure, shown = trend_chart(frame, x, color), shown_columns(frame)
        if "change" in frame:
            place = [column.name for column in shown].index(measure) + 1
            shown.insert(place, Col("change", "Against baseline", format=percent_change))

        def open_point(point: dict[str, Any]) -> None:
            if point.get("customdata") is not None:
                self.opened = rows.runs[int(point["customdata"])].name

        def open_row(row: dict[str, Any]) -> None:
            self.opened = self._runs.find({name: row[name] for name in self._runs.fields}).name

        yield Chart("across", figure, open_point)
        action = "open it" if self.baseline is None else "compare it with its baseline"
        yield Heading(TABS[self.tab], f"Click a row or a point to {action}.")
        labels = [Col(name, name, format=str) for name in self._runs.fields]
        yield Table(self.tab, frame, [*labels, *shown], open_row, page_size=10)

    def _opened_run(self) -> Block | None:
        pair = None
        if self.opened is not None:
            run, base = self._runs.find(self.opened), None
            with suppress(ProfnbError):  # the table says that this run has none
                base = None if self.baseline is None else self._runs.baselines(self.baseline)(run)
            pair = run.store, None if base is run.store else base
        if self._inner and self._inner[0] != (pair, self.warm_up):
            self._inner[1].close()
            self._inner = None
        if pair is None:
            return None
        store, base = pair
        self._inner = self._inner or ((pair, self.warm_up), self._explored(store, base))
        title = f"{self.opened} against {base.name}" if base else str(self.opened)
        close = Button("Close", lambda: setattr(self, "opened", None))
        return Spotlight(title, Controls(Text(title), close), Embed(self._inner[1]))

    def _explored(self, store: Store, base: Store | None) -> View:
        """All views of a run, on the steps that its row counts."""
        options = warm_selection(store, base, self.warm_up, self.ranks, self.steps)
        return Views(store).explore(tab="compare" if base else "overview", **options)

    def close(self) -> None:
        if inner := getattr(self, "_inner", None):
            inner[1].close()
        super().close()


class Labels(dict[str, Any]):
    """A dict of labels that can be an option of a `Choice`."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(repr(self))


def _summaries(runs: Collection, baseline: Any, **chosen: Any) -> Rows:
    frames, failed = summary_rows(runs, baseline=baseline, **chosen)
    return Rows(with_measure(runs.stacked(frames, failed)), list(frames))


def _operators(runs: Collection, baseline: Any, **options: Any) -> Rows:
    frames, failed = operator_frames(runs, **options)
    if baseline is not None:
        baseline_of = runs.baselines(baseline)
        medians = {run.store: rows.groupby("operator")["median_ns"].first() for run, rows in frames.items()}
        for run, rows in frames.items():
            rows["change"] = float("nan")
            with suppress(ProfnbError, KeyError):  # this run has no baseline among the runs
                rows["change"] = rows["median_ns"] / rows["operator"].map(medians[baseline_of(run)]) - 1
    return Rows(runs.stacked(frames, failed), [run for run, rows in frames.items() for _ in range(len(rows))])
