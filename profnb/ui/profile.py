"""What the views of a profile share: the choice of ranks, steps and baseline, and the jump to the timeline."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import pandas as pd
import traitlets

from profnb.errors import ProfnbError
from profnb.query.baseline import Baseline, Comparison
from profnb.query.lacking import how_to_get
from profnb.query.place import TABLE_OF_KEY, Place
from profnb.store import Selection, Store, store_of
from profnb.store.selection import spell
from profnb.ui.base import View
from profnb.ui.blocks import Button, Control, Controls, Embed, Entry, Note, Toggle
from profnb.ui.cells import is_missing
from profnb.ui.page import Block

SUGGESTIONS = 64
#: The most rows that a jump hands the timeline to step through.
MOST_PLACES = 1000


class Ids(traitlets.Unicode):
    """Ranks or steps, kept as the text that their picker shows. Whatever an analysis takes for them is accepted."""

    def validate(self, obj: Any, value: Any) -> str:
        if value is None or isinstance(value, str):
            return (value or "").strip()
        if self.name == "ranks":
            ids = obj.profile.pick_ranks(value)
        elif self.name == "steps":
            ids = obj.profile.pick_steps(value)
        else:
            try:
                ids = [operator.index(number) for number in (value if isinstance(value, Iterable) else [value])]
            except TypeError:
                raise ProfnbError(f"{self.name}={value!r} is not understood. Give numbers, or '0-3'.") from None
        return spell(ids, limit=len(ids))


class OtherProfile(traitlets.TraitType[Any, Any]):
    """Takes a `Profile`, and holds its store."""

    def __init__(self) -> None:
        super().__init__(None, allow_none=True)

    def validate(self, obj: Any, value: Any) -> Store:
        return store_of(value)


class ProfileView(View):
    """A view of a profile's store, `self.profile`. Subclasses write `content()`.

    A subclass's `__init__` names the arguments below and its own options, so that `help()` and editors show them,
    and passes `**options` on.
    """

    #: `TimelineView`, which lies in a layer above this one. `profile/views.py` sets it.
    timeline_class: ClassVar[Any] = None

    ranks = Ids()
    steps = Ids()
    baseline = OtherProfile()
    base_ranks = Ids()
    base_steps = Ids()
    compare = traitlets.Bool(False)

    def __init__(
        self,
        profile: Store,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        baseline: Baseline = None,
        base_ranks: Selection = None,
        base_steps: Selection = None,
        compare: bool | None = None,
        shares_selection: bool = False,
        **options: Any,
    ) -> None:
        """Args:
        ranks, steps: those to show; by default all.
        baseline, base_ranks, base_steps: what to compare with, as for `op_stats`.
        compare: whether comparing is on; by default if there is something to compare with.
        shares_selection: an enclosing view has the controls for all of these.
        """
        self.profile = profile
        self.shares_selection = shares_selection
        #: Set by an enclosing view that has a timeline of its own; gets the arguments of the timeline's `reveal`.
        self.on_jump: Callable[..., object] | None = None
        self._timeline: Any = None
        against = {"baseline": baseline, "base_ranks": base_ranks, "base_steps": base_steps}
        if compare is None:
            compare = any(value is not None for value in against.values())
        super().__init__(ranks=ranks, steps=steps, compare=compare, **against, **options)

    def content(self) -> Iterable[Block | None]:
        raise NotImplementedError

    def blocks(self) -> Iterator[Block | None]:
        yield from self.content()
        if self._timeline is not None:
            yield Controls(Button("Close timeline", self._close_timeline))
            yield Embed(self._timeline)

    # The choice, as arguments for an analysis

    @property
    def selection(self) -> dict[str, Any]:
        """`ranks` and `steps`."""
        return {"ranks": self.ranks or None, "steps": self.steps or None}

    @property
    def against(self) -> dict[str, Any]:
        """`baseline`, `base_ranks` and `base_steps` while the view compares; otherwise empty."""
        if not (self.compare and (self.baseline or self.base_ranks or self.base_steps)):
            return {}
        return {"baseline": self.baseline, "base_ranks": self.base_ranks or None, "base_steps": self.base_steps or None}

    @property
    def comparison(self) -> Comparison | None:
        return Comparison.of(self.profile, self.ranks or None, self.steps or None, **self.against)

    @property
    def base(self) -> Store | None:
        """The other profile, while comparing is on."""
        return self.baseline if self.compare else None

    # Its controls. Each is left out where there is no choice, or where an enclosing view has it.

    def rank_picker(self) -> Entry | None:
        ids = list(self.profile.registry.ranks)
        return None if self.shares_selection or len(ids) < 2 else picker("ranks", "Ranks", ids)

    def step_picker(self) -> Entry | None:
        ids = [] if self.shares_selection else self._step_hint(self.profile)
        return picker("steps", "Steps", ids) if ids else None

    def compare_toggle(self) -> Toggle | None:
        if self.shares_selection or self.baseline is None:
            return None
        return Toggle("compare", "Compare", self.baseline.name)

    def baseline_pickers(self) -> list[Control]:
        """The Compare box and, while it is ticked, the baseline's ranks and steps."""
        if self.shares_selection:
            return []
        other = self.baseline or self.profile
        controls: list[Control] = []
        if len(other.registry) > 1:
            controls.append(picker("base_ranks", "Baseline ranks", list(other.registry.ranks), "same"))
        if len(steps := self._step_hint(other)) > 1:
            controls.append(picker("base_steps", "Baseline steps", steps, "same"))
        if not (controls or self.baseline or self.compare):
            return []
        toggle = self.compare_toggle() or Toggle("compare", "Compare", "With other ranks or steps")
        return [toggle, *controls] if self.compare else [toggle]

    def missing_baseline(self) -> Note | None:
        """What to do when Compare is ticked with nothing to compare with."""
        if self.shares_selection or self.against or not self.compare:
            return None
        return Note("Enter baseline ranks or steps, or give the view another run as baseline=other.")

    def _step_hint(self, store: Store) -> list[int]:
        """The first rank's steps, so that a large profile is not read for a hint."""

        def read() -> list[int]:
            first = store.pick_ranks(None)[0]
            return store.step_ids(first) if store.has_times and store.has_steps(first) else []

        return self.memo("step hint", store, read)

    # Jumps to the timeline

    def show_places(self, places: Sequence[Place], index: int = 0, title: str = "") -> None:
        """Open a timeline on one of some places, which the user can then step through."""
        if not places:
            raise ProfnbError(f"{title or 'This'} has no recorded time in these ranks and steps to show.")
        self._jump(places=list(places), index=index, title=title)

    def show_rows(self, rows: pd.DataFrame, title: str = "", at: Mapping[str, Any] | None = None) -> None:
        """`show_places` for the rows of a result, beginning `at` one of them."""
        rows = rows.dropna(subset="start_ns")
        index = 0
        if at is not None:
            is_it = pd.Series(True, rows.index)
            for name in ("rank", "start_ns", *TABLE_OF_KEY):
                if name in rows and not is_missing(at[name]):
                    is_it &= rows[name] == at[name]
            index = int(is_it.fillna(False).to_numpy(dtype=bool).argmax())
        first = index - index % MOST_PLACES
        places = [Place.of(row) for row in rows.iloc[first : first + MOST_PLACES].to_dict("records")]
        self.show_places(places, index - first, title)

    def show_in_timeline(
        self, rank: int | None = None, start_ns: int | None = None, end_ns: int | None = None, search: str = ""
    ) -> None:
        """Open a timeline below this view, on a time range of a rank or on the slices with a name."""
        self._jump(rank=rank, start_ns=start_ns, end_ns=end_ns, search=search)

    def show_span(self, row: Any, search: str = "") -> None:
        """Open the timeline on a row with `rank`, `start_ns` and `dur_ns`."""
        if not is_missing(row["start_ns"]):
            start = int(row["start_ns"])
            self.show_in_timeline(int(row["rank"]), start, start + int(row["dur_ns"]), search)

    def _jump(self, **target: Any) -> None:
        if self.on_jump:
            self.on_jump(**target)
            return
        if self._timeline is None:
            self._timeline = self.timeline_class(self.profile)
        self._reveal(self._timeline, target, self._close_timeline)
        self.refresh()

    @staticmethod
    def _reveal(timeline: Any, target: dict[str, Any], on_back: Callable[[], object]) -> None:
        """Only a jump to places has a Back button."""
        timeline.reveal(**target, **({"on_back": on_back} if "places" in target else {}))

    def _close_timeline(self) -> None:
        self._timeline.close()
        self._timeline = None
        self.refresh()


def picker(trait: str, label: str, ids: list[int], blank: str = "all") -> Entry:
    hint = f"{blank} ({spell(ids, 3)})" if blank == "all" else blank
    width = min(max(8, 3 + round(len(hint) * 0.55)), 16) if blank == "all" else 6
    return Entry(trait, label, hint, width, suggestions=["all", *ids[:SUGGESTIONS]])


def not_recorded(store: Store, table: str, what: str) -> Note:
    return Note(f"This capture has no {what}. To get them: {how_to_get(store, table)}.", "warning")
