"""Traces as boxes, lines and dots, in the numbers of their axes."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from profnb.ui import colours
from profnb.ui.svg.axes import Axis
from profnb.ui.svg.ink import Shades, at, each, words

Trace = dict[str, Any]
Point = tuple[float, float]
TOTALS = {"increasing": colours.WORSE, "decreasing": colours.BETTER, "totals": colours.BLUE}
HEATMAP_CELLS, LABELLED_CELLS = 128, 16


class Box(NamedTuple):
    x0: float
    x1: float
    y0: float
    y1: float
    colour: str
    text: str = ""


@dataclass
class Marks:
    """What one trace draws. Boxes grow along x if `horizontal`."""

    trace: Trace
    colour: str
    horizontal: bool = False
    boxes: list[Box] = field(default_factory=list)
    line: list[Point] = field(default_factory=list)  # NaN breaks it
    floor: list[Point] = field(default_factory=list)  # the area between this and `line` is filled
    dots: list[tuple[float, float, float, str, str]] = field(default_factory=list)  # x, y, size, colour, text
    is_stroked: bool = True
    shades: Shades | None = None

    def box(self, across: Point, along: Point, colour: str, text: str = "") -> None:
        if all(map(math.isfinite, (*across, *along))):
            x, y = (along, across) if self.horizontal else (across, along)
            self.boxes.append(Box(*x, *y, colour, text))

    def numbers(self, letter: str) -> list[float]:
        i = "xy".index(letter)
        points = itertools.chain(self.line, self.floor, self.dots)
        return [*(point[i] for point in points), *(n for box in self.boxes for n in box[2 * i : 2 * i + 2])]  # type: ignore


def values(trace: Trace, letter: str) -> list[Any]:
    """A trace's x or y, which plotly counts up from `x0` or `y0` where it is left out."""
    if isinstance(given := trace.get(letter), list):
        return given
    if grid := trace.get("z"):
        count = len(grid[0] if letter == "x" else grid)
    elif trace["type"] in ("box", "histogram") and "median" not in trace:
        count = len(trace.get("x") or trace.get("y") or ())
        return [trace.get(f"{letter}0", trace.get("name", " "))] * count if trace["type"] == "box" else []
    else:
        count = len(trace.get("x") or trace.get("y") or trace.get("median") or ())
    return [trace.get(f"{letter}0", 0) + i * trace.get(f"d{letter}", 1) for i in range(count)]


def _spacing(positions: list[float]) -> float:
    known = sorted({position for position in positions if not math.isnan(position)})
    return min((b - a for a, b in itertools.pairwise(known)), default=1)


