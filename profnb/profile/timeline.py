"""The timeline, on a profile."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.profile.binding import Lazy, Namespace
from profnb.query.arguments import whole
from profnb.store import Selection, Store
from profnb.topics.timeline import detail, flows, ranges, search, slices
from profnb.topics.timeline.lanes import Kinds, Lanes, Tracks

if TYPE_CHECKING:
    import plotly.graph_objects as go

DEVICE_KINDS = ("step", "stream", "comm", "overlap")


class Analyses(Store):
    tracks = slices.tracks
    find_slices = slices.find_slices
    counters = slices.counters
    slices = slices.slices
    slice_detail = detail.slice_detail
    search_slices = search.search_slices
    flows = flows.flows
    range_stats = ranges.range_stats


class Plots(Namespace):
    def timeline(
        self,
        tracks: Tracks = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
        *,
        ranks: Selection = None,
        kinds: Kinds = None,
        width: int = 500,
    ) -> go.Figure:
        """Slices as bars, reduced to about `width` pixels as in the view. By default, the first rank's device lanes."""
        from profnb.topics.timeline.chart import timeline
        from profnb.topics.timeline.tables.bars import Grid

        profile = self._profile
        if tracks is None and ranks is None:
            ranks = profile.pick_ranks(None)[0]
        lanes = Lanes.of(profile, tracks, ranks, kinds, lambda family: family.kind in DEVICE_KINDS)
        rows, pick = slices.lane_rows(lanes), lanes.pick(start_ns, end_ns)
        first, last = slices.extent(rows.dropna(subset="start_ns")[["start_ns", "end_ns"]].to_numpy().tolist())
        first = min(first, pick.end_ns) if start_ns is None else pick.start_ns
        last = max(last, first) if end_ns is None else pick.end_ns
        bars = slices.bars(lanes, Grid.snapped(first, last, whole(width, "width", 1)))
        return timeline(bars, rows, (first, last), profile.origin_ns)


class Views(Namespace):
    timeline = Lazy("profnb.topics.timeline.view:TimelineView")
