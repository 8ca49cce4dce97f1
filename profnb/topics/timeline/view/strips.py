"""Strips: one row's bars, a group's activity or a counter's curve across a window, and their binary form."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from profnb.store.job import RankJob
from profnb.topics.timeline import drawing
from profnb.topics.timeline.chart import colour_of
from profnb.topics.timeline.drawing import Curve
from profnb.topics.timeline.tables.bars import Bars, Grid
from profnb.topics.timeline.tables.families import NUMBER_BITS
from profnb.topics.timeline.view.scene import Scene, own
from profnb.topics.timeline.view.tree import Line

#: A `key`, and `bars` (a track and depth), `activity` (a list of them) or `curve` (a track).
Item = dict[str, Any]
MAX_WIDTH = 4000  # a grid has up to twice as many pixels
PARTS_OF_PIXEL = 8
NAME_CHARACTERS = 160
STRIP_BYTES = 200


class Strip(NamedTuple):
    key: str
    grid: Grid  # in its rank's time
    shift: int
    content: Any  # Bars, a Curve, or each pixel's busy share


def items_of(line: Line) -> Iterator[Item]:
    """What a row draws. `timeline-layout.js` uses the same keys."""
    node = line.node
    if "unit" in node:
        yield {"key": node["key"], "curve": node["track"]}
    elif "track" in node:
        yield from ({"key": f"{node['key']}:{depth}", "bars": [node["track"], depth]} for depth in range(line.rows))
    elif not line.is_open:
        yield from ({"key": f"{node['key']}:{colour}", "activity": rows} for colour, rows in node.get("layers", ()))


def read(scene: Scene, items: list[Item], window: tuple[int, int], width: float) -> list[Strip]:
    """The strips of items whose lanes are loaded, in their order."""
    by_rank = defaultdict(list)
    for item in items:
        if lane := scene.by_track.get(item["curve"] if "curve" in item else _rows(item)[0][0]):
            by_rank[lane["rank"]].append(item)
    strips = {}
    for rank, wanted in by_rank.items():
        shift = scene.shift(rank)
        grid = Grid.snapped(window[0] - shift, window[1] - shift, width)
        for item, content in zip(
            wanted, scene.store(rank).per_rank(_read, grid, wanted, ranks=own(rank))[own(rank)], strict=True
        ):
            strips[item["key"]] = Strip(item["key"], grid, shift, content)
    return [strips[item["key"]] for item in items if item["key"] in strips]


def _rows(item: Item) -> list[drawing.Row]:
    return [(track, depth) for track, depth in ([item["bars"]] if "bars" in item else item.get("activity", ()))]


def _read(job: RankJob, grid: Grid, items: list[Item]) -> list[Any]:
    bars = drawing.row_bars(job, grid, {(own(track), depth) for item in items for track, depth in _rows(item)})

    def content(item: Item) -> Any:
        if "curve" in item:
            return drawing.curve(job, grid, own(item["curve"]))
        rows = [bars[own(track), depth] for track, depth in _rows(item)]
        if "bars" in item:
            return rows[0]
        busy = np.sum([row.coverage(grid) for row in rows], axis=0)
        return busy / max(1, busy.max())

    return [content(item) for item in items]


def pack(
    strips: list[Strip], origin_ns: int, budget: float = np.inf, *, exact: bool = False
) -> tuple[Any, list[bytes]]:
    """As many strips as fit in `budget` bytes, as a header and a buffer for each column.

    A bar's edges count eighths of a pixel from its strip's start, cut at the strip's ends; if `exact`, nanoseconds.
    """
    columns: dict[str, list[Any]] = defaultdict(list)
    names: dict[str, int] = {}
    heads: list[dict[str, Any]] = []
    size = 0
    for strip in strips:
        grid, content, known = strip.grid, strip.content, len(names)
        start = grid.start_ns + strip.shift - origin_ns
        head = {"key": strip.key, "start": start, "end": start + grid.width * grid.pixel_ns, "pixel": grid.pixel_ns}
        if isinstance(content, Bars):
            head["unit"] = unit = 1 if exact else grid.pixel_ns / PARTS_OF_PIXEL
            head["reduced"] = bool((content.merged > 1).any())
            codes, distinct = pd.factorize(content.name)
            places = np.array([names.setdefault(name, len(names)) for name in distinct], np.int64)
            size += sum(len(name[:NAME_CHARACTERS].encode()) + 8 for name in distinct[places >= known])
            new = _bar_columns(content, grid, unit, exact) | {"name": places[codes].astype("u4" if exact else "u2")}
        elif isinstance(content, Curve):
            head["scale"] = content.scale
            samples = {"time": content.ts_ns - grid.start_ns, "low": content.low, "high": content.high}
            new = {name: values.astype("f8") for name, values in (samples | {"last": content.last}).items()}
        else:
            new = {"busy": np.ceil(content * 255).astype("u1")}
        size += STRIP_BYTES + sum(column.nbytes for column in new.values())
        if heads and size > budget:
            names = dict(list(names.items())[:known])
            break
        heads.append(head | {"columns": list(new), "count": len(next(iter(new.values())))})
        for name, column in new.items():
            columns[name].append(column)
    joined = {name: np.concatenate(parts) for name, parts in columns.items()}
    header = {
        "strips": heads,
        "types": {name: column.dtype.name for name, column in joined.items()},
        "names": [name[:NAME_CHARACTERS] for name in names],
        "colours": [colour_of(name) for name in names],
    }
    return header, [column.tobytes() for column in joined.values()]


def _bar_columns(bars: Bars, grid: Grid, unit: float, exact: bool) -> dict[str, Any]:
    starts = bars.start_ns - grid.start_ns
    edges = {"from": starts, "to": starts + bars.dur_ns}
    if not exact:
        edges = {name: np.rint(np.clip(times / unit, 0, grid.width * PARTS_OF_PIXEL)) for name, times in edges.items()}
    return {name: times.astype("f8" if exact else "u2") for name, times in edges.items()} | {
        "duration": bars.dur_ns.astype("f4"),
        "number": (bars.slice_id % (1 << NUMBER_BITS)).astype("u4"),
        "merged": np.minimum(bars.merged, 2**16 - 1).astype("u2"),
        "fill": (np.minimum(bars.busy_ns / grid.pixel_ns, 1) * 255).astype("u1"),
    }
