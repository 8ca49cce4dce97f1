"""Why it is slow, on a profile."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.profile.binding import Lazy, Namespace
from profnb.query.arguments import one_of
from profnb.store import Selection, Store
from profnb.topics import findings as rules
from profnb.topics.host import attribution as origins
from profnb.topics.host import idle, launching

if TYPE_CHECKING:
    import plotly.graph_objects as go


class Analyses(Store):
    attribution = origins.attribution
    device_time = origins.device_time
    device_tree = origins.device_tree
    host_ops = launching.host_ops
    launch_queue = launching.launch_queue
    idle_gaps = idle.idle_gaps
    idle_causes = idle.idle_causes
    findings = rules.findings


class Plots(Namespace):
    def flame(
        self, by: str = "module", ranks: Selection = None, steps: Selection = None, *, comm: bool = True
    ) -> go.Figure:
        """A flame graph of `device_tree`."""
        from profnb.topics.host.chart import flame

        return flame(origins.device_tree(self._profile, by, ranks, steps, comm=comm), f"Device time by {by}")

    def launch_queue(self, ranks: Selection = None, steps: Selection = None, bins: int = 400) -> go.Figure:
        """Queue depth and launch delay over time."""
        from profnb.topics.host.chart import queue

        return queue(launching.launch_queue(self._profile, ranks, steps, bins), self._profile.origin_ns)

    def idle(self, by: str = "rank", ranks: Selection = None, steps: Selection = None) -> go.Figure:
        """Idle time by cause, for each `rank` or `step`."""
        from profnb.topics.host import chart as diagnosis

        per_rank = one_of(by, ("rank", "step"), "by") == "rank"
        return diagnosis.idle(
            idle.idle_causes(self._profile, ranks, steps, per_rank=per_rank, per_step=not per_rank), by
        )

    def findings(self, ranks: Selection = None, steps: Selection = None, top: int | None = 12) -> go.Figure:
        """The step time at stake in each finding."""
        from profnb.topics.host import chart as diagnosis

        return diagnosis.findings(rules.findings(self._profile, ranks, steps, top))


class Views(Namespace):
    attribution = Lazy("profnb.topics.host.attribution_view:AttributionView")
    idle = Lazy("profnb.topics.host.idle_view:IdleView")
    findings = Lazy("profnb.topics.findings.view:FindingsView")
    explore = Lazy("profnb.topics.overview.explore:ExploreView")
