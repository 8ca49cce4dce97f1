"""Memory over time, at its peak, and from step to step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model.units import size
from profnb.query.arguments import one_of
from profnb.query.baseline import Baseline
from profnb.query.place import Place
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.topics.memory import chart as plot
from profnb.topics.memory import usage as memory
from profnb.ui.blocks import Button, Chart, Choice, Controls, Heading, Note, Notes, Row, Tile, Tone
from profnb.ui.cells import STATUS, Col, is_missing
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView, not_recorded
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
    component = traitlets.Unicode()

    def __init__(
        self,
        profile: Store,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        baseline: Baseline = None,
        base_ranks: Selection = None,
        base_steps: Selection = None,
        by: str = "op",
        component: str | None = None,
        **options: Any,
    ) -> None:
        """Each argument is a trait that can be set later.

        Args:
            ranks, steps: those to show; by default all.
            baseline, base_ranks, base_steps: what to compare with, as for `op_stats`.
            by: group the tensors by `op`, `source` or `module`, or list each `tensor`.
            component: the allocator, as in `memory_peaks`; by default the one that covers all tensors.
        """
        super().__init__(
            profile,
            ranks=ranks,
            steps=steps,
            baseline=baseline,
            base_ranks=base_ranks,
            base_steps=base_steps,
            by=by,
            component=component or "",
            **options,
        )

    def content(self) -> Iterator[Block | None]:
        first = memory.memory_peaks(self.profile, self.profile.pick_ranks(None)[0])
        components = {"" if row.is_total else row.component: row.component for row in first.itertuples()}
        yield Controls(
            Choice("component", "Component", dict(sorted(components.items()))) if len(components) > 1 else None,
            self.rank_picker(),
            self.step_picker(),
            *self.baseline_pickers(),
        )
        if not self.profile.has("memory"):
            yield not_recorded(self.profile, "memory", "memory samples")
            return
        yield self.missing_baseline()
        peaks = self._peaks(Scope.of(self.profile, **self.selection))
        sides = self.comparison
        before = self._peaks(sides.base) if sides else None
        if before is not None and before.empty:
            yield Note(f"The baseline has no samples of {self.component or 'memory'} to compare with.", "warning")
            sides = before = None
        against = self.against if sides else {}
        is_total = self.component in ("", components.get(""))
        trend = self.memo("trend", self.selection, lambda: memory.memory_trend(self.profile, **self.selection))
        yield Row(*_peak_tiles(peaks, before), _growth_tile(trend) if is_total else None)
        yield Note(sides.note()) if sides else None
        yield Notes(peaks)
        options = {**self.selection, **against, "component": self.component or None}
        yield self.memo("curves", options, lambda: Chart("curves", plot.plot_memory(self.profile, **options)))
        if is_total:
            yield from self._tensors(against, trend)
        else:
            yield Note(f"Tensors and growth are not recorded by component. They show under {components.get('')}.")

    def _peaks(self, scope: Scope) -> pd.DataFrame:
        """The chosen component's, on each rank."""
        peaks = memory.memory_peaks(*scope)
        return peaks[peaks["component"] == self.component if self.component else peaks["is_total"].astype(bool)]

    def _tensors(self, against: dict[str, Any], trend: pd.DataFrame) -> Iterator[Block]:
        group = GROUPS[one_of(self.by, GROUPS, "by")]
        by = "tensor" if self.by == "tensor" and not against else group
        alive = memory.peak_tensors(self.profile, by, **self.selection, **against)
        if alive.attrs.get("peak_bytes"):
            yield from self._alive(alive, group)
        if len(trend):
            chosen = self.selection
            yield self.memo("growth", chosen, lambda: Chart("growth", plot.plot_memory_growth(self.profile, **chosen)))
        if trend["is_growing"].any():
            rank = int(trend.loc[trend["is_growing"], "rank"].iloc[0])
            kept = memory.kept_tensors(self.profile, group, rank, self.steps or None)
            yield Heading("Never freed", f"on rank {rank}, without the tensors of the last step")
            yield Table("kept", kept, [*group, *KEPT], sort="bytes", page_size=8, empty="No recorded tensor is kept.")

    def _alive(self, alive: pd.DataFrame, group: list[str]) -> Iterator[Block]:
        rank, at, peak = (alive.attrs[name] for name in ("rank", "ts_ns", "peak_bytes"))

        def show(time: int, title: str) -> None:
            self.show_places([Place(rank, time - AROUND_PEAK_NS, time + AROUND_PEAK_NS)], title=title)

        detail = f"{size(peak)} on rank {rank}, at {Col('ts_ns').text(at, self.profile.origin_ns)}."
        compared = "bytes_diff" in alive
        if compared:
            alive = alive.sort_values("bytes_diff", key=abs, ascending=False, kind="stable")
            detail += " The largest changes come first." if alive["bytes_diff"].any() else " Nothing changed."
        yield Heading("Alive at the peak", detail)
        show_peak = Button("Show the peak in the timeline", lambda: show(at, "The peak"))
        yield Controls(Choice("by", "Group by", LABELS), show_peak)
        if alive["bytes"].sum() > peak:
            yield Note("The tensors add up to more than the peak: the capture lacks some releases.", "warning")
        yield Table(
            "tensors",
            alive,
            [*group, *(COMPARED if compared else PLAIN)],
            on_click=lambda row: show(int(row["allocated_ns"]), f"Allocation by {row['op']}"),
            can_click=lambda row: not is_missing(row.get("allocated_ns")),
            sort=None if compared else "bytes",
            page_size=10,
            origin_ns=self.profile.origin_ns,
        )


def _peak_tiles(peaks: pd.DataFrame, before: pd.DataFrame | None) -> Iterator[Tile]:
    """Each side's highest, on whichever rank."""
    for label, column in (("Peak allocated", "allocated_bytes"), ("Peak reserved", "reserved_bytes")):
        if peaks[column].isna().all():
            continue
        highest = peaks[column].max()
        detail = f"on rank {peaks.loc[peaks[column].idxmax(), 'rank']}"
        tone: Tone = ""
        if before is not None and before[column].notna().any():
            change = highest - before[column].max()
            detail += f", {size(change, signed=True)} from the baseline" if change else ", as in the baseline"
            tone = "worse" if change > 0 else "better" if change else ""
        yield Tile(label, size(highest), detail, tone)


def _growth_tile(trend: pd.DataFrame) -> Tile:
    if trend.empty:
        return Tile("Growth per step", "unknown", "it takes two steps")
    worst = trend.sort_values("is_growing", ascending=False, kind="stable").iloc[0]
    detail = f"{worst['grew']} of {worst['steps']} steps grew on rank {worst['rank']}"
    tone: Tone = "worse" if worst["is_growing"] else ""
    return Tile("Growth per step", size(worst["growth_bytes"], signed=True), detail, tone)
