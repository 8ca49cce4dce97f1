"""A plotly figure as SVG, for pages where no script runs. Its greys read on light and dark backgrounds."""

from __future__ import annotations

import base64
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from plotly.io.json import to_json_plotly

from profnb.ui import colours
from profnb.ui.svg import tiles
from profnb.ui.svg.axes import Axis, figure_of
from profnb.ui.svg.ink import CHARACTER, LINE, Shades, at, element, fitted, label, width_of, words
from profnb.ui.svg.marks import DRAWERS, Panel, values
from profnb.ui.svg.paint import paint, stroke

WIDTH = 960
MAX_CHARACTERS = 90_000
GRAINS = (0.5, 1, 2, 4, 8, 16)
LEGEND_ROWS = 3
MAX_NOTES = 200
MAX_POINTS = 200_000


def svg(figure: Any, width: int = WIDTH) -> str:
    """At most about MAX_CHARACTERS long. `figure` is a Figure or its dict."""
    drawing = Drawing(json.loads(to_json_plotly(figure), object_hook=_unpacked), width)
    if drawing.can_draw:
        for grain in GRAINS:
            if len(text := drawing.document(drawing.content(grain))) <= MAX_CHARACTERS:
                return text
    drawing.height = 70
    return drawing.document(iter([label("This chart shows in JupyterLab, and through profnb export.", 4, 46)]))


def _unpacked(value: dict[str, Any]) -> Any:
    """plotly packs arrays of numbers in base64."""
    if not {"bdata", "dtype"} <= value.keys():
        return value
    array = np.frombuffer(base64.b64decode(value["bdata"]), value["dtype"])
    array = array.reshape([int(size) for size in str(value.get("shape", -1)).split(",")])
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()


