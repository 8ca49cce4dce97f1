"""MFU by step and rank."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model.units import duration
from profnb.store import Selection, Store
from profnb.topics.kernels.mfu import mfu, overall
from profnb.topics.kernels.mfu_chart import bars
from profnb.topics.kernels.peaks import Peak
from profnb.ui.blocks import Chart, Controls, Notes, Row, Tile
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table


class MfuView(ProfileView):
    """`mfu` as tiles, a chart and a table."""

    peak_tflops: Any = traitlets.Any()
    peak_gbps: Any = traitlets.Any()

    def __init__(
        self,
        profile: Store,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        peak_tflops: Peak = None,
        peak_gbps: float | None = None,
        **options: Any,
    ) -> None:
        """Args:
        peak_tflops, peak_gbps: the chip's limits; see `chip_peaks`.
        """
        super().__init__(profile, ranks=ranks, steps=steps, peak_tflops=peak_tflops, peak_gbps=peak_gbps, **options)

    def content(self) -> Iterator[Block | None]:
        yield Controls(self.rank_picker(), self.step_picker())
        options = {**self.selection, "peak_tflops": self.peak_tflops, "peak_gbps": self.peak_gbps}
        steps = self.memo("steps", options, lambda: mfu(self.profile, **options))
        yield Row(*tiles(steps))
        yield Notes(steps)
        if steps["mfu"].notna().any():
            yield self.memo("bars", options, lambda: Chart("mfu", bars(steps)))
        columns: list[Col | str] = [
            *("rank", "step", "kind", "step_ns"),
            Col("flops", "TFLOP", format=lambda flops: f"{flops / 1e12:,.3f}"),
            Col("mfu", bar=True),
            Col("hardware_share", "With recomputation"),
            Col("unknown_ns", "FLOPs unknown"),
            Col("moved_gbps", "Memory GB/s"),
            Col("bandwidth_share", "Of the bandwidth"),
        ]
        known = [column for column in columns if steps[getattr(column, "name", column)].notna().any()]
        yield Table("mfu", steps, known, page_size=8, empty="No kernel ran in these ranks and steps.")


def tiles(steps: pd.DataFrame) -> list[Tile]:
    """The headline figures that are known."""
    found = []
    if (share := overall(steps)) is not None:
        unknown = steps["unknown_ns"].mean()
        detail = f"or more: {duration(unknown)} a step is not counted" if unknown else "of the chip's peak"
        found.append(Tile("MFU", f"{share * 100:.1f} %", detail))
    if (share := overall(steps, "bandwidth_share")) is not None:
        found.append(Tile("Memory bandwidth in decode", f"{share * 100:.1f} %", "or more, of the chip's peak"))
    elif (rate := overall(steps, "moved_gbps")) is not None:
        found.append(Tile("Memory traffic in decode", f"{rate:,.0f} GB/s", "or more"))
    return found
