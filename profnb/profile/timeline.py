"""The timeline, on a profile."""

from profnb.analysis.timeline import detail, flows, ranges, search, slices
from profnb.profile.binding import Namespace
from profnb.store import Store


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
    pass


class Views(Namespace):
    pass
