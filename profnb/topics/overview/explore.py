"""All views as tabs, with one choice of ranks, steps and baseline."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import traitlets

from profnb.query.arguments import one_of
from profnb.query.baseline import Baseline
from profnb.store import Selection, Store
from profnb.topics.communication.view import CommView
from profnb.topics.compare.view import CompareView
from profnb.topics.data_waits.view import EpochsView
from profnb.topics.findings.view import FindingsView
from profnb.topics.host.attribution_view import AttributionView
from profnb.topics.host.idle_view import IdleView
from profnb.topics.kernels.mfu_view import MfuView
from profnb.topics.kernels.view import EfficiencyView
from profnb.topics.layers.view import LayersView
from profnb.topics.layout.view import LayoutView
from profnb.topics.memory.view import MemoryView
from profnb.topics.operators.view import OpsView
from profnb.topics.overview.view import OverviewView
from profnb.topics.replay.view import WhatIfView
from profnb.topics.serving.view import ServingView
from profnb.topics.steps.view import StepsView
from profnb.topics.timeline.view import TimelineView
from profnb.ui.blocks import Choice, Controls, Embed, Note
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView


class Tab(NamedTuple):
    label: str
    view: type[ProfileView]
    compares: bool = False  # whether it uses a baseline


#: By the view's name in `run.view`.
TABS = {
    "overview": Tab("Overview", OverviewView),
    "findings": Tab("Findings", FindingsView),
    "what_if": Tab("What if", WhatIfView),
    "steps": Tab("Steps", StepsView, compares=True),
    "serving": Tab("Serving", ServingView),
    "layers": Tab("Layers", LayersView),
    "ops": Tab("Operators", OpsView, compares=True),
    "attribution": Tab("Attribution", AttributionView),
    "idle": Tab("Idle", IdleView, compares=True),
    "comm": Tab("Communication", CommView, compares=True),
    "layout": Tab("Layout", LayoutView),
    "efficiency": Tab("Efficiency", EfficiencyView),
    "mfu": Tab("MFU", MfuView),
    "memory": Tab("Memory", MemoryView, compares=True),
    "epochs": Tab("Epochs", EpochsView),
    "compare": Tab("Compare", CompareView, compares=True),
    "timeline": Tab("Timeline", TimelineView, compares=True),
}
SHARED = ("ranks", "steps", "baseline", "base_ranks", "base_steps", "compare")


class ExploreView(ProfileView):
    """All views as tabs. A tab is built when first opened, and keeps its state. `view["ops"]` is a tab's view."""

    tab = traitlets.Unicode("overview")

    def __init__(
        self,
        profile: Store,
        baseline: Baseline = None,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        base_ranks: Selection = None,
        base_steps: Selection = None,
        tab: str = "overview",
        **options: Any,
    ) -> None:
        """Args:
        ranks, steps: those that every tab shows; by default all.
        baseline, base_ranks, base_steps: what to compare with, as for `op_stats`.
        tab: the one that is open, by its name in `run.view`.
        """
        self._views: dict[str, Any] = {}
        super().__init__(
            profile,
            ranks=ranks,
            steps=steps,
            baseline=baseline,
            base_ranks=base_ranks,
            base_steps=base_steps,
            tab=tab,
            **options,
        )

    def __getitem__(self, tab: str) -> Any:
        """A tab's view, brought up to date with the selection. Hidden tabs are left alone until they are asked for."""
        chosen = {name: getattr(self, name) for name in SHARED}
        if one_of(tab, TABS, "tab") == "compare":
            chosen["compare"] = True
        if tab not in self._views:
            view = self._views[tab] = TABS[tab].view(self.profile, shares_selection=True, **chosen)
            view.on_jump = self._jump
            view.observe(self._follow_tab, SHARED)
        view = self._views[tab]
        with view.batch():
            for name, value in chosen.items():
                setattr(view, name, value)
        return view

    def _follow_tab(self, change: Any) -> None:
        """A tab that changes the selection itself, as on a click on a bar, changes it for all."""
        with self.quietly():
            setattr(self, change["name"], change["new"])
        self.publish()

    @property
    def frame(self) -> pd.DataFrame:
        """That of the open tab."""
        return self[self.tab].frame

    def content(self) -> Iterator[Block | None]:
        tab = TABS[one_of(self.tab, TABS, "tab")]
        labels = {name: each.label for name, each in TABS.items()}
        against = self.baseline_pickers() if tab.compares else []
        steps = self.step_picker()
        if steps and self.tab == "timeline":
            steps.on_enter = lambda: self["timeline"].show_steps(self.steps)  # even if the user has panned away
        yield Controls(Choice("tab", "Tab", labels, "tabs"), self.rank_picker(), steps, *against)
        self.profile.pick_steps(self.steps, self.ranks)  # one message for a bad choice, whichever tab is open
        if self.tab == "compare" and not self.against:
            yield Note(
                "Tick Compare and enter baseline ranks or steps, or give another run: run.view.explore(baseline=other)."
            )
            return
        if tab.compares:
            yield self.missing_baseline()
        yield Embed(self[self.tab])

    def _jump(self, **target: Any) -> None:
        self._reveal(self["timeline"], target, on_back=partial(setattr, self, "tab", self.tab))
        self.tab = "timeline"
