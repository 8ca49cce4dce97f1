"""Memory over time, at its peak, and from step to step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model.units import size
from profnb.query.arguments import one_of
from profnb.topics.memory import chart as plot
from profnb.topics.memory import usage as memory
from profnb.ui.blocks import Button, Chart, Choice, Controls, Heading, Note, Row, Tile
from profnb.ui.cells import STATUS, Col, is_missing
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

LABELS = {"op": "Op", "source": "Source line", "module": "Module", "tensor": "Tensor"}
GROUPS = {"op": ["op"], "source": ["source", "op"], "module": ["module"], "tensor": ["op", "source"]}
PLAIN: list[Col | str] = [
    Col("count", "Tensors"),
    Col("bytes", "Size", bar=True),
    "share",
    Col("allocated_ns", "Allocated at"),
    Col("released_ns", "Freed at"),
]
COMPARED: list[Col | str] = [
    STATUS,
    *(Col("count_base", "Base tensors"), Col("count", "Tensors")),
    *(Col("bytes_base", "Base size"), Col("bytes", "Size"), Col("bytes_diff", "Δ size", bar=True)),
]
KEPT: list[Col | str] = [
    "steps",
    Col("count", "Tensors"),
    Col("bytes", "Size", bar=True),
    Col("growth_bytes", "Per step"),
]
AROUND_PEAK_NS = 1_000_000


class MemoryView(ProfileView):
    """The curves and tensors of the chosen rank with the highest peak, and the growth on all chosen ranks."""

    by = traitlets.Unicode("op")
    component = traitlets.Unicode(help="By default the one that covers all tensors")

    def content(self) -> Iterator[Block | None]:
        peaks = memory.memory_peaks(self.profile, self.profile.pick_ranks(None)[0])
        components = {"" if row.is_total else row.component: row.component for row in peaks.itertuples()}
        yield Controls(
            Choice("component", "Component", dict(sorted(components.items()))) if len(components) > 1 else None,
            self.rank_picker(),
            self.step_picker(),
            self.compare_toggle(),
        )
        if not self.profile.has("memory"):
            yield Note(f"{plot.NO_MEMORY}.", "warning")
            return
        base = self.base
        if base and not base.has("memory"):
            yield Note(f"{base.name} has no memory samples to compare with.", "warning")
            base = None
        group = GROUPS[one_of(self.by, GROUPS, "by")]
        by = "tensor" if self.by == "tensor" and not base else group
        alive = memory.peak_tensors(
            self.profile, by, **self.selection, baseline=base, base_ranks="all" if base else None
        )
        trend = self.memo("trend", self.selection, lambda: memory.memory_trend(self.profile, **self.selection))
        yield self.memo("tiles", (self.selection, base), lambda: Row(*self._tiles(trend, base)))
        yield self.memo("curves", (self.selection, self.component, base), lambda: self._curves(base))
        if alive.attrs.get("peak_bytes"):
            yield from self._alive(alive, group)
        if len(trend):
            yield self.memo(
                "growth",
                self.selection,
                lambda: Chart("growth", plot.growth(memory.memory_growth(self.profile, **self.selection))),
            )
        if trend["is_growing"].any():
            rank = int(trend.loc[trend["is_growing"], "rank"].iloc[0])
            kept = memory.kept_tensors(self.profile, group, rank, self.steps or None)
            yield Heading("Never freed", f"on rank {rank}, without the tensors of the last step")
            yield Table("kept", kept, [*group, *KEPT], sort="bytes", page_size=8, empty="No recorded tensor is kept.")

    def _tiles(self, trend: pd.DataFrame, base: Any) -> Iterator[Tile]:
        peaks = memory.memory_peaks(self.profile, self.ranks, self.steps).query("is_total")
        before = base and memory.memory_peaks(base).query("is_total")
        for column in memory.CURVES[:2] if len(peaks) else ():
            label, highest = f"Peak {column.removesuffix('_bytes')}", peaks[column].max()
            if base and len(before):
                change = highest - before[column].max()
                detail = f"{size(before[column].max())} → {size(highest)}"
                yield Tile(
                    label, size(change, signed=True), detail, "worse" if change > 0 else "better" if change else ""
                )
            else:
                yield Tile(label, size(highest), f"on rank {peaks.loc[peaks[column].idxmax(), 'rank']}")
        if trend.empty:
            yield Tile("Growth per step", "unknown", "it takes two steps")
        else:
            worst = trend.sort_values("is_growing", ascending=False, kind="stable").iloc[0]
            detail = f"{worst['grew']} of {worst['steps']} steps grew on rank {worst['rank']}"
            yield Tile(
                "Growth per step",
                size(worst["growth_bytes"], signed=True),
                detail,
                "worse" if worst["is_growing"] else "",
            )

    def _curves(self, base: Any) -> Chart:
        samples = memory.highest_curves(self.profile, component=self.component, **self.selection)
        is_shared = base and (not self.component or self.component in set(memory.memory_peaks(base)["component"]))
        before = memory.highest_curves(base, component=self.component) if is_shared else None
        return Chart("curves", plot.curves(samples, before, self.profile.origin_ns))

    def _alive(self, alive: pd.DataFrame, group: list[str]) -> Iterator[Block]:
        rank, at, peak = (alive.attrs[name] for name in ("rank", "ts_ns", "peak_bytes"))

        def show(row: dict[str, Any]) -> None:
            time = at if is_missing(row.get("allocated_ns")) else int(row["allocated_ns"])
            self.show_in_timeline(rank, time - AROUND_PEAK_NS, time + AROUND_PEAK_NS)

        yield Heading(
            "Alive at the peak", f"{size(peak)} on rank {rank}, at {Col('ts_ns').text(at, self.profile.origin_ns)}"
        )
        yield Controls(Choice("by", "Group by", LABELS), Button("Show the peak in the timeline", lambda: show({})))
        if alive["bytes"].sum() > peak:
            yield Note("The tensors add up to more than the peak: the capture lacks some releases.", "warning")
        compared = "bytes_diff" in alive
        yield Table(
            "tensors",
            alive,
            [*group, *(COMPARED if compared else PLAIN)],
            on_click=show if "allocated_ns" in alive else None,
            sort="bytes_diff" if compared else "bytes",
            page_size=10,
            origin_ns=self.profile.origin_ns,
        )
