"""Communication and step analyses, on a profile."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.analysis import clocks, groups, late_ops, stragglers, waiting
from profnb.analysis.steps import step_breakdown
from profnb.profile.binding import Namespace
from profnb.store import Selection, Store

if TYPE_CHECKING:
    import plotly.graph_objects as go


class Analyses(Store):
    step_breakdown = step_breakdown
    wait_breakdown = waiting.wait_breakdown
    stragglers = stragglers.stragglers
    late_ops = late_ops.late_ops
    clock_offsets = clocks.clock_offsets
    comm_groups = groups.comm_groups
    missing_ranks = groups.missing_ranks
    exposed_comm = groups.exposed_comm


class Plots(Namespace):
    def steps(
        self, by: str | None = None, ranks: Selection = None, steps: Selection = None, baseline: Store | None = None
    ) -> go.Figure:
        """Stacked bars of `step_breakdown`, `by="rank"` or `"step"`. The parts add up to the step."""
        from profnb.plot.steps import bars

        return bars(step_breakdown(self._profile, ranks, steps), by, baseline and step_breakdown(baseline))


class Views(Namespace):
    pass
