"""The sections of a report, in order. A new one is a line in `SECTIONS`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from profnb.store import Store
from profnb.topics.communication.view import CommView
from profnb.topics.compare.view import CompareView
from profnb.topics.findings.view import FindingsView
from profnb.topics.host.attribution_view import AttributionView
from profnb.topics.host.idle_view import IdleView
from profnb.topics.kernels.mfu import mfu
from profnb.topics.kernels.mfu_view import MfuView
from profnb.topics.kernels.view import EfficiencyView
from profnb.topics.layers.view import LayersView
from profnb.topics.layout.view import LayoutView
from profnb.topics.memory.view import MemoryView
from profnb.topics.operators.view import OpsView
from profnb.topics.replay.records import LEAN_BYTES
from profnb.topics.replay.view import WhatIfView
from profnb.topics.serving.view import ServingView
from profnb.topics.steps.breakdown import step_breakdown
from profnb.topics.steps.view import StepsView
from profnb.topics.timeline.view import TimelineView
from profnb.ui.base import View

#: Bytes for a block: 200 rows of a table, and the timeline's slices.
SECTION_BUDGET, TIMELINE_BUDGET = 240_000, 3_000_000
ALL_FINDINGS = 50


@dataclass(frozen=True)
class Section:
    """`view` gets the store, the chosen `ranks` and `steps`, and `options`."""

    heading: str
    view: Callable[..., View]
    tables: tuple[str, ...] = ()  # the section is left out unless the capture has them all
    applies: Callable[[Store], bool] = lambda _: True
    compares: bool = False  # the view also gets `baseline`, `base_ranks` and `base_steps`
    needs_baseline: bool = False
    is_costly: bool = False  # and alike on all ranks, so that a large capture's first ranks stand for the rest
    budget: int = SECTION_BUDGET
    options: dict[str, Any] = field(default_factory=dict)


def _timeline(store: Store, **chosen: Any) -> View:
    """On the step of median length: the file then has that step in detail, and the rest in outline."""
    lengths = step_breakdown(store, **chosen).groupby("step")["step_ns"].max().sort_values(kind="stable")
    if len(lengths) > 1:
        chosen["steps"] = int(lengths.index[len(lengths) // 2])
    return TimelineView(store, **chosen)


def _what_if(store: Store, **chosen: Any) -> View:
    return WhatIfView(store, lean=store.source_bytes() > LEAN_BYTES, **chosen)


def _serves(store: Store) -> bool:
    return _on_a_rank(store, "FROM step WHERE kind IN ('prefill', 'decode', 'mixed')")


def _has_layers(store: Store) -> bool:
    return _on_a_rank(store, "FROM layer_span WHERE layer NOT NULL")


def _has_flops(store: Store) -> bool:
    return bool(mfu(store, store.ranks_with("kernel")[0])["mfu"].notna().any())


def _on_a_rank(store: Store, rows: str) -> bool:
    """Whether the first rank with kernels has such rows."""
    return store.has_times and len(store.arrow(f"SELECT 1 {rows} LIMIT 1", ranks=store.ranks_with("kernel")[0])) > 0


SECTIONS = [
    Section("What changed", CompareView, compares=True, needs_baseline=True),
    Section("Steps", StepsView, compares=True),
    Section("Serving", ServingView, ("kernel",), applies=_serves),
    Section("What if", _what_if, ("kernel",), applies=lambda store: store.has_times),
    Section("Layers", LayersView, ("kernel",), applies=_has_layers, is_costly=True),
    Section("MFU", MfuView, ("kernel",), applies=_has_flops, is_costly=True),
    Section("Layout", LayoutView, applies=lambda store: store.has_times and len(store.registry) > 1),
    Section("Timeline", _timeline, is_costly=True, budget=TIMELINE_BUDGET),
    Section("Communication", CommView, ("comm_op",)),
    Section("Operators", OpsView, ("kernel",)),
    Section("Idle time", IdleView, ("kernel",)),
    Section("Where device time comes from", AttributionView, ("kernel", "host_op"), is_costly=True),
    Section("Kernel efficiency", EfficiencyView, ("pmu",), is_costly=True),
    Section("Memory", MemoryView, ("memory",), is_costly=True),
    Section("All findings", FindingsView, options={"top": ALL_FINDINGS}),
]
