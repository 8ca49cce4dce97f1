"""What changed between two runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.errors import ProfnbError
from profnb.model.diagnosis import PATH_SEPARATOR
from profnb.model.units import counted, duration
from profnb.query.arguments import one_of
from profnb.query.baseline import Baseline, Comparison
from profnb.query.paging import matching
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.topics.compare import chart as plot
from profnb.topics.compare.compare import compare
from profnb.topics.compare.step_costs import longest_work
from profnb.topics.steps.breakdown import step_breakdown
from profnb.ui.blocks import SEARCH, Button, Chart, Choice, Controls, Heading, Note, Notes, Row, Tile, Toggle, Tone
from profnb.ui.cells import STATUS, Col, percent_change
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView, picker
from profnb.ui.table import Table

#: What a click opens, level by level.
DRILLS = {
    "type": ["type", "shape", "source"],
    "op": ["op", "source", "type"],
    "module": ["module", "op", "type"],
    "source": ["source", "op", "type"],
    "block": ["block", "layer", "type"],
    "layer": ["layer", "block", "type"],
}
LABELS = {
    "type": "Operator type",
    "op": "Framework op",
    "module": "Module",
    "source": "Source line",
    "block": "Block",
    "layer": "Layer",
}
LEAST_CHART_HEIGHT = 260
TONES: dict[str, Tone] = {"regression": "worse", "stall": "worse", "improvement": "better"}


def _signed(ns: float) -> str:
    return duration(ns, signed=True)


CHANGES = [
    STATUS,
    Col("time_ns_base", "Baseline"),
    Col("time_ns", "This run"),
    Col("time_ns_diff", bar=True),
    Col("change", format=percent_change),
]
INTERVAL = [Col("low_ns", "At least", format=_signed), Col("high_ns", "At most", format=_signed), Col("verdict")]
CALLS = [Col("count_base", "Base calls"), Col("count", "Calls")]


class CompareView(ProfileView):
    """`compare` as a waterfall and a table. A click on a row opens it; `focus` is the names that lead there."""

    by = traitlets.Unicode("type")
    focus: Any = traitlets.List(traitlets.Unicode())
    search = traitlets.Unicode()
    hide_noise = traitlets.Bool(False)
    confidence = traitlets.Float(0.95)
    tolerance = traitlets.Float(0.01)

    def __init__(
        self,
        profile: Store,
        baseline: Baseline = None,
        *,
        by: str | None = None,
        ranks: Selection = None,
        steps: Selection = None,
        base_ranks: Selection = None,
        base_steps: Selection = None,
        confidence: float = 0.95,
        tolerance: float = 0.01,
        hide_noise: bool = False,
        **options: Any,
    ) -> None:
        """Args:
        by: `type`, `op`, `module`, `source`, `block` or `layer`; by default what `compare` chooses.
        baseline, ranks, steps, base_ranks, base_steps, confidence, tolerance: as for `compare`.
        hide_noise: list only the changes that count.
        """
        options |= {"ranks": ranks, "steps": steps, "base_ranks": base_ranks, "base_steps": base_steps}
        options |= {"confidence": confidence, "tolerance": tolerance, "hide_noise": hide_noise}
        super().__init__(profile, baseline=baseline, by=by or "type", **options)
        if by is None and baseline is not None:
            self.by = compare(profile, **self._options).attrs["by"][0]

    @property
    def _options(self) -> dict[str, Any]:
        against = {
            "baseline": self.baseline,
            "base_ranks": self.base_ranks or None,
            "base_steps": self.base_steps or None,
        }
        return {**self.selection, **against, "confidence": self.confidence, "tolerance": self.tolerance}

    def notify_change(self, change: Any) -> None:
        if change["name"] not in ("by", "focus") or not self.shown:
            super().notify_change(change)
            return
        with self.batch():
            self._tables.clear()
            self.search = ""
            if change["name"] == "by":
                self.focus = []
            super().notify_change(change)

    def content(self) -> Iterator[Block | None]:
        other = self.baseline or self.profile
        has_base = bool(self.baseline or self.base_ranks or self.base_steps)
        base_pickers = [
            picker("base_ranks", "Baseline ranks", other.pick_ranks(None), "same") if len(other.registry) > 1 else None,
            picker("base_steps", "Baseline steps", other.step_ids(), "same") if other.has_steps() else None,
        ]
        if not self.shares_selection:
            yield Controls(self.rank_picker(), self.step_picker(), *base_pickers)
        if not has_base:
            yield Note("Enter baseline ranks or steps, or compare with another run: run.view.compare(other).")
            return
        options = self._options
        levels = DRILLS[one_of(self.by, DRILLS, "by")][: max(1, len(self.focus))]
        self._tree = tree = self.memo("tree", (levels, options), lambda: compare(self.profile, by=levels, **options))
        node = next(iter(tree.index[tree["path"] == PATH_SEPARATOR.join(self.focus)]), 0) if self.focus else 0

        yield Heading(tree.attrs["summary"])
        yield Row(*(_tile(row) for row in tree[tree["depth"] == 1].itertuples()), *stall_tiles(tree))
        yield Notes(tree)
        yield Controls(
            Choice("by", "Split by", LABELS),
            Button("← Back", self.back) if node else None,
            Button("Show in timeline", lambda: self._show(self.focus)) if len(self.focus) > 1 and node else None,
            SEARCH,
            Toggle("hide_noise", "Hide noise") if tree.attrs["verdict"] != "unknown" else None,
        )
        yield self.memo("charts", (levels, options, node), lambda: self._charts(tree, node, options))
        yield from self._table(tree, node)

    def _charts(self, tree: pd.DataFrame, node: int, options: dict[str, Any]) -> Row:
        waterfall = Chart("waterfall", plot.waterfall(tree, node, 10 if node else 5), self._open_bar)
        choice = {name: options[name] for name in ("ranks", "steps", "baseline", "base_ranks", "base_steps")}
        comparison = Comparison.of(self.profile, **choice)
        is_timed = comparison is not None and all(side.store.has_times for side in comparison.sides)
        if comparison is None or not is_timed or node or tree.attrs["verdict"] == "unknown":
            return Row(waterfall)
        now, base = comparison.both(step_breakdown)
        steps = plot.step_times(now, base, max(waterfall.figure.layout.height, LEAST_CHART_HEIGHT))
        return Row(waterfall, Chart("steps", steps))

    def _table(self, tree: pd.DataFrame, node: int) -> Iterator[Block]:
        rows = tree[tree["parent"] == node] if node else tree[tree["depth"] == 2]
        rows = matching(
            rows.sort_values("time_ns_diff", key=abs, ascending=False, kind="stable"), self.search, ["name"]
        )
        if self.hide_noise:
            rows = rows[~rows["verdict"].isin(["noise", "negligible"])]
        sides = f"over {counted(tree.attrs['steps'], 'step')} here and {tree.attrs['base_steps']:,} in the baseline"
        yield Heading(
            tree["path"][node] if node else "Largest changes", f"Per step and rank, {sides}. Click a row to open it."
        )
        name = Col("name", LABELS.get(DRILLS[self.by][max(0, len(self.focus) - 1)], "Input shapes") if node else "Name")
        interval = [] if tree.attrs["verdict"] == "unknown" else INTERVAL
        columns = [*([] if node else [Col("part")]), name, *CHANGES, *interval, *CALLS]
        rows.attrs = {}  # the notes stand above
        yield Table("changes", rows, columns, on_click=self.drill, page_size=12, empty="No change matches.")

    def drill(self, row: Any) -> None:
        """Open a row of `frame`; one that has no level below it is shown in the timeline."""
        depth, levels = int(row["depth"]), DRILLS[self.by]
        if depth == 1:
            self.focus = [row["name"]]
        elif row["level"] in levels[:-1]:
            self.focus = [row["part"], *self.focus[1 : depth - 1], row["name"]]
        elif row["level"] in levels:
            self._show([row["part"], *self.focus[1 : depth - 1], row["name"]])

    def back(self) -> None:
        """Go up one level."""
        self.focus = self.focus[:-1] if len(self.focus) > 2 else []

    def _open_bar(self, point: dict[str, Any]) -> None:
        if (node := point.get("customdata")) in self._tree.index[1:]:
            self.drill(self._tree.iloc[node])

    def _show(self, path: list[str]) -> None:
        """Open the timeline on the longest of the calls behind a row."""
        part, *names = path
        calls = longest_work(
            Scope.of(self.profile, **self.selection), part, dict(zip(DRILLS[self.by], names, strict=False))
        )
        if calls.empty:
            raise ProfnbError(f"{names[-1]} does not occur in this run, so its timeline cannot show it.")
        self.show_rows(calls, PATH_SEPARATOR.join(names))


def stall_tiles(tree: pd.DataFrame) -> Iterator[Tile]:
    """Where either side stalled: the change in the typical step, and this run's stalls."""
    attrs = tree.attrs
    if attrs["stalls"] or attrs["base_stalls"]:
        now, base = attrs["typical_ns"], attrs["typical_ns_base"]
        tone = TONES.get(attrs["typical_verdict"], "")
        yield Tile("Change in the typical step", _signed(now - base), f"{duration(base)} → {duration(now)}", tone)
    if attrs["stalls"]:
        lost = sum(stall["extra_ns"] for stall in attrs["stalls"])
        yield Tile("Stalls", duration(lost), f"lost in {counted(len(attrs['stalls']), 'step')}", "worse")


def _tile(row: Any) -> Tile:
    detail = f"{duration(row.time_ns_base)} → {duration(row.time_ns)}"
    if row.verdict != "unknown":
        detail += f", {row.verdict}"
    return Tile(row.name.capitalize(), _signed(row.time_ns_diff), detail, TONES.get(row.verdict, ""))
