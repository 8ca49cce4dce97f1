"""Communication and step analyses, on a profile."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.analysis import (
    arrivals,
    balance,
    bandwidth,
    clocks,
    groups,
    late_ops,
    links,
    pipeline,
    ranges,
    stragglers,
    waiting,
)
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
    collectives = arrivals.collectives
    collective = arrivals.collective
    comm_bandwidth = bandwidth.comm_bandwidth
    link_matrix = links.link_matrix
    packet_sizes = links.packet_sizes
    slow_links = links.slow_links
    awaited_ranks = links.awaited_ranks
    p2p_pairs = pipeline.p2p_pairs
    pipeline_bubbles = pipeline.pipeline_bubbles
    expert_load = balance.expert_load
    throttling = balance.throttling
    mstx_stats = ranges.mstx_stats


class Plots(Namespace):
    def steps(
        self, by: str | None = None, ranks: Selection = None, steps: Selection = None, baseline: Store | None = None
    ) -> go.Figure:
        """Stacked bars of `step_breakdown`, `by="rank"` or `"step"`. The parts add up to the step."""
        from profnb.plot.steps import bars

        return bars(step_breakdown(self._profile, ranks, steps), by, baseline and step_breakdown(baseline))


class Views(Namespace):
    pass