class Panel:
    """The traces that share two axes, and so stack or stand side by side."""

    def __init__(self, x: Axis, y: Axis, layout: dict[str, Any]) -> None:
        self.x, self.y, self.layout = x, y, layout
        self.marks: list[Marks] = []
        self._tops: dict[tuple[Any, ...], float] = defaultdict(float)

    def build(self, traces: list[tuple[Trace, str]]) -> None:
        self._traces = [trace for trace, _ in traces]
        self._bin()
        bars = [trace for trace in self._traces if trace["type"] in ("bar", "waterfall")]
        self._slot = _spacing([position for trace in bars for position in self._sides(trace)[0]])
        self._groups = list(dict.fromkeys(trace.get("offsetgroup") or id(trace) for trace in bars))
        for trace, colour in traces:
            own = (at(trace, path) for path in ("marker.color", "line.color", "fillcolor"))
            marks = Marks(trace, next((c for c in own if isinstance(c, str)), colour), _is_horizontal(trace))
            DRAWERS[trace["type"]](self, marks)
            self.marks.append(marks)

    def _sides(self, trace: Trace) -> tuple[list[float], list[float]]:
        """Positions, and the values at them."""
        x, y = list(map(self.x.number, values(trace, "x"))), list(map(self.y.number, values(trace, "y")))
        return (y, x) if _is_horizontal(trace) else (x, y)

    def _bin(self) -> None:
        """Histograms become bars over shared bins."""
        histograms = [(trace, *self._sides(trace)) for trace in self._traces if trace["type"] == "histogram"]
        pooled = [position for _, positions, _ in histograms for position in positions if not math.isnan(position)]
        for trace, positions, weights in histograms:
            across, along = "yx" if (horizontal := _is_horizontal(trace)) else "xy"
            if names := list(getattr(self, across).categories):
                edges = np.arange(len(names) + 1) - 0.5
            else:
                edges = np.histogram_bin_edges(pooled, trace.get(f"nbins{across}") or "sturges")
            summed = weights if trace.get("histfunc") == "sum" and weights else None
            heights = np.histogram(positions, edges, weights=summed)[0].tolist()
            centres = names or ((edges[1:] + edges[:-1]) / 2).tolist()
            trace.update({across: centres, along: heights, "type": "bar", "orientation": "h" if horizontal else "v"})

    def _colours(self, marks: Marks, count: int) -> list[str]:
        marker = marks.trace.get("marker", {})
        colours = each(marker.get("color", marks.colour), count)
        if not any(isinstance(colour, (int, float)) for colour in colours):
            return [colour or marks.colour for colour in colours]
        shades = self._shades(marks, marker, colours, False)
        return [shades(colour) for colour in colours]

    def _shades(self, marks: Marks, options: dict[str, Any], numbers: list[Any], has_bar: bool) -> Shades:
        if "coloraxis" in options:
            options, has_bar = self.layout.get(options["coloraxis"], {}), True
        shades = Shades(options, numbers, at(self.layout, "template.layout.colorscale.sequential", colours.SEQUENTIAL))
        marks.shades = shades if options.get("showscale", has_bar) else None
        return shades

    def bar(self, marks: Marks) -> None:
        trace, mode = marks.trace, self.layout.get("barmode", "group")
        positions, sizes = self._sides(trace)
        count, along = len(positions), self.x if marks.horizontal else self.y
        colours, texts = self._colours(marks, count), _texts(trace, count)
        room, shift = self._slot * (1 - self.layout.get("bargap", 0.2)), 0.0
        if mode == "group" and "offset" not in trace:
            room /= len(self._groups)
            shift = (self._groups.index(trace.get("offsetgroup") or id(trace)) - (len(self._groups) - 1) / 2) * room
        shapes = (each(trace.get(name), count) for name in ("base", "width", "offset"))
        for position, size, colour, text, base, width, offset in zip(
            positions, sizes, colours, texts, *shapes, strict=False
        ):
            if math.isnan(size):
                continue
            start = 0.0 if base is None else along.number(base)
            if base is None and mode in ("stack", "relative"):
                key = (trace.get("offsetgroup"), position, mode == "relative" and size < 0)
                start = self._tops[key]
                self._tops[key] += size
            width = room if width is None else width
            edge = position + (shift - width / 2 if offset is None else offset)
            marks.box((edge, edge + width), (start, start + size), colour, text)

    def waterfall(self, marks: Marks) -> None:
        trace = marks.trace
        positions, sizes = self._sides(trace)
        level = floor = trace.get("base", 0)
        measures, texts = each(trace.get("measure"), len(positions)), _texts(trace, len(positions))
        for position, size, measure, text in zip(positions, sizes, measures, texts, strict=False):
            size = 0 if math.isnan(size) else size
            start, kind = floor, "totals"
            if measure == "absolute":
                level = floor + size
            elif measure != "total":
                start, level, kind = level, level + size, "increasing" if size > 0 else "decreasing"
            colour = at(trace, f"{kind}.marker.color", TOTALS[kind])
            marks.box((position - self._slot * 0.4, position + self._slot * 0.4), (start, level), colour, text)

    def box(self, marks: Marks) -> None:
        trace = marks.trace
        positions, numbers = self._sides(trace)
        if "median" in trace:
            names = ("lowerfence", "q1", "median", "q3", "upperfence")
            columns = [trace.get(name) or trace["q1" if name == "lowerfence" else "q3"] for name in names]
            rows = dict(zip(positions, zip(*columns, strict=False), strict=False))
        else:
            samples = defaultdict(list)
            for position, number in zip(positions, numbers, strict=False):
                samples[position].append(number)
            rows = {position: tuple(np.nanpercentile(s, [0, 25, 50, 75, 100])) for position, s in samples.items()}
        half, gap = _spacing(list(rows)) * 0.25, (math.nan, math.nan)
        for position, row in rows.items():
            low, q1, median, q3, high = (math.nan if number is None else number for number in row)
            marks.box((position - half, position + half), (q1, q3), marks.colour)
            strokes = [(position, low), (position, q1), gap, (position, q3), (position, high), gap]
            strokes += [(position - half, median), (position + half, median), gap]
            marks.line += [(b, a) if marks.horizontal else (a, b) for a, b in strokes]

    def scatter(self, marks: Marks) -> None:
        trace, marks.horizontal = marks.trace, False
        trace.pop("orientation", None)
        points = list(zip(*self._sides(trace), strict=False))
        fill = trace.get("fill", "tonexty" if trace.get("stackgroup") else "none")
        floor = [(x, 0.0) for x, _ in points]
        if group := trace.get("stackgroup"):
            floor = [(x, self._tops[group, x]) for x, _ in points]
            points = [
                (x, under + (0 if math.isnan(y) else y)) for (x, y), (_, under) in zip(points, floor, strict=True)
            ]
            self._tops.update({(group, x): y for x, y in points})
        elif fill == "tonexty" and self.marks:
            floor = self.marks[-1].line
        mode = trace.get("mode", "lines" if len(points) >= 20 or group else "lines+markers")
        shape = at(trace, "line.shape")
        marks.is_stroked = "lines" in mode
        if marks.is_stroked or fill != "none":
            marks.line = _stepped(points, shape)
            marks.floor = [] if fill == "none" else points[:1] if fill == "toself" else _stepped(floor, shape)
        if "markers" in mode or "text" in mode:
            sizes = each(at(trace, "marker.size", 6), len(points))
            if at(trace, "marker.sizemode") == "area":
                sizes = [math.sqrt(2 * (size or 0) / at(trace, "marker.sizeref", 1)) for size in sizes]
            texts = each(trace.get("text") if "text" in mode else None, len(points))
            dots = zip(points, sizes, self._colours(marks, len(points)), texts, strict=True)
            marks.dots = [
                (x, y, (size or 0) if "markers" in mode else 0, colour, words(text))
                for (x, y), size, colour, text in dots
                if not math.isnan(x + y)
            ]

    def heatmap(self, marks: Marks) -> None:
        """Where cells are too many to tell apart, the largest of them shows."""
        trace, marks.horizontal = marks.trace, True
        grid = np.array(trace.get("z") or [[]], dtype=float)
        if grid.ndim != 2 or not grid.size:
            return
        shades = self._shades(marks, trace, grid[np.isfinite(grid)].tolist(), True)
        trace["textposition"] = "inside"
        is_labelled = trace.get("texttemplate") and max(grid.shape) <= LABELLED_CELLS and "%{z" in trace["texttemplate"]
        spans = []
        for dimension, (axis, letter) in enumerate(((self.y, "y"), (self.x, "x"))):
            edges = _edges([axis.number(value) for value in values(trace, letter)], grid.shape[dimension])
            firsts = np.arange(0, grid.shape[dimension], math.ceil(grid.shape[dimension] / HEATMAP_CELLS))
            grid = np.fmax.reduceat(grid, firsts, dimension)
            spans.append(list(itertools.pairwise([*(edges[i] for i in firsts), edges[-1]])))
        for rows, numbers in zip(spans[0], grid.tolist(), strict=True):
            for columns, number in zip(spans[1], numbers, strict=True):
                if not math.isnan(number):
                    marks.box(rows, columns, shades(number), f"{number:.3g}" if is_labelled else "")


