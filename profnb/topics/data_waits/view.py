"""Where a profile's steps wait for data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.epochs import Dataset
from profnb.epochs.trainer_chart import long_duration
from profnb.epochs.view import Typed, epoch_column
from profnb.model.units import counted, duration
from profnb.query.arguments import one_of
from profnb.query.place import Place
from profnb.store import Selection, Store
from profnb.topics.data_waits import chart as plot
from profnb.topics.data_waits.loader import DATA_CAUSES, loader_time, per_epoch, shifted_lanes
from profnb.ui.blocks import Button, Chart, Choice, Controls, Entry, Heading, Note, Notes, Row, Tile
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

#: Up to so many ranks are all read, since a step may be slow because of a rank that is not shown.
ALL_RANKS = 64
TABLES = {"steps": "All steps", "slow": "Slow steps", "epochs": "Epochs"}
WAITS = [Col("checkpoint_ns"), Col("waiting_ns", "Waiting for data"), Col("blocked_ns", "Waiting for a read")]
LOADER = [Col("step_ns", "Step time"), Col("loader_ns", "Data loader", bar=True), Col("loader_share", "Share")]


class EpochsView(ProfileView):
    """Data-loader time and checkpoint pauses per step and rank; with a dataset, its lanes over the steps."""

    epoch = Typed(int, keep_text=True)
    offset_seconds = Typed(float)
    slow = Typed(float)
    table = traitlets.Unicode("steps")

    def __init__(
        self,
        profile: Store,
        dataset: Dataset | None = None,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        epoch: str | int | None = None,
        offset_seconds: float | None = None,
        slow: float | None = None,
        table: str = "steps",
        **options: Any,
    ) -> None:
        """Each argument but the dataset is a trait that can be set later.

        Args:
            ranks, steps: those to show; by default all.
            dataset, epoch, offset_seconds, slow: as for `loader_time`.
            table: list all `steps`, the `slow` ones, or `epochs`.
        """
        self.dataset = dataset
        self._generation = 0  # counts the clicks on Refresh
        super().__init__(
            profile,
            ranks=ranks,
            steps=steps,
            epoch=epoch,
            offset_seconds=offset_seconds,
            slow=slow,
            table=table,
            **options,
        )

    def content(self) -> Iterator[Block | None]:
        joined = self.dataset is not None
        yield Controls(
            self.rank_picker(),
            self.step_picker(),
            Entry("epoch", "Epochs by", "the dataset" if joined else "range or count", 9),
            Entry("slow", "Slow from × median", "1.2", 4),
            Entry("offset_seconds", "Clock offset, s", "0", 6) if joined else None,
            Button("Refresh", self._reload) if joined else None,
        )
        options = {
            **self.selection,
            "epoch": self.epoch,
            "offset_seconds": self.offset_seconds or 0,
            "slow": 1.2 if self.slow is None else self.slow,
        }
        steps, blocks = self.memo("steps", (options, self._generation), lambda: self._overview(options))
        yield from blocks
        if len(steps):
            yield Controls(Choice("table", "Show", TABLES))
            yield self._table(steps)

    def _reload(self) -> None:
        self._generation += 1
        self.refresh()

    def _overview(self, options: dict[str, Any]) -> tuple[pd.DataFrame, list[Block]]:
        ranks = self.profile.pick_ranks(options["ranks"])
        read: dict[str, Any] = options | {"ranks": None if len(self.profile.registry) <= ALL_RANKS else ranks}
        steps = loader_time(self.profile, self.dataset, **read)
        steps = steps[steps["rank"].isin(ranks)]
        blocks: list[Block] = [Notes(steps)]
        if not steps["loader_ns"].any():
            advice = "Record the CPU activity, or put an MSTX range named dataloader around fetching a batch."
            blocks.append(Note(f"These steps have no data-loader range. {advice}", "warning"))
        if steps.empty:
            return steps, blocks

        def show(point: dict[str, Any]) -> None:
            if isinstance(key := point.get("customdata"), list):
                self._show_step(steps[(steps["rank"] == key[0]) & (steps["step"] == key[1])].iloc[0].to_dict())

        blocks += [self._verdict(steps), Row(*_tiles(steps))]
        if self.dataset is not None and _overlap(
            lanes := shifted_lanes(self.dataset, options["offset_seconds"]), steps
        ):
            figure = plot.over_time(steps, self.profile.origin_ns, lanes, self.dataset.schedule)
            blocks.append(Chart("lanes", figure, show))
        charts = [Chart("bars", plot.step_bars(steps), show)]
        if steps["rank"].nunique() > 1 and steps["loader_ns"].any():
            charts.append(Chart("map", plot.share_map(steps)))
        return steps, [*blocks, Row(*charts)]

    def _verdict(self, steps: pd.DataFrame) -> Heading:
        slow, hint = _slowest_first(steps), "Click a step to see it in the timeline."
        if slow.empty:
            return Heading("No step is slow" if steps["step"].nunique() > 1 else "One step", hint)
        worst = slow.iloc[0]
        text = f"Step {worst['step']} took {duration(worst['excess_ns'])} longer on rank {worst['rank']}: "
        detail = f"{counted(slow['step'].nunique(), 'slow step')}"
        if self.dataset is not None:
            detail += f", {slow[slow['cause'].isin(DATA_CAUSES)]['step'].nunique():,} while the trainer waited for data"
        return Heading(
            text + ("not because of data" if worst["cause"] == "other" else worst["cause"]), f"{detail}. {hint}"
        )

    def _table(self, steps: pd.DataFrame) -> Table:
        dated = self.dataset is not None and self.epoch is None and steps["freshness_ns"].notna().any()
        epoch = epoch_column(self.dataset.schedule) if self.dataset is not None and dated else Col("epoch", format=str)
        key: list[Any] = ["rank", *([epoch] if steps["epoch"].notna().any() else [])]
        if one_of(self.table, TABLES, "table") == "epochs":
            counts = [Col("first_step"), Col("steps"), Col("slow_steps")]
            return Table("epochs", per_epoch(steps), [*key, *counts, *LOADER, *WAITS], page_size=12)
        rows = steps if self.table == "steps" else _slowest_first(steps)
        more = [Col("loading_ns"), Col("freshness_ns", "Data age", format=long_duration)]
        columns = [*key, "step", Col("cause", "Slow because"), *LOADER, *WAITS, *more]
        return Table(self.table, rows, columns, self._show_step, page_size=12, empty="No step is slow.")

    def _show_step(self, row: dict[str, Any]) -> None:
        """With the gap before it, in which the loader may have run."""
        start = int(row["start_ns"])
        place = Place(int(row["rank"]), start - int(row["gap_ns"]), start + int(row["step_ns"]), step=int(row["step"]))
        self.show_places([place], title=f"Step {row['step']}")


def _overlap(lanes: pd.DataFrame, steps: pd.DataFrame) -> bool:
    """If they do not, `loader_time` has a note on it."""
    first, last = steps["start_ns"].min(), (steps["start_ns"] + steps["step_ns"]).max()
    return bool(((lanes["start_ns"] <= last) & (lanes["start_ns"] + lanes["dur_ns"] >= first)).any())


def _slowest_first(steps: pd.DataFrame) -> pd.DataFrame:
    """The slow steps; within each, the ranks that caused it come before those that waited for them."""
    slow = steps[steps["is_slow"]]
    worst = slow.groupby("step")["excess_ns"].transform("max")
    bystander = slow["cause"].str.startswith("another") | (slow["cause"] == "other")
    keys = slow.assign(worst=-worst, bystander=bystander).sort_values(["worst", "step", "bystander", "rank"])
    return slow.loc[keys.index]


def _tiles(steps: pd.DataFrame) -> Iterator[Tile]:
    total, ranks = max((steps["step_ns"] + steps["gap_ns"]).sum(), 1), steps["rank"].nunique()
    for column in (LOADER[1], *WAITS):
        if column.name in steps:
            spent = steps[column.name].sum()
            detail = f"{'per rank, ' if ranks > 1 else ''}{spent / total * 100:.1f} % of the time"
            yield Tile(column.title, duration(spent / ranks), detail, "worse" if spent > total * 0.1 else "")
