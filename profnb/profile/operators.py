"""Operator statistics on a profile."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from profnb.profile.binding import Lazy, Namespace
from profnb.query import against
from profnb.query.arguments import top_count
from profnb.store import Selection, Store
from profnb.topics.operators import calls
from profnb.topics.operators import statistics as operators

if TYPE_CHECKING:
    import plotly.graph_objects as go


class Analyses(Store):
    op_stats = operators.op_stats
    op_calls = calls.op_calls
    op_durations = operators.op_durations
    api_stats = operators.api_stats


class Plots(Namespace):
    def ops(self, by: str = "type", *, top: int | None = 15, **options: Any) -> go.Figure:
        """The costliest groups of `op_stats` or, with a baseline, those that changed most."""
        from profnb.topics.operators.chart import totals

        stats = operators.op_stats(self._profile, by, **options)
        return totals(stats, f"{'Change' if 'status' in stats else 'Time'} by {by}", top_count(top))

    def op_spread(self, by: str = "type", *, top: int | None = 15, **options: Any) -> go.Figure:
        """Box plots of the durations in the costliest groups of `op_stats`."""
        from profnb.topics.operators.chart import spread

        return spread(operators.op_stats(self._profile, by, **options), boxes=top_count(top))

    def op_durations(
        self,
        by: str = "type",
        group: Any = None,
        ranks: Selection = None,
        steps: Selection = None,
        baseline: Store | None = None,
    ) -> go.Figure:
        """A histogram of one group's durations, over all of the baseline's if one is given."""
        from profnb.topics.operators.chart import histogram

        base = None if baseline is None else operators.op_durations(against.checked(baseline), by, group)
        return histogram(operators.op_durations(self._profile, by, group, ranks, steps), base)


class Views(Namespace):
    ops = Lazy("profnb.topics.operators.view:OpsView")
    overview = Lazy("profnb.topics.overview.view:OverviewView")
