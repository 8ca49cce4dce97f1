"""The timeline's widget. It holds one `State`, and mirrors part of it as traits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, overload

import pandas as pd
import traitlets

from profnb.errors import ProfnbError
from profnb.model.units import counted
from profnb.query.baseline import Baseline
from profnb.query.place import Place
from profnb.store import Selection, Store
from profnb.topics.timeline.view import aligning, below, finding, moves, offline, pending, requests, strips
from profnb.topics.timeline.view.canvas import Canvas, Overlay
from profnb.topics.timeline.view.controls import ArrowChoice
from profnb.topics.timeline.view.scene import Scene
from profnb.topics.timeline.view.state import TRAITS, Named, Row, Span, State
from profnb.topics.timeline.view.trail import Trail
from profnb.topics.timeline.view.traits import TimeRange, checked_marker
from profnb.topics.timeline.view.tree import Tree
from profnb.ui.background import Delay
from profnb.ui.blocks import Button, Control, Controls, Entry, Group, Note, Spotlight, Toggle
from profnb.ui.page import Block
from profnb.ui.profile import Ids, ProfileView, picker

FRAME_PATIENCE_S = 3600
SAVE_AFTER_S = 1.5


class TimelineView(ProfileView):
    """Every lane of every rank on one time axis. Times are Unix nanoseconds, after a rank's shift.

    Each argument is also an attribute that can be read and set. A baseline's ranks, tracks and slices are `~id`.
    """

    #: `profile/views.py` sets it.
    paths: ClassVar[pending.Paths | None] = None

    window = TimeRange()
    selection = traitlets.CInt(None, allow_none=True)  # type: ignore[assignment]
    selected_range = TimeRange()
    selected_tracks = traitlets.List(traitlets.CInt())
    search = traitlets.Unicode()
    whole_name = traitlets.Bool(False)
    match_case = traitlets.Bool(False)
    search_all = traitlets.Bool(True)
    filter = traitlets.Unicode()
    pinned = traitlets.List(traitlets.CInt())
    hidden = traitlets.List(traitlets.CInt())
    expanded = traitlets.Dict(traitlets.Bool())
    shifts: Any = traitlets.Dict(traitlets.CInt(), key_trait=traitlets.CInt())
    markers = traitlets.List(traitlets.Dict())
    arrows = traitlets.Unicode()
    base_step = Ids()
    height = traitlets.Int(None, allow_none=True, min=160, max=4000)

    def __init__(
        self,
        profile: Store,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        baseline: Baseline = None,
        base_step: int | str | None = None,
        window: Span | None = None,
        selection: int | None = None,
        selected_range: Span | None = None,
        selected_tracks: Sequence[int] = (),
        search: str = "",
        whole_name: bool = False,
        match_case: bool = False,
        search_all: bool | None = None,
        filter: str = "",
        pinned: Sequence[int] = (),
        hidden: Sequence[int] = (),
        shifts: Mapping[int, int] | None = None,
        markers: Sequence[Mapping[str, Any]] = (),
        arrows: str = "",
        height: int | None = None,
        **options: Any,
    ) -> None:
        """Args:
        ranks, steps: the ranks shown, and the steps to jump to.
        baseline, base_step: a profile laid below, and its step that lies under the chosen one.
        window: the (start_ns, end_ns) on screen; None fits everything.
        selection: the selected `slice_id`. Setting it brings the slice into view.
        selected_range, selected_tracks: the range that is added up, and its lanes; by default the open ranks'.
        search, whole_name, match_case: the search.
        search_all: whether it covers closed ranks too; by default if the profile is small.
        filter: text that lanes' names contain; several with commas.
        pinned, hidden: lists of `track_id`.
        shifts: nanoseconds added to each rank's times. See `align_on` and `align_clocks`.
        markers: dicts with `start_ns`, and perhaps `end_ns`, `name`, `color` and `rank`. See `add_marker`.
        arrows: a kind of flow to draw throughout the window.
        height: the most that the picture takes, in pixels; by default what fits on the screen.
        """
        self.scene = Scene(profile)
        self._state = State(aligns_clocks=shifts is None and aligning.clocks_differ(profile))
        self._overlay = Overlay()
        self._saving = Delay(SAVE_AFTER_S, self.publish)
        if search_all is None:
            every = list(profile.registry.ranks)
            search_all = offline.small_ranks(self.scene, every) == every
        super().__init__(
            profile,
            ranks=ranks,
            steps=steps,
            baseline=baseline,
            base_step=base_step,
            window=window,
            selection=selection,
            selected_range=selected_range,
            selected_tracks=selected_tracks,
            search=search,
            whole_name=whole_name,
            match_case=match_case,
            search_all=search_all,
            filter=filter,
            pinned=pinned,
            hidden=hidden,
            shifts=shifts or {},
            markers=markers,
            arrows=arrows,
            height=height,
            **options,
        )

    # What users call

    @property
    def frame(self) -> pd.DataFrame:
        """The first table on screen or, if there is none, the bars of the profile's lanes on screen."""
        self.settle(FRAME_PATIENCE_S)
        return super().frame if any(self._shown_tables()) else strips.bars_on_screen(Tree(self.scene, self._state))

    @property
    def detail(self) -> Row | None:
        """`slice_detail` of the selection."""
        if self._state.target is not None:
            self.settle(FRAME_PATIENCE_S)
        state = self._state
        return None if state.selection is None else self.scene.detail(state.row or self.scene.row(state.selection))

    @overload
    def reveal(
        self, places: Sequence[Place], index: int = 0, title: str = "", *, on_back: Callable[[], object] | None = None
    ) -> None: ...

    @overload
    def reveal(
        self, rank: int | None = None, start_ns: int | None = None, end_ns: int | None = None, search: str = ""
    ) -> None: ...

    def reveal(self, *args: Any, **options: Any) -> None:
        """Jump to something, and bring it into view.

        `reveal(places, index=0, title="", on_back=None)` selects the slice of one `Place`, or shades its time. The
        user can step through the others, or go back, which also calls `on_back`.

        `reveal(rank, start_ns, end_ns, search)` shows some of a rank's own time, and selects the first slice there
        whose name contains `search`.
        """
        has_places = "places" in options or (args and isinstance(args[0], list | tuple))
        with self.batch():
            self._follow_choice()  # or steps that were chosen a moment ago would move the window afterwards
            self._adopt(replace(self._state, arrivals=self._state.arrivals + 1))
            jump: Callable[..., None] = self._reveal_places if has_places else self._reveal_named
            jump(*args, **options)

    def _reveal_places(
        self, places: Sequence[Place], index: int = 0, title: str = "", *, on_back: Callable[[], object] | None = None
    ) -> None:
        if not (0 <= index < len(places) and all(isinstance(place, Place) for place in places)):
            raise ProfnbError(f"There is no place {index} among these. Give a list of Place, and an index into it.")
        self.profile.pick_ranks(sorted({place.rank for place in places}))
        self._adopt(moves.lay_trail(self._state, Trail(places, title), index, on_back))
        self._change(partial(moves.walk_to, self.scene, stop=index))

    def _reveal_named(
        self, rank: int | None = None, start_ns: int | None = None, end_ns: int | None = None, search: str = ""
    ) -> None:
        rank = Tree(self.scene, self._state).first_ranks[0] if rank is None else self.profile.pick_ranks(rank)[0]
        start, end = (None if time is None else int(time) for time in (start_ns, end_ns))
        self._change(partial(moves.to_named, self.scene, wanted=Named(rank, start, end, search)))

    def walk(self, by: int = 1) -> None:
        """Go to the next place of a jump or of the critical path or, with -1, to the previous one."""
        self._change(partial(moves.walk_by, self.scene, by=by))

    def back(self) -> None:
        """Return to where the timeline was before a jump."""
        walk = self._state.walk
        self._change(moves.go_back)
        if walk and walk.on_back:
            walk.on_back()

    def show_critical_path(self, step: int | None = None) -> None:
        """Lay a step's critical path above the lanes; by default that of the step in the middle of the window."""
        if step is None:
            step = moves.step_near(self.scene, self._state, 0)
        self._change(lambda state: replace(state, path_step=step))

    def show_steps(self, steps: Selection) -> None:
        """Move to these steps, even if they are `steps` already."""
        with self.batch():
            self.steps = steps
            self._change(lambda state: replace(state, shown_steps=None))

    def next_step(self, by: int = 1) -> None:
        """Show the step that is `by` steps from the one in the middle of the window."""
        if (step := moves.step_near(self.scene, self._state, by)) is not None:
            self.show_steps(step)

    def next_hit(self, by: int = 1) -> None:
        """Select the next slice that `search` finds or, with -1, the previous one."""
        self._change(lambda state: requests.hit(self.scene, state, by, state.search))

    def follow(self, by: int = 1) -> None:
        """Select the slice that the selection's arrow leads to or, with -1, comes from."""
        self._change(partial(moves.follow, self.scene, by=by))

    def add_marker(
        self, start_ns: int, name: str = "", end_ns: int | None = None, color: str = "", *, rank: int | None = None
    ) -> None:
        """Mark a time on the axis or, with `end_ns`, a range. With `rank`, it moves when that rank is shifted."""
        self._change(partial(moves.add_marker, start_ns=start_ns, name=name, end_ns=end_ns, color=color, rank=rank))

    def align_on(self, slice_id: int | None = None) -> None:
        """Shift the ranks so that a communication op, by default the selected one, ends at one time on all."""
        self._change(partial(aligning.on_op, self.scene, slice_id=self.selection if slice_id is None else slice_id))

    def align_clocks(self) -> None:
        """Shift the ranks by `clock_offsets()`, so that the hosts' clocks agree."""
        self._change(partial(aligning.by_clocks, offsets=aligning.offsets_of(self.profile)))

    def settle(self, timeout: float | None = None) -> None:
        super().settle(timeout)
        if timeout is None and self._state.ranks:  # there may be no kernel later to read the rest
            offline.read_all(self.scene, offline.small_ranks(self.scene, self._state.ranks))
            self._redraw()
            super().settle()

    # The state

    def _change(self, move: Callable[[State], State]) -> None:
        with self.batch():
            self._adopt(move(replace(self._state, notice="")))
            self.refresh()

    def _adopt(self, state: State) -> None:
        self._state = state
        with self.quietly():
            for name in TRAITS:
                if getattr(self, name) != getattr(self._state, name):
                    setattr(self, name, getattr(self._state, name))

    @traitlets.observe(*TRAITS)
    def _trait_changed(self, change: Any) -> None:
        with self.lock:
            if change.new != getattr(self._state, change.name):
                self._state = moves.with_trait(replace(self._state, notice=""), change.name, change.new)

    @traitlets.validate("markers")
    def _check_markers(self, proposal: Any) -> list[Row]:
        return [checked_marker(marker, number) for number, marker in enumerate(proposal.value, 1)]

    def _answer(self, request: dict[str, Any]) -> Any:
        what = request.pop("do")
        if what == "arrows":
            request["ranks"] = [rank for rank in request["ranks"] if rank in self._overlay.arrow_ranks]
        if what in requests.READS:
            return requests.READS[what](self.scene, self._state, **request)
        move = partial(requests.CHANGES[what], self.scene, **request)
        if what == "look":  # the browser has drawn it already; the saved form follows after a pause
            self._adopt(move(self._state))
            self._saving.start()
        elif what == "want":
            self._adopt(move(self._state))
            if self.scene.next_batch(self._state.wanted or ()):
                self.refresh()
        else:
            self._change(move)
        return None

    def _follow_choice(self) -> str:
        """Bring the state up to the ranks, steps and baseline. Gives a sentence on how the baseline lies."""
        scene = self.scene
        self.profile.need_times()
        chosen = tuple(self.profile.pick_ranks(self.ranks or None))
        sentence = ""
        # In stages, so that what is valid shows even if the rest is refused.
        self._adopt(moves.with_ranks(self._state, chosen, self._state.base_ranks if self.against else ()))
        if comparison := self.comparison:
            state, sentence = aligning.with_baseline(scene, self._state, comparison)
            self._adopt(state)
        if self.steps != self._state.shown_steps:
            steps = self.profile.pick_steps(self.steps or None, Tree(scene, self._state).open_ranks[0])
            self._adopt(moves.to_steps(scene, self._state, self.steps, steps))
        return sentence

    @property
    def against(self) -> dict[str, Any]:
        against = super().against
        return against | {"base_steps": self.base_step} if against and self.base_step else against

    # Drawing

    def content(self) -> Iterator[Block | None]:
        self._overlay = overlay = Overlay()
        failure, panels = None, []
        try:
            sentence = self._follow_choice()
            panels = [*self._catch_up(overlay), Note(sentence)]
        except ProfnbError as error:
            failure = error
        yield Controls(*self._controls())
        scene, state = self.scene, self._state
        if state.ranks and not any(map(scene.kinds, state.ranks)):
            yield Note("These ranks have nothing to draw. run.missing() names the profiler options that record it.")
        elif state.ranks:
            overlay.is_reading = pending.lanes(self, scene, state)
            if state.fits or state.window is None:
                self._adopt(replace(state, window=scene.extent(state)))
            panels.append(Note(state.walk.trail.notes) if state.walk else None)
            blocks = [
                below.walk_controls(scene, state, self._change, self.back),
                Canvas(scene, lambda: self._state, overlay, self._answer),
                Group(*below.notes(scene, state, overlay), *panels),
            ]
            yield Spotlight(state.arrivals, *blocks) if state.arrivals else Group(*blocks)
        if failure:
            raise failure

    def _catch_up(self, overlay: Overlay) -> list[Block | None]:
        """Take up what the background has found, and give the panels that show it."""
        scene = self.scene
        self._adopt(pending.clocks(self, scene, self._state))
        self._adopt(pending.path(self, scene, self._state, self.paths))
        self._adopt(pending.selection(self, scene, self._state))
        hits = pending.hits(self, scene, self._state)
        if hits and self._state.pending_hit:
            self._adopt(finding.to_pending_hit(scene, self._state, hits))
        totals = pending.range_totals(self, scene, self._state)
        if totals and self._state.range_keys is not None:
            self._adopt(replace(self._state, selected_tracks=totals.tracks))
        self._adopt(moves.carry_markers(self._state))
        state = self._state
        if state.own_ranks != list(state.chosen_ranks) and not self.shares_selection:
            self._adopt(replace(state, chosen_ranks=tuple(state.own_ranks)))
            with self.quietly():
                self.ranks = state.own_ranks
        overlay.arrow_ranks = pending.arrow_ranks(self, scene, state)
        overlay.found = below.found_text(self, state, hits)
        return [
            *below.range_blocks(scene, state, totals, self._change),
            below.detail_card(self, scene, state, overlay, self._change),
            *(below.hit_blocks(self, scene, state, hits, self._change) if hits else ()),
        ]

    def _controls(self) -> Iterator[Control | None]:
        scene, state = self.scene, self._state
        yield self.rank_picker()
        rank = Tree(scene, state).open_ranks[0] if state.ranks else None
        steps = list(scene.steps(rank)) if rank is not None and scene.lanes.get((rank, "step")) else []
        if (steps or self.steps) and not self.shares_selection:
            yield replace(picker("steps", "Steps", steps), on_enter=lambda: self.show_steps(self.steps))
        if len(steps) > 1:
            yield Button("‹ Step", partial(self.next_step, -1))
            yield Button("Step ›", self.next_step)
        yield Entry("filter", "Lanes", "Filter lanes", 9, instant=True)
        if self.profile.ranks_with("api_call") or self.profile.ranks_with("host_op"):
            yield ArrowChoice(next(iter(self.profile.registry)).source.platform)
        if self.paths and self.profile.ranks_with("kernel"):
            yield Button("Critical path", self.show_critical_path)
        if not self.shares_selection and (self.baseline or self.base_ranks or self.base_steps):
            yield self.compare_toggle() or Toggle("compare", "Compare")
            yield Entry("base_step", "Baseline step", "in order", 6) if self.compare and steps else None
        if self.shifts:
            yield Button("Undo shifts", partial(setattr, self, "shifts", {}))
        elif len({rank.source.host_id for rank in self.profile.registry}) > 1:
            yield Button("Align clocks", self.align_clocks)
        if self.hidden:
            yield Button(f"Show {counted(len(self.hidden), 'hidden lane')}", partial(setattr, self, "hidden", []))
