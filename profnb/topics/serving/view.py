"""An LLM server's latency and throughput, and what the host does between its steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd

from profnb.model.units import counted, duration
from profnb.store import Selection, Store
from profnb.topics.serving import chart
from profnb.topics.serving.analyses import NO_HOST, between_steps, serving, serving_steps
from profnb.ui.blocks import Chart, Controls, Heading, Note, Row, Tile
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

COLUMNS: list[Col | str] = [
    "kind",
    "batch",
    Col("count", "Steps"),
    Col("tokens", "Tokens", format="{:,.0f}".format),
    Col("p50_ns", "p50", bar=True),
    Col("p90_ns", "p90"),
    Col("p99_ns", "p99"),
    Col("std_ns", "Std dev"),
    Col("idle_ns", "Idle within"),
    Col("gap_ns", "Gap after"),
    Col("tokens_per_s", "Tokens/s", format="{:,.0f}".format),
]
HOST_COLUMNS: list[Col | str] = ["name", "count", Col("mean_ns", "For each gap"), Col("share", "Of the gaps", bar=True)]


class ServingView(ProfileView):
    """`serving` as a table and a chart, each step's latency, and `between_steps`."""

    main_table = "groups"

    def __init__(self, profile: Store, *, ranks: Selection = None, steps: Selection = None, **options: Any) -> None:
        """Args:
        ranks, steps: those to show; by default all.
        """
        super().__init__(profile, ranks=ranks, steps=steps, **options)

    def content(self) -> Iterator[Block | None]:
        yield Controls(self.rank_picker(), self.step_picker())
        groups, steps = (analysis(self.profile, **self.selection) for analysis in (serving, serving_steps))
        if steps.empty:
            yield Note("The chosen steps have no device work.", "warning")
            return
        scope = self.ranks, self.steps
        yield Row(*_tiles(steps))
        if len(steps) > 1:
            yield self.memo("charts", scope, lambda: self._charts(groups, steps))
        yield Heading("By kind and batch", "Click a row, or a step in the chart, to see it in the timeline.")
        yield Table("groups", groups, COLUMNS, lambda row: self._show_slowest(steps, row), page_size=8)
        if steps["gap_ns"].sum() > 0:
            yield Heading("What the host did between steps")
            yield self._host(scope)

    def _charts(self, groups: pd.DataFrame, steps: pd.DataFrame) -> Row:
        def show(point: dict[str, Any]) -> None:
            self.show_rows(steps, "Steps", at=steps.loc[point["customdata"]].to_dict())

        by_step = Chart("steps", chart.by_step(steps), show)
        return Row(by_step, Chart("batches", chart.by_batch(groups)) if groups["batch"].notna().any() else None)

    def _host(self, scope: tuple[str, str]) -> Block:
        selection = self.selection
        calls = self.soon("host", scope, lambda: between_steps(self.profile, **selection))
        if calls is None:
            return Note("Reading the host's calls…")
        if calls.empty and NO_HOST in calls.attrs["notes"]:
            return Note(NO_HOST)
        return Table("host", calls, HOST_COLUMNS, page_size=6, empty="No recorded call lies mostly within a gap.")

    def _show_slowest(self, steps: pd.DataFrame, group: dict[str, Any]) -> None:
        for key in ("kind", "batch"):
            steps = steps[steps[key].isna() if pd.isna(group[key]) else steps[key] == group[key]]
        self.show_rows(steps.sort_values("dur_ns", ascending=False), "These steps, slowest first")


def _tiles(steps: pd.DataFrame) -> Iterator[Tile]:
    for kind, own in steps.groupby(steps["kind"].fillna("step")):
        detail = f"p99 {duration(own['dur_ns'].quantile(0.99))}, {counted(own['step'].nunique(), 'step')}"
        yield Tile(f"Median {kind}", duration(own["dur_ns"].median()), detail)
    gaps = steps["gap_ns"].dropna()
    all_ns = steps["dur_ns"].sum() + gaps.sum()
    if len(gaps) and all_ns:
        yield Tile("Median gap", duration(gaps.median()), f"gaps are {100 * gaps.sum() / all_ns:.1f} % of the time")
    if steps["tokens"].notna().all() and all_ns:
        yield Tile("Tokens a second", f"{1e9 * steps['tokens'].sum() / all_ns:,.0f}", "with prompts, of one replica")
