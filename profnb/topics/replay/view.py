"""Sliders for what holds a step up, and the step that they would give."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import traitlets

from profnb.model.units import duration
from profnb.query.analysis import left_out, noted
from profnb.store import Selection, Store
from profnb.store.selection import spell
from profnb.topics.replay import chart
from profnb.topics.replay.change import Change
from profnb.topics.replay.path import GROUPINGS, places, summed, with_operator
from profnb.topics.replay.replay import Replay
from profnb.topics.replay.sliders import WORDS, Item, Slider, Sliders, largest, time_by_item
from profnb.topics.replay.stretches import ABSENT, stretches
from profnb.topics.replay.what_if import ALL, Factors, by_key, described, dimensions
from profnb.ui.blocks import Button, Chart, Choice, Controls, Entry, Group, Heading, Note, Row, Tile
from profnb.ui.cells import Col, is_missing
from profnb.ui.page import Block
from profnb.ui.profile import MOST_PLACES, ProfileView
from profnb.ui.table import Table

#: Few steps, so that a slider answers at once.
MOST_STEPS = 12
SLIDERS, NEW_SLIDERS, PATH_ROWS = 7, 3, 8


class Recorded(NamedTuple):
    replay: Replay
    path: pd.DataFrame
    dimensions: list[str]


class Predicted(NamedTuple):
    change: Change
    steps: pd.DataFrame
    path: pd.DataFrame


class WhatIfView(ProfileView):
    """Sliders for the largest items on the critical path. `frame` is `what_if` for their positions."""

    main_table = "steps"

    factors = traitlets.Dict(help="The arguments `ops`, `comm` and `idle` of `what_if`")
    even = traitlets.Any(False)
    only = traitlets.Unicode()
    by = traitlets.Enum(list(GROUPINGS), "operator")

    def __init__(
        self,
        profile: Store,
        *,
        ops: Factors = None,
        comm: Factors = None,
        idle: Factors = None,
        even: bool | str = False,
        only: Selection = None,
        steps: Selection = None,
        by: str = "operator",
        lean: bool = False,
        **options: Any,
    ) -> None:
        """Args:
        ops, comm, idle, even, only, steps: the change to begin with, as for `what_if`.
        by: how the critical path is summed: by `operator`, `block`, `kind` or `rank`.
        lean: reads far less, as `findings` does: no blocks, and a large capture's task queue counts as the host.
        """
        self._lean = lean
        self._offered: list[Item] = []
        self._offered_for: object = None
        if only is not None and not isinstance(only, str):
            ranks = profile.pick_ranks(only)
            only = spell(ranks, limit=len(ranks))
        factors = {"ops": ops, "comm": comm, "idle": idle}
        super().__init__(profile, steps=steps, by=by, factors=factors, even=even, only=only or "", **options)

    def content(self) -> Iterator[Block | None]:
        try:
            recorded = self.soon("recorded", self.steps, partial(_read, self.profile, self.steps or None, self._lean))
        except Exception:
            yield self._controls(None)
            raise
        yield self._controls(recorded)
        if recorded is None:
            yield Note("Working out what waits for what…")
            return
        arguments = (self.steps, *(self._factors(name) for name in WORDS), self.even, self.only)
        predicted = self.memo("predicted", arguments, partial(self._predict, recorded))
        yield _tiles(recorded, predicted, self._is_changed())
        yield Row(self._sliders(recorded, predicted), self._path_table(recorded, predicted))
        graph = recorded.replay.graphs[chart.median_at(recorded.replay.step_ns)]
        draw = partial(chart.timelines, recorded.replay, graph, predicted.change)
        yield self.memo("timelines", arguments, lambda: Chart("timelines", draw()), may_lag=True)
        columns: list[Col | str] = [
            "step",
            Col("step_ns", "Recorded"),
            "predicted_ns",
            Col("low_ns", "At best"),
            Col("high_ns", "At worst"),
        ]
        yield Table("steps", predicted.steps, columns, page_size=6)

    def _controls(self, recorded: Recorded | None) -> Controls:
        evenings: dict[Any, str] = {False: "no", True: "equal kernels"}
        evenings |= {name: f"ranks along {name}" for name in (recorded.dimensions if recorded else ())}
        has_ranks = len(self.profile.registry) > 1
        return Controls(
            Choice("even", "Even out", evenings, "list"),
            Entry("only", "Change only ranks", "all", 7) if has_ranks else None,
            self.step_picker(),
            Button("Reset", self._reset, enabled=self._is_changed() or bool(self.only)),
        )

    def _factors(self, argument: str) -> dict[Any, float]:
        return by_key(self.factors.get(argument), argument)

    def _is_changed(self) -> bool:
        return bool(self.even) or any(value != 1 for argument in WORDS for value in self._factors(argument).values())

    def _move(self, item: Item, factor: float) -> None:
        factors = self._factors(item.argument) | {item.key: factor}
        self.factors = self.factors | {item.argument: {key: value for key, value in factors.items() if value != 1}}

    def _reset(self) -> None:
        self.factors, self.even, self.only = {}, False, ""

    def _predict(self, recorded: Recorded) -> Predicted:
        replay = recorded.replay
        ops, comm, idle = (self._factors(argument) for argument in WORDS)
        change = described(replay, ops, comm, idle, self.even, self.only or None)
        steps = replay.predict(change)
        steps.attrs = {"analysis": "what_if", "warnings": list(left_out(self.profile))}
        path = stretches(replay, change) if self._is_changed() else recorded.path
        return Predicted(change, noted(steps, *steps.attrs["warnings"], *replay.notes), path)

    def _sliders(self, recorded: Recorded, predicted: Predicted) -> Block:
        """Sliders stay where they are. What becomes a bottleneck gets one below them."""
        kernels_by = "block" if self.by == "block" else "op_type"
        layout = (self.steps, kernels_by)
        times = self.memo("items", layout, partial(time_by_item, recorded.path, kernels_by))
        if self._offered_for != layout:
            wholes = [Item(argument, ALL) for argument in WORDS if Item(argument, ALL) in times or argument == "ops"]
            self._offered_for, self._offered = layout, [*wholes, *largest(times, SLIDERS)]
        factors = {Item(argument, key): value for argument in WORDS for key, value in self._factors(argument).items()}
        new = largest(time_by_item(predicted.path, kernels_by), NEW_SLIDERS) if self._is_changed() else []
        self._offered = list(dict.fromkeys([*self._offered, *factors, *new]))
        sliders = [Slider(item, times.get(item), factors.get(item, 1.0)) for item in self._offered]
        heading = Heading("Changes", "Time on the critical path, and how much of its time each item would take.")
        return Group(heading, Sliders(sliders, self._move))

    def _path_table(self, recorded: Recorded, predicted: Predicted) -> Block:
        keys = GROUPINGS[self.by]
        rows = self.memo("sums", (self.steps, self.by), partial(summed, recorded.path, keys))
        columns: list[Col | str] = [*keys[::-1], Col("path_ns", "Recorded", bar=True), "share"]
        if self.by == "rank":
            columns[:2] = keys
        if self._is_changed():
            after = summed(predicted.path, keys)[[*keys, "path_ns"]].rename(columns={"path_ns": "predicted_ns"})
            rows = rows.merge(after, "outer", keys).fillna({"path_ns": 0, "predicted_ns": 0})
            rows = rows.sort_values(["predicted_ns", "path_ns"], ascending=False, ignore_index=True)
            columns[-1] = Col("predicted_ns", bar=True)
        groupings = {name: name.capitalize() for name in GROUPINGS}
        if recorded.path["block"].isna().all() and self.by != "block":
            del groupings["block"]
        return Group(
            Heading("Critical path", "Per step. Click a row to walk along its stretches in the timeline."),
            Controls(Choice("by", "By", groupings)),
            Table(
                "path",
                rows,
                columns,
                on_click=partial(self._walk, recorded.path, keys),
                can_click=lambda row: row["path_ns"] > 0,
                page_size=PATH_ROWS,
            ),
        )

    def _walk(self, path: pd.DataFrame, keys: list[str], row: dict[str, Any]) -> None:
        """Opens the timeline on the longest of a row's stretches."""
        path = with_operator(path)
        for key in keys:
            path = path[path[key].isna() if is_missing(row[key]) else path[key] == row[key]]
        path = path.nlargest(MOST_PLACES, "dur_ns").sort_index()
        self.show_places(places(path), int(path["dur_ns"].argmax()), f"{row[keys[-1]]} on the critical path")


