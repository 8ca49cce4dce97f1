"""All that the user has chosen, as one value. `moves.py` makes the next one, and everything drawn follows from it.

Times are on the axis: Unix nanoseconds plus their rank's shift. A baseline's ranks, tracks and slices have their ids
complemented (`~id`), so that one number names either side.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from profnb.query.place import Place
from profnb.topics.timeline.view.trail import Trail

Row = dict[str, Any]
Span = tuple[int, int]
#: The fields that are also traits of the view.
TRAITS = (
    *("window", "selection", "selected_range", "selected_tracks", "markers", "shifts", "arrows"),
    *("search", "whole_name", "match_case", "search_all", "filter", "pinned", "hidden", "expanded", "height"),
)


class Focus(NamedTuple):
    """What the browser scrolls to: a depth of a node into view or, for -1, the node to the top."""

    serial: int = 0
    key: str = ""
    depth: int = 0


class Named(NamedTuple):
    """The first slice of a rank, within some of its own time, whose name contains a text."""

    rank: int
    start_ns: int | None
    end_ns: int | None
    text: str


class Query(NamedTuple):
    text: str
    whole: bool
    match_case: bool


class Walk(NamedTuple):
    """Where the user is on a trail, and the way back."""

    trail: Trail
    stop: int
    before: State
    on_back: Callable[[], object] | None = None


@dataclass(frozen=True)
class State:
    """Its lists and dicts are never changed in place."""

    # The ranks
    chosen_ranks: tuple[int, ...] = ()
    base_ranks: tuple[int, ...] = ()
    visited_rank: int | None = None  # shown for a jump's sake, though it may not be chosen
    shifts: dict[int, int] = field(default_factory=dict)
    base_shift: int = 0  # lays the baseline's step under this side's
    aligns_clocks: bool = False  # the shifts are still to be set from the hosts' clocks

    # The lanes
    filter: str = ""
    pinned: list[int] = field(default_factory=list)
    hidden: list[int] = field(default_factory=list)
    expanded: dict[str, bool] = field(default_factory=dict)
    height: int | None = None
    top: str = ""  # the node at the top of the screen
    focus: Focus = field(default_factory=Focus)
    wanted: tuple[tuple[int, str], ...] | None = None  # what the browser's screen needs read, once it has said

    # The window
    window: Span | None = None
    fits: bool = True  # it follows the lanes as they are read, until someone moves it
    moves: int = 0  # counts the moves that did not come from the browser
    shown_steps: str | None = ""  # those that it was last moved to; None to move there again

    # The selection
    selection: int | None = None
    row: Row | None = None  # the selected slice, once it is read
    target: Place | Named | None = None  # a slice to select once it is found
    shaded: Span | None = None  # where a jump led that has no slice
    selected_range: Span | None = None
    selected_tracks: list[int] = field(default_factory=list)
    range_keys: tuple[str, ...] | None = None  # the nodes that a drag crossed, which decide `selected_tracks`
    arrows: str = ""
    markers: list[Row] = field(default_factory=list)
    marker_shifts: dict[int, int] = field(default_factory=dict)  # the ranks' shifts that their times include

    # The search
    search: str = ""
    whole_name: bool = False
    match_case: bool = False
    search_all: bool = True
    sought_kind: str = ""  # if `search` is a slice's exact name: the kind of that slice's lane
    pending_hit: int = 0  # a move through the hits that waits for the search

    # Jumps
    walk: Walk | None = None
    arrivals: int = 0  # counts the jumps from elsewhere
    path_step: int | None = None  # the step whose critical path is being found

    notice: str = ""  # why the last action did less than it says

    @property
    def own_ranks(self) -> list[int]:
        if self.visited_rank is None or self.visited_rank in self.chosen_ranks:
            return list(self.chosen_ranks)
        return sorted([*self.chosen_ranks, self.visited_rank])

    @property
    def ranks(self) -> list[int]:
        """All that are shown, from the top."""
        return [*self.own_ranks, *self.base_ranks]

    @property
    def query(self) -> Query:
        if self.sought_kind:
            return Query(self.search, whole=True, match_case=True)
        return Query(self.search.strip(), self.whole_name, self.match_case)

    def shift(self, rank: int) -> int:
        """What is added to a rank's own times."""
        return self.shifts.get(rank, 0) + (self.base_shift if rank < 0 else 0)

    def on_axis(self, row: Row) -> Span:
        """A slice's start and end."""
        start = row["start_ns"] + self.shift(row["rank"])
        return start, start + row["dur_ns"]

    def own_times(self, span: Span, rank: int) -> Span:
        return span[0] - self.shift(rank), span[1] - self.shift(rank)
