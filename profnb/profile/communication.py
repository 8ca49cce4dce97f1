"""Communication and step analyses, on a profile."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from profnb.profile.binding import Lazy, Namespace
from profnb.query import against
from profnb.store import Selection, Store
from profnb.topics.communication import (
    arrivals,
    balance,
    bandwidth,
    clocks,
    groups,
    late_ops,
    links,
    pipeline,
    stragglers,
    waiting,
)
from profnb.topics.steps import ranges
from profnb.topics.steps.breakdown import step_breakdown

if TYPE_CHECKING:
    import pandas as pd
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
        from profnb.topics.steps.chart import bars

        base = None if baseline is None else step_breakdown(against.checked(baseline))
        return bars(step_breakdown(self._profile, ranks, steps), by, base)

    def step_heatmap(
        self,
        metric: str = "exposed_comm_ns",
        ranks: Selection = None,
        steps: Selection = None,
        baseline: Store | None = None,
    ) -> go.Figure:
        """A column of `step_breakdown` or `wait_breakdown` by rank and step, or its change from the baseline."""
        from profnb.topics.steps.chart import heatmap

        def rows(profile: Store, *chosen: Selection) -> pd.DataFrame:
            frame = step_breakdown(profile, *chosen)
            return waiting.with_waiting(profile, frame) if metric in ("wait_ns", "transfer_ns") else frame

        base = None if baseline is None else rows(against.checked(baseline))
        return heatmap(rows(self._profile, ranks, steps), metric, base)

    def comm(self, ranks: Selection = None, steps: Selection = None, baseline: Store | None = None) -> go.Figure:
        """Each rank's waiting and transfer, and the delay that it caused."""
        from profnb.topics.communication.chart import waiting as chart

        rows = stragglers.stragglers(self._profile, ranks, steps)
        if baseline is not None:
            base = self._scaled(stragglers.stragglers, baseline, steps)
            rows = against.beside(rows, base, ["rank"], ["wait_ns", "transfer_ns"])
        return chart(rows)

    def link_matrix(
        self,
        metric: str = "bandwidth_gbps",
        ranks: Selection = None,
        steps: Selection = None,
        baseline: Store | None = None,
    ) -> go.Figure:
        """`bandwidth_gbps`, `total_bytes` or `total_ns` from rank to rank, or its change from the baseline."""
        from profnb.topics.communication.chart import matrix

        base = None if baseline is None else self._scaled(links.link_matrix, baseline, steps)
        return matrix(links.link_matrix(self._profile, ranks, steps), metric, base)

    def collective(self, number: int | None = None, baseline: Store | None = None) -> go.Figure:
        """One of `collectives` across its ranks, on a common clock; by default the one with the most waiting."""
        from profnb.topics.communication.chart import arrivals as chart

        every = arrivals.collectives(self._profile)
        if number is None and every.empty:
            return chart(every)
        number = int(every["collective"].iloc[0]) if number is None else number
        ranks, row = arrivals.collective(self._profile, number), every[every["collective"] == number].iloc[0]
        usual = None if baseline is None else arrivals.usual_transfer_ns(against.checked(baseline), row)
        return chart(ranks, f"{row['name']} ({row['dimension']})", usual)

    def _scaled(self, analysis: Callable[[Store], pd.DataFrame], baseline: Store, steps: Selection) -> pd.DataFrame:
        ratio = against.step_ratio(self._profile, steps, baseline)
        return against.scaled(analysis(baseline), ratio)


class Views(Namespace):
    steps = Lazy("profnb.topics.steps.view:StepsView")
    comm = Lazy("profnb.topics.communication.view:CommView")
