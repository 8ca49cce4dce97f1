"""All views as tabs, with one choice of ranks, steps and baseline."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.query.arguments import one_of
from profnb.store import Store
from profnb.ui.blocks import Choice, Controls, Embed, Note
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView

#: Each is a method of `run.view`.
TABS = {
    "overview": "Overview",
    "findings": "Findings",
    "steps": "Steps",
    "ops": "Operators",
    "attribution": "Attribution",
    "idle": "Idle",
    "comm": "Communication",
    "efficiency": "Efficiency",
    "memory": "Memory",
    "epochs": "Epochs",
    "compare": "Compare",
    "timeline": "Timeline",
}
SHARED = ("ranks", "steps", "baseline", "compare")


class ExploreView(ProfileView):
    """A tab is built when first opened, and keeps its state. `view["ops"]` is a tab's view."""

    tab = traitlets.Unicode("overview")

    def __init__(self, profile: Store, baseline: Store | None = None, **traits: Any) -> None:
        self._views: dict[str, Any] = {}
        self._given: dict[str, dict[str, Any]] = {}
        self._methods = profile.view  # type: ignore[attr-defined]
        self._labels = {name: label for name, label in TABS.items() if name in dir(self._methods)}
        super().__init__(profile, baseline=baseline, **traits)

    def __getitem__(self, tab: str) -> Any:
        """A tab's view, brought up to date with the selection. Hidden tabs are left alone until they are asked for."""
        chosen = {name: getattr(self, name) for name in SHARED} | ({"compare": True} if tab == "compare" else {})
        before = self._given.get(one_of(tab, self._labels, "tab"))
        if before is None:
            view = self._views[tab] = getattr(self._methods, tab)(shares_selection=True, **chosen)
            view.on_jump = self.show_in_timeline
        self._given[tab], view = chosen, self._views[tab]
        if before and before != chosen:
            with view.batch():
                for name in (name for name in SHARED if chosen[name] != before[name]):
                    setattr(view, name, chosen[name])
        return view

    @property
    def frame(self) -> pd.DataFrame:
        return self[self.tab].frame

    def content(self) -> Iterator[Block | None]:
        yield Controls(
            Choice("tab", "Tab", self._labels, "tabs"), self.rank_picker(), self.step_picker(), self.compare_toggle()
        )
        if self.tab == "compare" and self.baseline is None:
            yield Note("Give a run to compare with: run.view.explore(baseline=other).")
            return
        self.profile.pick_ranks(self.ranks), self.profile.pick_steps(self.steps)  # one message, whichever tab is open
        yield Embed(self[self.tab])

    def show_in_timeline(
        self, rank: int | None = None, start_ns: int | None = None, end_ns: int | None = None, search: str = ""
    ) -> None:
        """Switch to the timeline's tab, on a time range of a rank or on the slices with a name."""
        self["timeline"].reveal(rank=rank, start_ns=start_ns, end_ns=end_ns, search=search)
        self.tab = "timeline"