class Drawing:
    def __init__(self, figure: dict[str, Any], width: int) -> None:
        self.layout = layout = figure.get("layout", {})
        self.width, self.height = width, layout.get("height") or 400
        self.title = words(at(layout, "title.text"))
        self.palette = layout.get("colorway") or at(layout, "template.layout.colorway", colours.PALETTE)
        traces = [
            {"type": "scatter", **trace} for trace in figure.get("data", ()) if trace.get("visible", True) is True
        ]
        points = sum(len(values(trace, "x")) for trace in traces if trace["type"] in DRAWERS)
        self.can_draw = points <= MAX_POINTS and all(trace["type"] in (*DRAWERS, *tiles.KINDS) for trace in traces)
        if not self.can_draw:
            traces = []
        self.trees = [trace for trace in traces if trace["type"] in tiles.KINDS]
        pairs = defaultdict(list)
        placed: dict[str, list[Any]] = defaultdict(list)
        for i, trace in enumerate(traces):
            if trace["type"] in DRAWERS:
                names = trace.get("xaxis", "x"), trace.get("yaxis", "y")
                pairs[names].append((trace, self.palette[i % len(self.palette)]))
                for name in names:
                    placed[name] += values(trace, name[0])
        self.axes = {name: Axis(self._options(name), given) for name, given in placed.items()}
        self.panels = {(x, y): Panel(self.axes[x], self.axes[y], layout) for x, y in pairs}
        for names, panel in self.panels.items():
            panel.build(pairs[names])
        self.marks = [marks for panel in self.panels.values() for marks in panel.marks]
        self._fit()
        self._arrange()

    def _options(self, name: str) -> dict[str, Any]:
        return self.layout.get(f"{name[0]}axis{name[1:]}", {})

    def _fit(self) -> None:
        for name, axis in self.axes.items():
            leader = axis.options.get("matches", name)
            tied = {other for other in self.axes if self._options(other).get("matches", other) == leader} | {leader}
            marks = [marks for names, panel in self.panels.items() if tied & set(names) for marks in panel.marks]
            is_tight = all(m.trace["type"] == "heatmap" or (name[0] == "x" and not (m.dots or m.boxes)) for m in marks)
            has_text = any(box.text for m in marks if m.horizontal == (name[0] == "x") for box in m.boxes)
            axis.fit((n for m in marks for n in m.numbers(name[0])), 0 if is_tight else 0.12 if has_text else 0.04)

    def _arrange(self) -> None:
        """Margins from the labels, then each axis's pixels."""
        self.legend = self._legend(30 if self.title else 8)
        self.top = (30 if self.title else 8) + (self.legend[-1][1] - self.legend[0][1] + 20 if self.legend else 0) + 6
        self.shades = next((marks.shades for marks in self.marks if marks.shades), None)
        self.left, self.right, self.bottom = 4.0, self.width - 16.0, self.height - 4.0
        for name, axis in self.axes.items():
            if name[0] == "x":
                self.bottom = min(self.bottom, self.height - 6 - LINE * axis.visible - 18 * bool(axis.title))
            elif axis.options.get("side") == "right":
                self.right = min(self.right, self.width - self._room(axis))
            else:
                self.left = max(self.left, self._room(axis))
        self.right -= 84 * bool(self.shades)
        for name, axis in self.axes.items():
            first, last = self._options(axis.options.get("overlaying", name)).get("domain", (0, 1))
            axis.start, axis.end = self._paper(name[0], first), self._paper(name[0], last)

    def _room(self, axis: Axis) -> float:
        widest = max((width_of(text) for _, text in axis.ticks(self.height // 40)), default=0)
        return min(widest, self.width * 0.42) + 10 + 20 * bool(axis.title)

    def _paper(self, letter: str, share: float) -> float:
        start, end = (self.left, self.right) if letter == "x" else (self.bottom, self.top)
        return start + share * (end - start)

    def _legend(self, top: float) -> list[tuple[float, float, str, str]]:
        listed = [m for m in self.marks if m.trace.get("name") and m.trace.get("showlegend", not m.shades)]
        entries = {fitted(words(marks.trace["name"]), 260): marks.colour for marks in listed}
        if not self.layout.get("showlegend", len(entries) > 1):
            return []
        placed, x, row = [], 4.0, 0
        for text, colour in entries.items():
            if x + width_of(text) + 30 > self.width:
                x, row = 4.0, row + 1
            if row < LEGEND_ROWS:
                placed.append((x, top + 8 + row * 16, text, colour))
            x += width_of(text) + 30
        return placed

    def document(self, content: Iterator[str]) -> str:
        body = label(fitted(self.title, self.width * 0.85), 4, 14, font_size=13, font_weight=600) + "".join(content)
        size = {"width": self.width, "height": self.height, "viewBox": f"0 0 {self.width} {self.height}"}
        font = {"font_family": "system-ui,sans-serif", "font_size": 11, "fill": colours.INK}
        return element("svg", body or " ", xmlns="http://www.w3.org/2000/svg", **size, **font)

    def content(self, grain: float) -> Iterator[str]:
        for x, y, text, colour in self.legend:
            yield element("rect", x=x, y=y - 5.0, width=10, height=10, rx=2, fill=colour) + label(text, x + 14, y)
        for i, panel in enumerate(self.panels.values()):
            across, up = panel.x, panel.y
            yield from self._x_axis(across, up)
            yield from self._y_axis(up, across)
            frame = {"x": across.start, "y": up.end, "width": across.end - across.start, "height": up.start - up.end}
            yield element("clipPath", element("rect", **frame), id=f"c{i}")
            is_stack = all(marks.trace.get("stackgroup") for marks in panel.marks)  # whose lower areas go in front
            drawn = [paint(marks, across, up, grain) for marks in panel.marks[:: -1 if is_stack else 1]]
            yield element("g", "".join(drawn), clip_path=f"url(#c{i})")
        for trace in self.trees:
            area = self.left, self.top, self.right - self.left, self.bottom - self.top
            yield from tiles.tiles(trace, area, self.palette, grain)
        if self.shades:
            yield from self._colour_bar(self.shades)
        yield from map(self._shape, self.layout.get("shapes", [])[:MAX_NOTES])
        yield from map(self._annotation, self.layout.get("annotations", [])[:MAX_NOTES])

    def _x_axis(self, axis: Axis, y: Axis) -> Iterator[str]:
        ticks = sorted((axis.pixel(n), text) for n, text in axis.ticks(int((axis.end - axis.start) // 65)))
        room = max((axis.end - axis.start) / max(len(ticks), 1) - 4, 9 * CHARACTER)
        free = -CHARACTER
        for pixel, text in ticks:
            half = width_of(text := fitted(text, room)) / 2
            if pixel - half >= free:
                free = pixel + half + 3
                yield label(text, min(pixel, self.width - half), y.start + 10, "middle")
                yield self._grid(axis, f"M{pixel:.0f} {y.start:.0f}V{y.end:.0f}")
        yield label(axis.title, (axis.start + axis.end) / 2, y.start + 28, "middle")

    def _y_axis(self, axis: Axis, x: Axis) -> Iterator[str]:
        on_right, room, free = axis.options.get("side") == "right", self._room(axis), 0.0
        for pixel, text in sorted((axis.pixel(n), text) for n, text in axis.ticks(int(axis.start - axis.end) // 30)):
            if pixel >= free:
                free = pixel + LINE - 3
                place = (x.end + 6, pixel, None) if on_right else (x.start - 6, pixel, "end")
                yield label(fitted(text, self.width * 0.42), *place)
                yield self._grid(axis, f"M{x.start:.0f} {pixel:.0f}H{x.end:.0f}")
        side = x.end + room - 8 if on_right else max(x.start - room, 0) + 8
        yield label(fitted(axis.title, axis.start - axis.end + 40), side, (axis.start + axis.end) / 2, "middle", -90)

    def _grid(self, axis: Axis, path: str) -> str:
        is_shown = axis.options.get("showgrid", axis.kind != "category" and "overlaying" not in axis.options)
        return element("path", d=path, stroke=colours.GRID) if is_shown else ""

    def _colour_bar(self, shades: Shades) -> Iterator[str]:
        x, top = self.right + 12, self.top + LINE * bool(shades.title)
        step = (self.bottom - top) / len(shades.colours)
        for i, colour in enumerate(reversed(shades.colours)):
            yield element("rect", x=x, y=top + i * step, width=12, height=step + 0.6, fill=colour)
        yield label(fitted(shades.title, 88), x, self.top + 2)
        yield label(figure_of(shades.high), x + 16, top + 6) + label(figure_of(shades.low), x + 16, self.bottom - 6)

    def _place(self, item: dict[str, Any], key: str) -> float:
        """The pixel of a shape's or annotation's `x`, `y0` and so on."""
        name, _, is_domain = item.get(f"{key[0]}ref", key[0]).partition(" ")
        value, axis = item.get(key, 0.5), self.axes.get(name)
        if axis is None:
            return self._paper(key[0], value if isinstance(value, (int, float)) else 0.5)
        if is_domain:
            return axis.start + value * (axis.end - axis.start)
        is_exponent = axis.kind == "log" and key in "xy"  # as annotations give it, and shapes do not
        return axis.pixel(10 ** min(value, 300) if is_exponent else axis.number(value))

    def _shape(self, shape: dict[str, Any]) -> str:
        x0, x1 = (min(max(self._place(shape, key), self.left), self.right) for key in ("x0", "x1"))
        y0, y1 = (min(max(self._place(shape, key), self.top), self.bottom) for key in ("y0", "y1"))
        kind = shape.get("type", "rect")
        path = f"M{x0:.0f} {y0:.0f}" + (f"L{x1:.0f} {y1:.0f}" if kind == "line" else f"H{x1:.0f}V{y1:.0f}H{x0:.0f}z")
        style = {"fill": shape.get("fillcolor", "none"), "opacity": str(shape.get("opacity", 1))}
        outline = stroke(shape.get("line", {}), colours.INK, 1)
        text = label(words(at(shape, "label.text")), min(x0, x1) + 3, min(y0, y1) + 8)
        return element("path", d=path, **style, **outline) + text if kind in ("line", "rect") else ""

    def _annotation(self, note: dict[str, Any]) -> str:
        x, y = self._place(note, "x") + note.get("xshift", 0), self._place(note, "y") - note.get("yshift", 0)
        y += -12 if note.get("showarrow", True) else {"bottom": -7, "top": 7}.get(note.get("yanchor", ""), 0)
        anchor = {"left": None, "right": "end"}.get(note.get("xanchor", ""), "middle")
        return label(words(note.get("text")), x, y, anchor, note.get("textangle", 0), fill=at(note, "font.color"))
