"""Marks in pixels. Detail finer than `grain` pixels is merged, which bounds the picture's size."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from profnb.ui.svg.axes import Axis
from profnb.ui.svg.ink import CHARACTER, DASHES, LINE, at, contrasting, element, fitted, label, short, width_of
from profnb.ui.svg.marks import Marks, Point

MAX_LABELS = 200
MAX_POINTS = 8_000


def paint(marks: Marks, x: Axis, y: Axis, grain: float) -> str:
    opacity = marks.trace.get("opacity", at(marks.trace, "marker.opacity"))
    drawn = "".join([*_boxes(marks, x, y, grain), *_lines(marks, x, y, grain), *_dots(marks, x, y, grain)])
    texts = "".join(itertools.islice(filter(None, _labels(marks, x, y)), MAX_LABELS))
    return element("g", drawn, opacity=str(opacity) if isinstance(opacity, float) else None) + texts


def stroke(line: dict[str, Any], colour: str, width: float) -> dict[str, Any]:
    """The attributes for one of plotly's `line` options."""
    dashes = DASHES.get(line.get("dash", ""))
    return {"stroke": line.get("color", colour), "stroke_width": line.get("width", width), "stroke_dasharray": dashes}


def _span(axis: Axis, first: float, second: float, grain: float) -> tuple[int, int] | None:
    low, high = sorted((axis.pixel(first), axis.pixel(second)))
    low, high = max(low, min(axis.start, axis.end)), min(high, max(axis.start, axis.end))
    return (round(low / grain), max(round(high / grain), round(low / grain) + 1)) if low < high else None


def _boxes(marks: Marks, x: Axis, y: Axis, grain: float) -> Iterator[str]:
    rows: dict[tuple[str, tuple[int, int]], list[tuple[int, int]]] = defaultdict(list)
    for box in marks.boxes:
        wide, high = _span(x, box.x0, box.x1, grain), _span(y, box.y0, box.y1, grain)
        if wide and high:
            across, along = (high, wide) if marks.horizontal else (wide, high)
            rows[box.colour, across].append(along)
    paths = defaultdict(list)
    for (colour, across), spans in rows.items():
        runs = [min(spans)]
        for start, end in sorted(spans):
            last = runs[-1]
            runs[-1:] = [(last[0], max(last[1], end))] if start <= last[1] else [last, (start, end)]
        for run in runs:
            (left, right), (top, bottom) = (run, across) if marks.horizontal else (across, run)
            paths[colour].append(f"M{left} {top}H{right}V{bottom}H{left}")
    if drawn := "".join(element("path", d="".join(parts), fill=colour) for colour, parts in paths.items()):
        opacity = 0.4 if marks.trace["type"] == "box" else None  # so that the median shows
        yield element("g", drawn, transform=f"scale({grain})", shape_rendering="crispEdges", fill_opacity=opacity)


def _thinned(points: list[Point], x: Axis, y: Axis, grain: float) -> Iterator[str]:
    """Each unbroken stretch, with the first, lowest, highest and last point of every column."""
    for is_known, stretch in itertools.groupby(points, lambda point: math.isfinite(point[0] + point[1])):
        if is_known:
            kept: list[str] = []
            pixels = ((x.pixel(a), y.pixel(b)) for a, b in stretch)
            for _, group in itertools.groupby(pixels, lambda pixel: pixel[0] // grain):
                column = list(group)
                heights = [height for _, height in column]
                places = sorted({0, heights.index(min(heights)), heights.index(max(heights)), len(column) - 1})
                kept += (f"{short(column[i][0])} {short(column[i][1])}" for i in places)
            stride = math.ceil(len(kept) * grain / MAX_POINTS)  # above 1 only for a line that doubles back
            yield " ".join(point for point, _ in itertools.groupby(kept[::stride]))


def _lines(marks: Marks, x: Axis, y: Axis, grain: float) -> Iterator[str]:
    stretches = list(dict.fromkeys(_thinned(marks.line, x, y, grain * 2)))
    path = "".join(f"M{stretch}" for stretch in stretches)
    if marks.floor and stretches:
        outline = "M" + " ".join([*stretches, *_thinned(marks.floor[::-1], x, y, grain * 2)])
        own = marks.trace.get("fillcolor")
        area = path if marks.trace.get("fill") == "toself" else outline
        yield element("path", d=area, fill=own or marks.colour, fill_opacity=None if own else 0.5)
    if marks.is_stroked and stretches:
        line = marks.trace.get("line", {})
        yield element("path", d=path, fill="none", stroke_linejoin="round", **stroke(line, marks.colour, 2))


def _dots(marks: Marks, x: Axis, y: Axis, grain: float) -> Iterator[str]:
    groups: dict[tuple[str, int], dict[tuple[float, float], str]] = defaultdict(dict)
    for a, b, size, colour, _ in marks.dots:
        left, top = x.pixel(a), y.pixel(b)
        if size and x.holds(left) and y.holds(top):
            groups[colour, max(round(size), 1)][left // (grain * 2), top // (grain * 2)] = f"M{left:.0f} {top:.0f}h0"
    for (colour, size), dots in groups.items():
        yield element("path", d="".join(dots.values()), stroke=colour, stroke_width=size, stroke_linecap="round")


def _labels(marks: Marks, x: Axis, y: Axis) -> Iterator[str]:
    for a, b, size, _, text in marks.dots:
        if text and x.holds(x.pixel(a)) and y.holds(y.pixel(b)):
            yield label(text, x.pixel(a), y.pixel(b) - (size / 2 + 8 if size else 0), "middle")
    place = marks.trace.get("textposition")
    for box in marks.boxes:
        if not box.text:
            continue
        left, right = sorted(min(max(x.pixel(number), x.start), x.end) for number in (box.x0, box.x1))
        top, bottom = sorted((y.pixel(box.y0), y.pixel(box.y1)))
        centre, middle, needed = (left + right) / 2, (top + bottom) / 2, width_of(box.text)
        is_roomy = right - left >= needed + 4 and bottom - top >= LINE - 3
        if place == "inside" or (is_roomy and place != "outside"):
            text = fitted(box.text, right - left - 4) if bottom - top >= LINE - 3 else ""
            yield label(text, centre, middle, "middle", fill=contrasting(box.colour))
        elif not marks.horizontal and needed <= (right - left) * 1.25 + CHARACTER:
            yield label(box.text, centre, max(top - 8, y.end + 6), "middle")
        elif marks.horizontal and right + needed + 4 <= x.end:
            yield label(box.text, right + 4, middle)
        elif marks.horizontal and left - needed - 4 >= x.start:
            yield label(box.text, left - 4, middle, "end")
        elif is_roomy:
            yield label(box.text, centre, middle, "middle", fill=contrasting(box.colour))
