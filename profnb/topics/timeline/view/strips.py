"""Strips: one row's bars, a group's activity or a counter's curve across a window, and their binary form."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from profnb.store.job import RankJob
from profnb.topics.timeline import drawing, slices
from profnb.topics.timeline.chart import colour_of
from profnb.topics.timeline.drawing import Curve
from profnb.topics.timeline.lanes import Lanes
from profnb.topics.timeline.tables.bars import Bars, Grid
from profnb.topics.timeline.tables.families import NUMBER_BITS
from profnb.topics.timeline.view.scene import Scene, own
from profnb.topics.timeline.view.state import Span, State
from profnb.topics.timeline.view.tree import Line, Tree

#: A `key`, and `bars` (a track and depth), `activity` (a list of them) or `curve` (a track).
Item = dict[str, Any]
MAX_WIDTH = 4000  # a grid has up to twice as many pixels
PARTS_OF_PIXEL = 8
NAME_BYTES = 8  # beside its text
FRAME_PIXELS = 1000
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


def read(scene: Scene, state: State, items: list[Item], window: Span, width: float) -> list[Strip]:
    """The strips of items whose lanes are loaded, in their order."""
    strips = {}
    by_rank = defaultdict(list)
    for item in items:
        track = item["curve"] if "curve" in item else _rows(item)[0][0]
        if state.walk and track in state.walk.trail.lanes:
            grid = Grid.snapped(*window, width)
            strips[item["key"]] = Strip(item["key"], grid, 0, state.walk.trail.bars(track, grid, state.shift))
        elif lane := scene.by_track.get(track):
            by_rank[lane["rank"]].append(item)
    for rank, wanted in by_rank.items():
        grid = Grid.snapped(*state.own_times(window, rank), width)
        contents = scene.store(rank).per_rank(_read, grid, wanted, ranks=own(rank))[own(rank)]
        for item, content in zip(wanted, contents, strict=True):
            strips[item["key"]] = Strip(item["key"], grid, state.shift(rank), content)
    return [strips[item["key"]] for item in items if item["key"] in strips]


def bars_on_screen(tree: Tree) -> pd.DataFrame:
    """Those of the profile's own lanes, as `slices(width=)` gives them."""
    scene, state = tree.scene, tree.state
    tracks = [line.node.get("track", -1) for line in tree.on_screen() if not line.node.get("fixed")]
    tracks = [track for track in tracks if track >= 0]
    frames = []
    for rank in sorted({scene.by_track[track]["rank"] for track in tracks} or tree.first_ranks[:1]):
        grid = Grid.snapped(*state.own_times(state.window or scene.extent(state), rank), FRAME_PIXELS)
        frames.append(slices.bars(Lanes.of(scene.profile, tracks, rank, None), grid))
    return pd.concat(frames, ignore_index=True)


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
        new_names = [name for name in _names_in(strip) if name not in names]
        numbers = {name: number for number, name in enumerate(new_names, len(names))}
        head, new = _packed(strip, origin_ns, ChainMap(names, numbers), exact)
        size += STRIP_BYTES + sum(column.nbytes for column in new.values())
        size += sum(len(name.encode()) + NAME_BYTES for name in new_names)
        if heads and size > budget:
            break
        names |= numbers
        heads.append(head)
        for name, column in new.items():
            columns[name].append(column)
    joined = {name: np.concatenate(parts) for name, parts in columns.items()}
    header = {
        "strips": heads,
        "types": {name: column.dtype.name for name, column in joined.items()},
        "names": list(names),
        "colours": [colour_of(name) for name in names],
    }
    return header, [column.tobytes() for column in joined.values()]


def _names_in(strip: Strip) -> list[str]:
    return list(pd.unique(strip.content.name)) if isinstance(strip.content, Bars) else []


def _packed(strip: Strip, origin_ns: int, names: Mapping[str, int], exact: bool) -> tuple[Item, dict[str, Any]]:
    """A strip's part of the header, and its columns."""
    grid, content = strip.grid, strip.content
    start = grid.start_ns + strip.shift - origin_ns
    head = {"key": strip.key, "start": start, "end": start + grid.width * grid.pixel_ns, "pixel": grid.pixel_ns}
    if isinstance(content, Bars):
        unit = 1 if exact else grid.pixel_ns / PARTS_OF_PIXEL
        head |= {"unit": unit, "reduced": bool((content.merged > 1).any())}
        codes, distinct = pd.factorize(content.name)
        numbers = np.array([names[name] for name in distinct], "u4" if exact else "u2")
        columns = _bar_columns(content, grid, unit, exact) | {"name": numbers[codes]}
    elif isinstance(content, Curve):
        head["scale"] = content.scale
        times = (content.ts_ns - grid.start_ns).astype("f8")
        columns = {"time": times, "low": content.low, "high": content.high, "last": content.last}
    else:
        columns = {"busy": np.ceil(content * 255).astype("u1")}
    return head | {"columns": list(columns), "count": len(next(iter(columns.values())))}, columns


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
