"""A transformer's time by block, by layer and rank, and kernel by kernel in a typical layer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model.layers import DIRECTIONS
from profnb.model.units import duration
from profnb.store import Selection, Store
from profnb.topics.layers import chart
from profnb.topics.layers.analyses import block_times, layer_times, typical_layer
from profnb.ui.blocks import Button, Chart, Choice, Controls, Heading, Note, Row, Tile
from profnb.ui.cells import Col, percent_change
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

#: A layer stands out from this part above the layers like it.
ODD = 0.1
COLUMNS: list[Col | str] = [
    "rank",
    "layer",
    "blocks",
    Col("count", "Kernels"),
    Col("kernel_ns", "Kernel time", bar=True),
    Col("excess_share", "Against like layers", format=percent_change),
    Col("comm_ns", "Communication"),
    Col("wall_ns", "Wall time"),
]


class LayersView(ProfileView):
    """`block_times`, `layer_times` as a heat map and a table, and `typical_layer`."""

    direction = traitlets.Enum(DIRECTIONS, "forward")
    metric = traitlets.Enum(list(chart.METRICS), "excess_share")
    layer = traitlets.Int(None, allow_none=True)
    rank = traitlets.Int(None, allow_none=True, help="The rank that they are shown of; by default the first")

    def __init__(
        self,
        profile: Store,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        direction: str = "forward",
        metric: str = "excess_share",
        layer: int | None = None,
        **options: Any,
    ) -> None:
        """Args:
        ranks, steps: those to show; by default all.
        direction: the passes in the heat map and the typical layer: `forward`, `recompute` or `backward`.
        metric: what colours the heat map: `excess_share`, `kernel_ns`, `comm_ns` or `wall_ns`.
        layer: the one whose kernels are shown; by default a typical one.
        """
        super().__init__(profile, ranks=ranks, steps=steps, direction=direction, metric=metric, layer=layer, **options)

    @traitlets.observe("ranks", "steps", "direction")
    def _forget_cell(self, _change: object) -> None:
        if self.shown:
            self._choose(None, None)

    def content(self) -> Iterator[Block | None]:
        yield Controls(self.rank_picker(), self.step_picker())
        blocks = block_times(self.profile, **self.selection)
        if blocks.empty:
            yield from (Note(note, "warning") for note in blocks.attrs["notes"] or ["The chosen steps have no passes."])
            return
        scope = self.ranks, self.steps
        times = layer_times(self.profile, **self.selection, direction=self.direction)
        yield Row(*_tiles(times, self.direction))
        yield self.memo("blocks", scope, lambda: Chart("blocks", chart.block_bars(blocks)))

        present = {name: name.capitalize() for name in DIRECTIONS if name in {*blocks["direction"], self.direction}}
        yield Heading("Layers", "Means of one pass. Click a cell or a row to see that layer's kernels.")
        yield Controls(
            Choice("direction", "Pass", present) if len(present) > 1 else None,
            Choice("metric", "Heat map", chart.METRICS, "list"),
            None if self.layer is None else Button("Back to a typical layer", lambda: self._choose(None, None)),
        )
        yield self.memo(
            "heat",
            (scope, self.direction, self.metric),
            lambda: Chart("heat", chart.heatmap(times, self.metric), lambda point: self._choose(*point["customdata"])),
        )
        yield self.memo("kernels", (scope, self.direction, self.rank, self.layer), self._kernels)
        yield Table("layers", times, COLUMNS, lambda row: self._choose(row["rank"], row["layer"]), page_size=8)

    def _kernels(self) -> Chart:
        ranks = self.selection["ranks"] if self.rank is None else self.rank
        kernels = typical_layer(self.profile, ranks, self.selection["steps"], self.direction, self.layer)

        def show(point: dict[str, Any]) -> None:
            self.show_rows(kernels, "The layer's kernels", at=kernels.loc[point["customdata"]].to_dict())

        return Chart("kernels", chart.kernel_bars(kernels), show)

    def _choose(self, rank: int | None, layer: int | None) -> None:
        with self.batch():
            self.rank, self.layer = (None if number is None else int(number) for number in (rank, layer))


def _tiles(times: pd.DataFrame, direction: str) -> Iterator[Tile]:
    if times.empty:
        return
    depths = times.groupby("rank").size()
    with_experts = times[times["blocks"].str.contains("moe")].groupby("rank").size()
    count = str(depths.max()) if depths.min() == depths.max() else f"{depths.min()} to {depths.max()}"
    yield Tile("Layers on a rank", count, f"{with_experts.max()} with experts" if len(with_experts) else "dense")
    kernel_ns, wall_ns = times["kernel_ns"].median(), times["wall_ns"].median()
    yield Tile(f"A {direction} layer", duration(wall_ns), f"{duration(kernel_ns)} of it in kernels")
    worst = times.loc[times["excess_share"].fillna(0).idxmax()]
    if worst["excess_share"] >= ODD:
        where = f"Layer {worst['layer']}, rank {worst['rank']}"
        yield Tile("Stands out", where, f"{percent_change(worst['excess_share'])} of kernel time", "worse")
    else:
        yield Tile("Stands out", "None", f"no layer is {100 * ODD:.0f} % slower than those like it")