def _read(store: Store, steps: Selection, lean: bool) -> Recorded:
    replay = Replay.of(store, steps, MOST_STEPS, lean=lean)
    return Recorded(replay, stretches(replay), dimensions(replay))


def _tiles(recorded: Recorded, predicted: Predicted, is_changed: bool) -> Row:
    mean = predicted.steps.mean()
    count = len(predicted.steps)
    tiles = [Tile("Recorded step", duration(mean["step_ns"]), f"mean of {count} steps" if count > 1 else "one step")]
    if is_changed:
        difference = mean["predicted_ns"] - mean["step_ns"]
        share = difference / max(mean["step_ns"], 1)
        tone: Any = "" if abs(share) < 0.0005 else "better" if share < 0 else "worse"
        spread = f"between {duration(mean['low_ns'])} and {duration(mean['high_ns'])}"
        tiles.append(Tile("Predicted step", duration(mean["predicted_ns"]), spread, tone))
        tiles.append(Tile("Change", f"{100 * share:+.1f} %", duration(difference, signed=True), tone))
    else:
        tiles += [Tile("Predicted step", "–", "move a slider"), Tile("Change", "–")]
    for top in summed(predicted.path, GROUPINGS["operator"]).head(1).itertuples():
        name = "missing rank" if top.operator == ABSENT else top.operator
        shortened = name if len(name) <= 24 else f"{name[:23]}…"
        label = "Bottleneck afterwards" if is_changed else "Bottleneck"
        tiles.append(Tile(label, shortened, f"{top.kind}, {100 * top.share:.0f} % of the path"))
    return Row(*tiles)
