"""What the views of a profile share: the choice of ranks, steps and baseline, and the jump to the timeline."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import traitlets

from profnb.model import TABLES
from profnb.store import Store
from profnb.store.selection import spell
from profnb.ui.base import View
from profnb.ui.blocks import Button, Controls, Embed, Entry, Note, Toggle
from profnb.ui.cells import is_missing
from profnb.ui.page import Block

SUGGESTIONS = 64


class Ids(traitlets.Unicode):
    """Ranks or steps, kept as the text that their picker shows. Numbers and lists are accepted too."""

    def validate(self, obj: Any, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        ids = list(value) if isinstance(value, Iterable) else [value]
        return spell(ids, limit=len(ids))


class ProfileView(View):
    """Subclasses write `content()`."""

    ranks = Ids()
    steps = Ids()
    baseline = traitlets.Instance(Store, allow_none=True)
    compare = traitlets.Bool(False)
    base_ranks = Ids()
    base_steps = Ids()

    def __init__(self, profile: Store, **traits: Any) -> None:
        self.profile = profile
        #: Set by an enclosing view that has a timeline of its own; gets the arguments of `show_in_timeline`.
        self.on_jump: Callable[..., object] | None = None
        #: An enclosing view has the pickers for ranks, steps and baseline.
        self.shares_selection = bool(traits.pop("shares_selection", False))
        self._timeline: Any = None
        traits.setdefault("compare", traits.get("baseline") is not None)
        super().__init__(**traits)

    def content(self) -> Iterable[Block | None]:
        raise NotImplementedError

    def blocks(self) -> Iterator[Block | None]:
        yield from self.content()
        if self._timeline is not None:
            yield Controls(Button("Close timeline", self._close_timeline))
            yield Embed(self._timeline)

    @property
    def base(self) -> Store | None:
        """The baseline, while comparing is on."""
        return self.baseline if self.compare else None

    @property
    def selection(self) -> dict[str, str | None]:
        """`ranks` and `steps`, as arguments for an analysis."""
        return {"ranks": self.ranks or None, "steps": self.steps or None}

    def rank_picker(self) -> Entry | None:
        ids = list(self.profile.registry.ranks)
        return None if self.shares_selection or len(ids) < 2 else picker("ranks", "Ranks", ids)

    def step_picker(self) -> Entry | None:
        if self.shares_selection or not self.profile.has("step"):
            return None
        # The first rank's, so that a large profile is not read for a hint.
        query, first = "SELECT step FROM step ORDER BY step", self.profile.pick_ranks(None)[0]
        return self.memo(
            "step picker",
            None,
            lambda: picker("steps", "Steps", self.profile.query(query, ranks=first)["step"].tolist()),
        )

    def compare_toggle(self) -> Toggle | None:
        return (
            None if self.shares_selection or self.baseline is None else Toggle("compare", "Compare", self.baseline.name)
        )

    def show_in_timeline(
        self, rank: int | None = None, start_ns: int | None = None, end_ns: int | None = None, search: str = ""
    ) -> None:
        """Open a timeline below this view, on a time range of a rank or on the slices with a name."""
        target = {"rank": rank, "start_ns": start_ns, "end_ns": end_ns, "search": search}
        if self.on_jump:
            self.on_jump(**target)
            return
        if self._timeline is None:
            self._timeline = importlib.import_module("profnb.topics.timeline.view").TimelineView(self.profile)
        self._timeline.reveal(**target)
        self.refresh()

    def show_span(self, row: Any, search: str = "") -> None:
        """Open the timeline on a row with `rank`, `start_ns` and `dur_ns`."""
        if not is_missing(row["start_ns"]):
            start = int(row["start_ns"])
            self.show_in_timeline(int(row["rank"]), start, start + int(row["dur_ns"]), search)

    def _close_timeline(self) -> None:
        self._timeline = None
        self.refresh()


def picker(trait: str, label: str, ids: list[int], blank: str = "all") -> Entry:
    hint = f"{blank} ({spell(ids, 3)})" if blank == "all" else blank
    width = min(max(8, 3 + round(len(hint) * 0.55)), 16)
    return Entry(trait, label, hint, width, suggestions=["all", *ids[:SUGGESTIONS]])


def not_recorded(table: str) -> Note:
    return Note(f"This capture has no {table} rows. Record them with {TABLES[table].recorded_by}.", "warning")
