"""Idle time by cause, and the longest gaps."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import traitlets

from profnb.model.diagnosis import CAUSES
from profnb.model.units import duration
from profnb.store import Store
from profnb.topics.host import chart as plot
from profnb.topics.host.idle import idle_causes, idle_gaps
from profnb.topics.steps.breakdown import step_breakdown
from profnb.ui.blocks import Chart, Choice, Controls, Heading, Note, Row
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

LISTED_GAPS = 1000
NOTABLE_SHARE = 0.05


class IdleView(ProfileView):
    """`idle_causes`, and the longest of `idle_gaps`, which are its `frame`."""

    cause = traitlets.Unicode(help="List only gaps in which this cause has a part")
    by = traitlets.Enum(["rank", "step"], "rank")

    def __init__(self, profile: Store, **traits: Any) -> None:
        super().__init__(profile, **{"by": "rank" if len(profile.registry) > 1 else "step", **traits})

    def _shown_tables(self, blocks: Any = None) -> Iterator[Any]:
        yield from sorted(super()._shown_tables(blocks), key=lambda shown: shown[1].key != "gaps")

    def content(self) -> Iterator[Block | None]:
        yield Controls(
            Choice("by", "By", {"rank": "By rank", "step": "By step"}),
            Choice("cause", "Cause", {"": "any", **{cause: cause for cause in CAUSES}}, "list"),
            self.rank_picker(),
            self.step_picker(),
            self.compare_toggle(),
        )
        causes = self.memo("causes", self.selection, lambda: _per_step(self.profile, **self.selection))
        if causes.empty:
            yield Note("No idle time: the device never waits, or this capture has no kernels.")
            return
        yield Heading(duration(causes["per_step_ns"].sum()), "idle per step and rank. Click a cause for its gaps.")
        columns: list[Col | str] = ["cause", Col("per_step_ns", bar=True), "share", "gaps", Col("max_ns", "Longest")]
        if self.base:
            before = self.memo("before", self.base, partial(_per_step, self.base))[["cause", "per_step_ns"]]
            causes = causes.merge(before, "outer", "cause", suffixes=("", "_base")).fillna(0)
            causes = causes.assign(per_step_ns_diff=causes["per_step_ns"] - causes["per_step_ns_base"])
            causes = causes.sort_values("per_step_ns", ascending=False)
            columns[2:] = [Col("per_step_ns_base", "Baseline"), Col("per_step_ns_diff", "Change")]
        chart = self.memo("chart", (self.by, self.selection), self._chart)
        yield Row(Table("causes", causes, columns, self._choose, "per_step_ns", footer=False), chart)

        if not self.steps and self.profile.has("step"):
            yield self.memo("outside", self.ranks, self._outside)

        part = CAUSES.get(self.cause)
        yield Heading(
            f"Longest gaps{f': {self.cause}' * bool(part)}",
            f"Up to {LISTED_GAPS:,}. Click one to see it in the timeline.",
        )
        yield Table(
            "gaps",
            self.memo("gaps", (self.cause, self.selection), self._gaps),
            ["rank", "step", "start_ns", Col("dur_ns", bar=True), "position", Col("made_of", wrap=True)],
            on_click=self.show_span,
            sort=None if part else "dur_ns",
            page_size=10,
            origin_ns=self.profile.origin_ns,
            empty="No gap has this cause.",
        )

    def _outside(self) -> Note | None:
        """Said where the chart would otherwise seem to contradict the table."""
        spans = None, self.profile.step_ids(self.ranks)
        whole, within = (idle_causes(self.profile, self.ranks or None, steps)["total_ns"].sum() for steps in spans)
        share = 1 - within / max(whole, 1)
        text = f"{share * 100:.0f} % of all idle time lies between or around the steps. The causes per step omit it."
        return Note(text) if share >= NOTABLE_SHARE else None

    def _gaps(self) -> pd.DataFrame:
        gaps = idle_gaps(self.profile, self.ranks, self.steps, LISTED_GAPS, cause=self.cause or None, parts=True)
        parts = (
            sorted(zip(row, CAUSES, strict=True))[:-4:-1] for row in gaps[list(CAUSES.values())].to_numpy().tolist()
        )
        return gaps.assign(made_of=[", ".join(f"{cause} {duration(ns)}" for ns, cause in row if ns) for row in parts])

    def _chart(self) -> Chart:
        causes = idle_causes(self.profile, per_rank=self.by == "rank", by_step=self.by == "step", **self.selection)
        return Chart("idle", plot.idle(causes, self.by))

    def _choose(self, row: dict[str, Any]) -> None:
        self.cause = "" if row["cause"] == self.cause else row["cause"]


def _per_step(profile: Store, ranks: str | None = None, steps: str | None = None) -> pd.DataFrame:
    causes = idle_causes(profile, ranks, steps or profile.step_ids(ranks))
    return causes.assign(per_step_ns=causes["total_ns"] / max(1, len(step_breakdown(profile, ranks, steps))))