DRAWERS: dict[str, Callable[[Panel, Marks], None]] = {
    "bar": Panel.bar,
    "histogram": Panel.bar,
    "waterfall": Panel.waterfall,
    "box": Panel.box,
    "scatter": Panel.scatter,
    "scattergl": Panel.scatter,
    "heatmap": Panel.heatmap,
}


def _is_horizontal(trace: Trace) -> bool:
    only = {"box": "x", "bar": "x", "histogram": "y"}.get(trace["type"])
    implied = {letter for letter in "xy" if letter in trace} == {only} and "median" not in trace
    return trace.get("orientation", "h" if implied else "v") == "h"


def _texts(trace: Trace, count: int) -> list[str]:
    return [words(text) for text in each(None if trace.get("textposition") == "none" else trace.get("text"), count)]


def _stepped(points: list[Point], shape: str | None) -> list[Point]:
    if shape not in ("hv", "vh"):
        return points
    turns = (((b[0], a[1]) if shape == "hv" else (a[0], b[1]), b) for a, b in itertools.pairwise(points))
    return [*points[:1], *itertools.chain.from_iterable(turns)]


def _edges(centres: list[float], count: int) -> list[float]:
    if len(centres) > count:
        return centres[: count + 1]
    if len(centres) < max(count, 2):
        return [(centres or [0])[0] + i - 0.5 for i in range(count + 1)]
    inner = [(a + b) / 2 for a, b in itertools.pairwise(centres)]
    return [2 * centres[0] - inner[0], *inner, 2 * centres[-1] - inner[-1]]
