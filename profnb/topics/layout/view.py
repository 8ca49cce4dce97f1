"""A map of the job."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model.ranks import DIMENSIONS
from profnb.model.units import counted
from profnb.query.place import Place
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.topics.layout import chart
from profnb.topics.layout.measures import MEASURES, layout, sizes
from profnb.topics.layout.schedule import pipeline_schedule
from profnb.ui.blocks import Chart, Choice, Controls, Heading
from profnb.ui.cells import Col, percent_change
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table


class LayoutView(ProfileView):
    """The ranks by their place in the parallel layout, coloured by a measure, and the pipeline's schedule."""

    measure = traitlets.Unicode("compute_ns")

    def __init__(
        self,
        profile: Store,
        measure: str = "compute_ns",
        *,
        ranks: Selection = None,
        steps: Selection = None,
        **options: Any,
    ) -> None:
        """Args:
        measure: what colours the map, as for `layout`.
        """
        super().__init__(profile, measure=measure, ranks=ranks, steps=steps, **options)

    def content(self) -> Iterator[Block | None]:
        yield Controls(Choice("measure", "Colour", MEASURES, "list"), self.rank_picker(), self.step_picker())
        choice = self.ranks, self.steps
        ranks = self.memo("ranks", (choice, self.measure), lambda: layout(self.profile, self.measure, **self.selection))
        shape = sizes(ranks) or "No parallel layout is recorded or shows in their communication"
        yield Heading(counted(len(ranks), "rank"), f"{shape}. Click a rank to see its step in the timeline.")
        yield self.memo(
            "map",
            (choice, self.measure),
            lambda: Chart("map", chart.job_map(ranks, self.measure), lambda point: self._show(point["customdata"])),
        )
        if ranks["pp"].nunique() > 1:
            yield self.memo("pipeline", choice, self._pipeline)
        yield Table(
            "ranks",
            ranks.sort_values(self.measure, ascending=False, kind="stable"),
            self._columns(ranks),
            lambda row: self._show(row["rank"]),
            sort=self.measure,
            page_size=8,
        )

    def _columns(self, ranks: pd.DataFrame) -> list[Col | str]:
        known = [Col(name, name) for name in DIMENSIONS if ranks[name].nunique() > 1]
        return [
            "rank",
            *(["host"] if ranks["host"].notna().any() else []),
            *known,
            Col(self.measure, MEASURES[self.measure], bar=True),
            Col("excess_share", "Above its peers", format=percent_change),
        ]

    def _step(self, ranks: Selection) -> int:
        steps = Scope.of(self.profile, ranks, self.steps).step_ids
        return steps[len(steps) // 2]

    def _pipeline(self) -> Chart:
        rows = pipeline_schedule(self.profile, self.ranks, self._step(self.ranks))

        def show(point: dict[str, Any]) -> None:
            self.show_rows(rows, "Passes", rows.loc[[point["customdata"]]].to_dict("records")[0])

        return Chart("pipeline", chart.schedule(rows), show)

    def _show(self, rank: int | None) -> None:
        if rank is not None:
            query = f"SELECT rank, step, start_ns, dur_ns FROM step WHERE step = {self._step(int(rank))}"
            self.show_places([Place.of(row) for row in self.profile.arrow(query, ranks=int(rank)).to_pylist()])
