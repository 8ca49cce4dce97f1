"""Idle time by cause, and the longest gaps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model.diagnosis import CAUSES
from profnb.model.units import duration
from profnb.query.baseline import Baseline
from profnb.query.paging import ordered
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.topics.host import chart as plot
from profnb.topics.host.idle import idle_causes, idle_gaps
from profnb.ui.blocks import Chart, Choice, Controls, Heading, Note, Notes, Row, Spotlight
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

LISTED_GAPS = 1000
NOTABLE_SHARE = 0.05


class IdleView(ProfileView):
    """`idle_causes`, and the longest of `idle_gaps`, which are its `frame`."""

    main_table = "gaps"

    cause = traitlets.Unicode()
    by = traitlets.Enum(["rank", "step"], "rank")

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
        cause: str | None = None,
        **options: Any,
    ) -> None:
        """Each argument is a trait that can be set later.

        Args:
            ranks, steps: those to show; by default all.
            baseline, base_ranks, base_steps: what to compare with, as for `op_stats`.
            by: a bar for each `rank` or `step`; by default ranks, if there are several.
            cause: list only the gaps in which this cause has a part.
        """
        by = by or ("rank" if len(profile.registry) > 1 else "step")
        super().__init__(
            profile,
            ranks=ranks,
            steps=steps,
            baseline=baseline,
            base_ranks=base_ranks,
            base_steps=base_steps,
            by=by,
            cause=cause or "",
            **options,
        )

    def content(self) -> Iterator[Block | None]:
        yield Controls(
            Choice("by", "By", {"rank": "By rank", "step": "By step"}),
            self.rank_picker(),
            self.step_picker(),
            *self.baseline_pickers(),
        )
        yield self.missing_baseline()
        causes = self.memo("causes", (self.selection, self.against), self._causes)
        if causes.empty:
            yield Notes(causes)
            yield Note("No idle time: the device never waits, or this capture has no kernels.")
            return
        detail = "idle in a mean step of a rank"
        columns: list[Col | str] = ["cause", Col("total_ns", "Per step", bar=True)]
        if self.against:
            detail += f", {duration(causes['total_ns_diff'].sum(), signed=True)} from the baseline"
            columns += [Col("total_ns_base", "Baseline"), Col("total_ns_diff", "Change")]
        else:
            columns += ["share", Col("gaps", "Gaps per step", format="{:,.1f}".format), Col("max_ns", "Longest")]
        yield Heading(duration(causes["total_ns"].sum()), f"{detail}. Click a cause for its gaps.")
        yield Notes(causes)
        chart = self.memo("chart", (self.by, self.selection), self._chart)
        yield Row(Table("causes", causes, columns, self._choose, "total_ns", footer=False), chart)
        if not self.steps:
            yield self.memo("outside", self.ranks, self._outside)

        gaps = self.memo("gaps", (self.cause, self.selection), self._gaps)
        yield Spotlight(
            self.cause,
            Heading("Longest gaps", f"Up to {LISTED_GAPS:,}. Click one to see it in the timeline."),
            Controls(Choice("cause", "Cause", {"": "any", **{cause: cause for cause in CAUSES}}, "list")),
            Table(
                "gaps",
                gaps,
                ["rank", "step", "start_ns", Col("dur_ns", bar=True), "position", Col("made_of", wrap=True)],
                on_click=lambda row: self.show_rows(gaps, "Longest gaps", at=row),
                sort=None if self.cause else "dur_ns",
                page_size=10,
                origin_ns=self.profile.origin_ns,
                empty="No gap has this cause.",
            ),
        )

    def _causes(self) -> pd.DataFrame:
        """`idle_causes` in a mean step of one rank."""
        if (sides := self.comparison) is None:
            causes = _per_rank(Scope.of(self.profile, **self.selection), per_step=True)
        else:
            now, base = (_per_rank(side, per_step=True) for side in sides.sides)
            causes = sides.pair(now, base, ["cause"], ["total_ns"])
        return ordered(causes, "total_ns", False)

    def _outside(self) -> Note | None:
        """Said where the gaps would otherwise seem to contradict the causes."""
        everything = Scope.of(self.profile, self.ranks)
        whole, within = (idle_causes(*scope)["total_ns"].sum() for scope in (everything, everything.within_steps()))
        share = 1 - within / max(whole, 1)
        text = f"{share * 100:.0f} % of all idle time lies between or around the steps. The causes per step omit it."
        return Note(text) if share >= NOTABLE_SHARE else None

    def _gaps(self) -> pd.DataFrame:
        gaps = idle_gaps(self.profile, top=LISTED_GAPS, cause=self.cause or None, parts=True, **self.selection)
        return gaps.assign(made_of=[_made_of(parts) for parts in gaps[list(CAUSES.values())].to_numpy().tolist()])

    def _chart(self) -> Chart:
        scope = Scope.of(self.profile, **self.selection).within_steps()
        if self.by == "rank":
            causes = idle_causes(*scope, per_rank=True, per_step=True)
        else:
            causes = _per_rank(scope, by_step=True)
        return Chart("idle", plot.idle(causes, self.by, "Idle per step"))

    def _choose(self, row: dict[str, Any]) -> None:
        self.cause = "" if row["cause"] == self.cause else row["cause"]


def _per_rank(scope: Scope, **options: Any) -> pd.DataFrame:
    """`idle_causes` as the mean of the ranks that recorded kernels."""
    causes = idle_causes(*scope, **options)
    ranks = set(scope.ranks).intersection(scope.store.ranks_with("kernel")) or scope.ranks
    return causes.assign(**{name: causes[name] / len(ranks) for name in ("total_ns", "gaps")})


def _made_of(parts: list[int]) -> str:
    """A gap's three largest causes."""
    largest = sorted(zip(parts, CAUSES, strict=True), reverse=True)[:3]
    return ", ".join(f"{cause} {duration(ns)}" for ns, cause in largest if ns)
