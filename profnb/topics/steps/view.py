"""Where each step's time went."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model.units import duration
from profnb.query.arguments import one_of
from profnb.query.baseline import Baseline, Comparison
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.topics.steps import chart as plot
from profnb.topics.steps.breakdown import step_breakdown
from profnb.ui.blocks import Chart, Choice, Controls, Heading, Note, Notes, Row, Tile, Tone
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

HEADLINES = ("step_ns", "compute_ns", "exposed_comm_ns", "free_ns", "preparing_ns")
#: A change of less than this part of the step is not coloured.
NOTABLE_CHANGE = 0.01


class StepsView(ProfileView):
    """`step_breakdown` as stacked bars, a heat map of one `metric` by rank and step, and a table."""

    by = traitlets.Unicode()
    metric = traitlets.Unicode("exposed_comm_ns")

    def __init__(
        self,
        profile: Store,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        baseline: Baseline = None,
        base_ranks: Selection = None,
        base_steps: Selection = None,
        by: str | None = None,
        metric: str | None = None,
        **options: Any,
    ) -> None:
        """Each argument is a trait that can be set later.

        Args:
            ranks, steps: those to show; by default all.
            baseline, base_ranks, base_steps: what to compare with, as for `op_stats`.
            by: a bar for each `step` or `rank`; by default, whichever there are more of.
            metric: the column of `step_breakdown` or `wait_breakdown` in the heat map; by default exposed
                communication, or the step time if nothing communicates.
        """
        metric = metric or ("exposed_comm_ns" if profile.has("comm_op") else "step_ns")
        if not by:
            chosen = profile.pick_ranks(ranks)
            step_count = len(profile.pick_steps(steps, chosen) or profile.step_ids(chosen[0]))
            by = "step" if step_count > len(chosen) else "rank"
        super().__init__(
            profile,
            ranks=ranks,
            steps=steps,
            baseline=baseline,
            base_ranks=base_ranks,
            base_steps=base_steps,
            by=by,
            metric=metric,
            **options,
        )

    def content(self) -> Iterator[Block | None]:
        yield Controls(
            Choice("by", "Bars", {"step": "By step", "rank": "By rank"}),
            Choice("metric", "Heat map", plot.METRICS, "list"),
            self.rank_picker(),
            self.step_picker(),
            *self.baseline_pickers(),
        )
        yield self.missing_baseline()
        metric, choice = one_of(self.metric, plot.METRICS, "metric"), (self.selection, self.against)
        rows, sides = step_breakdown(self.profile, **self.selection), self.comparison
        base = sides and step_breakdown(*sides.base)
        if rows.empty:
            yield Notes(rows)
            yield Note(f"{plot.NO_STEPS}.", "warning")
            return
        if not self.profile.has_steps(self.ranks):
            hint = 'profnb.open(path, step="name") makes steps of a marked range or a host op.'
            yield Note(f"The capture has no steps, so it counts as one. {hint}")
        yield Row(*(_tile(name, rows, base) for name in HEADLINES))
        yield Note(sides.note()) if sides else None
        yield Notes(rows, base)
        yield self.memo("bars", (choice, self.by), lambda: Chart("bars", plot.bars(rows, self.by, base), self._narrow))
        yield from self.memo("detail", (choice, metric), lambda: list(self._detail(metric, sides)))

    def _detail(self, metric: str, sides: Comparison | None) -> Iterator[Block]:
        hint = "Click a row or a cell to see that step in the timeline."
        if sides is None:
            rows = plot.step_rows(Scope.of(self.profile, **self.selection), metric)
            names = dict.fromkeys([*HEADLINES, "overlap_ns", "remainder_ns", metric])
            columns = [Col(name, bar=name == metric) for name in names]
        else:
            names = dict.fromkeys([*HEADLINES, metric])
            rows = plot.beside_baseline(sides, metric, list(names))
            columns = [column for name in names for column in (Col(name, bar=name == metric), Col(f"{name}_diff", "Δ"))]
            hint = f"Δ is the change from the baseline's mean step. {hint}"
        if len(rows) > 1:
            yield Chart("heat", plot.heatmap(rows, metric), lambda point: self._show(rows, *point["customdata"]))
        yield Heading("Steps", hint)
        yield Table(
            "steps",
            rows,
            ["rank", "step", *columns],
            on_click=lambda row: self._show(rows, row["rank"], row["step"]),
            page_size=8,
        )

    def _narrow(self, point: dict[str, Any]) -> None:
        """A bar of steps opens into their ranks, and a bar of ranks into their steps."""
        if point["x"] != "baseline" and self.profile.has_steps(self.ranks):
            setattr(self, f"{self.by}s", str(point["x"]))
            self.by = "rank" if self.by == "step" else "step"

    def _show(self, rows: pd.DataFrame, rank: int, step: int) -> None:
        """A step, up to the end of the device work that it launched. The rank's other steps come before and after."""
        own = rows[rows["rank"] == rank]
        spans = own.assign(dur_ns=own["step_ns"] - own["remainder_ns"].clip(upper=0))
        for row in spans[spans["step"] == step].to_dict("records"):
            self.show_rows(spans, f"Steps of rank {rank}", at=row)


def _tile(name: str, rows: pd.DataFrame, base: pd.DataFrame | None) -> Tile:
    mean, step = rows[name].mean(), rows["step_ns"].mean()
    label = "Mean step" if name == "step_ns" else plot.METRICS[name]
    if base is not None and len(base):
        change = mean - base[name].mean()
        tone: Tone = "worse" if change > 0 else "better"
        detail = f"{duration(change, signed=True)} from the baseline"
        return Tile(label, duration(mean), detail, tone if abs(change) >= NOTABLE_CHANGE * step else "")
    if name == "step_ns":
        return Tile(label, duration(mean), f"{duration(rows[name].min())} to {duration(rows[name].max())}")
    return Tile(label, duration(mean), f"{100 * mean / max(step, 1):.1f} % of the step")
