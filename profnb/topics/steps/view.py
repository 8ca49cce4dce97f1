"""Where each step's time went."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model.units import duration
from profnb.query.arguments import one_of
from profnb.query.baseline import Comparison
from profnb.store import Store
from profnb.topics.communication.waiting import with_waiting
from profnb.topics.steps import chart as plot
from profnb.topics.steps.breakdown import step_breakdown
from profnb.ui.blocks import Chart, Choice, Controls, Heading, Note, Row, Tile
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

HEADLINES = ("step_ns", "compute_ns", "exposed_comm_ns", "free_ns", "preparing_ns")
LABELS = {**plot.METRICS, "exposed_comm_ns": "Exposed comm", "comm_ns": "Comm", "remainder_ns": "Remainder"}
LABELS |= {"wait_ns": "Waiting", "transfer_ns": "Transfer"}


class StepsView(ProfileView):
    """`step_breakdown` as stacked bars, a heat map of one `metric` by rank and step, and a table."""

    by = traitlets.Unicode(help="`step` or `rank`; by default, whichever there are more of")
    metric = traitlets.Unicode("exposed_comm_ns")

    def __init__(self, profile: Store, **traits: Any) -> None:
        self._whole: pd.DataFrame | None = None
        if not traits.get("by"):
            first = profile.pick_ranks(traits.get("ranks"))
            steps = len(step_breakdown(profile, first[0], traits.get("steps")))
            traits["by"] = "step" if steps > len(first) else "rank"
        super().__init__(profile, **traits)

    def content(self) -> Iterator[Block | None]:
        yield Controls(
            Choice("by", "Bars", {"step": "By step", "rank": "By rank"}),
            Choice("metric", "Heat map", plot.METRICS, "list"),
            self.rank_picker(),
            self.step_picker(),
            self.compare_toggle(),
        )
        metric, scope = one_of(self.metric, plot.METRICS, "metric"), (self.ranks, self.steps, self.base)
        rows = self.memo("rows", scope, self._rows)
        base = self._sides and self._sides.scaled(step_breakdown(*self._sides.base), ())
        if rows.empty:
            yield Note(f"{plot.NO_STEPS}.", "warning")
            return
        if not self.profile.has("step"):
            hint = 'profnb.open(path, step="name") makes steps of an MSTX range or a host op.'
            yield Note(f"The capture has no steps, so it counts as one. {hint}")
        yield Row(*(_tile(name, rows, base) for name in HEADLINES))
        yield self.memo("bars", (scope, self.by), lambda: Chart("bars", plot.bars(rows, self.by, base), self._narrow))
        yield from self.memo("detail", (scope, metric), lambda: list(self._detail(rows, base, metric)))

    @property
    def _sides(self) -> Comparison | None:
        return Comparison.of(self.profile, **self.selection, baseline=self.base)

    def _rows(self) -> pd.DataFrame:
        """Once all ranks have been read, choosing some needs no query."""
        if self._whole is None and not self.ranks:
            self._whole = step_breakdown(self.profile)
        rows = step_breakdown(self.profile, self.ranks) if self._whole is None else self._whole
        steps = self.profile.pick_steps(self.steps)
        chosen = rows["rank"].isin(self.profile.pick_ranks(self.ranks)) & (steps is None or rows["step"].isin(steps))
        return rows[chosen].reset_index(drop=True)

    def _detail(self, rows: pd.DataFrame, base: pd.DataFrame | None, metric: str) -> Iterator[Block]:
        if metric not in rows:
            rows = with_waiting(self.profile, rows)
            base = with_waiting(self.base, base) if self.base and base is not None else None
        if len(rows) > 1:
            yield Chart("heat", plot.heatmap(rows, metric, base), lambda point: self._show(rows, *point["customdata"]))
        names = list(dict.fromkeys([*HEADLINES, *(("overlap_ns", "remainder_ns") if base is None else ()), metric]))
        columns = [Col(name, LABELS[name], bar=name == metric) for name in names]
        if self._sides and base is not None:
            rows = Comparison(self._sides.now, self._sides.now).pair(rows, base, ["rank"], names, removed=False)
            changes = [Col(f"{name}_diff", "Δ") for name in names]
            columns = [column for pair in zip(columns, changes, strict=True) for column in pair]
        compared = "Δ is from the rank's mean step in the baseline. " * (base is not None)
        yield Heading("Steps", f"{compared}Click a row or a cell to see that step in the timeline.")
        yield Table(
            "steps",
            rows,
            ["rank", "step", *columns],
            lambda row: self._show(rows, row["rank"], row["step"]),
            page_size=8,
        )

    def _narrow(self, point: dict[str, Any]) -> None:
        """A bar of steps opens into their ranks, and a bar of ranks into their steps."""
        if point["x"] != "baseline" and not self.shares_selection and self.profile.has("step"):
            setattr(self, f"{self.by}s", str(point["x"]))
            self.by = "rank" if self.by == "step" else "step"

    def _show(self, rows: pd.DataFrame, rank: int, step: int) -> None:
        for row in rows[(rows["rank"] == rank) & (rows["step"] == step)].itertuples():
            self.show_in_timeline(int(rank), row.start_ns, row.start_ns + row.step_ns - min(row.remainder_ns, 0))


def _tile(name: str, rows: pd.DataFrame, base: pd.DataFrame | None) -> Tile:
    mean, label = rows[name].mean(), "Mean step" if name == "step_ns" else plot.METRICS[name]
    if base is not None and len(base):
        change = mean - base[name].mean()
        matters = abs(change) >= 0.01 * rows["step_ns"].mean()
        tone: Any = "" if not matters else "worse" if change > 0 else "better"
        return Tile(label, duration(mean), f"{duration(change, signed=True)} from the baseline", tone)
    if name == "step_ns":
        return Tile(label, duration(mean), f"{duration(rows[name].min())} to {duration(rows[name].max())}")
    return Tile(label, duration(mean), f"{100 * mean / max(rows['step_ns'].mean(), 1):.1f} % of the step")
