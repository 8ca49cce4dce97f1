"""The timeline where no script runs: an SVG with the labels, around a small PNG with the bars."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from profnb.model.units import unit_for
from profnb.topics.timeline.chart import LABEL_INK, PALETTE, colour_of
from profnb.topics.timeline.view import strips
from profnb.topics.timeline.view.tree import METRICS, Line, Tree
from profnb.ui import theme
from profnb.ui.page import Html, tag
from profnb.ui.picture import SVG_URI
from profnb.ui.svg.axes import round_step
from profnb.ui.svg.ink import element, fitted, label

LABELS, PLOT, RULER = 200, 760, 22
LABELLED_PIXELS = 34
TICK_LABEL_PIXELS = 50
INDENT = 10
ROW = METRICS["row"]


class Picture:
    def __init__(self, tree: Tree, window: tuple[int, int]) -> None:
        self.scene, self.state, self.window = tree.scene, tree.state, window
        self.lines = tree.on_screen()
        self.scale = PLOT / (window[1] - window[0])
        self.height = sum(line.height for line in self.lines)
        self.pixels = np.zeros((max(self.height, 1), PLOT), np.uint8)  # 0 is clear, the rest places in the palette + 1

    def html(self, highlights: list[tuple[int, int, str]]) -> Html:
        """`highlights` are times to mark, each with a caption."""
        items = [item for line in self.lines for item in strips.items_of(line)]
        found = {strip.key: strip for strip in strips.read(self.scene, self.state, items, self.window, PLOT)}
        above: list[str] = []
        top = 0
        for line in self.lines:
            above += self._line(line, top, [found.get(item["key"]) for item in strips.items_of(line)])
            top += line.height
        bars = element("image", x=LABELS, y=RULER, width=PLOT, height=len(self.pixels), href=_png(self.pixels))
        parts = [*self._ruler(), bars, *above, *(part for mark in highlights for part in self._highlight(*mark))]
        look = {"font_family": "system-ui, sans-serif", "font_size": 11, "fill": theme.INK}
        size = {"width": LABELS + PLOT, "height": RULER + self.height}
        image = element("svg", "".join(parts), xmlns="http://www.w3.org/2000/svg", **size, **look)
        return tag(
            "img", src=SVG_URI + base64.b64encode(image.encode()).decode(), alt="Timeline", style="max-width:100%"
        )

    def _x(self, times: Any) -> Any:
        return np.clip((times - self.window[0]) * self.scale, 0, PLOT)

    def _ruler(self) -> Iterator[str]:
        first, last = (time - self.scene.origin_ns for time in self.window)
        step = max(1, int(round_step((last - first) / 9)))
        unit, size = unit_for(max(abs(first), abs(last)))
        decimals = max(0, -math.floor(math.log10(step / size)))
        for time in range(-(-first // step) * step, last, step):
            x = LABELS + (time - first) * self.scale
            yield element("rect", x=x, width=1, height=RULER + self.height, fill=theme.GREY, opacity=0.25)
            if x < LABELS + PLOT - TICK_LABEL_PIXELS:
                yield label(f"{time / size:,.{decimals}f} {unit}", x + 4, RULER / 2)

    def _highlight(self, start: int, end: int, caption: str) -> Iterator[str]:
        if end >= self.window[0] and start <= self.window[1]:
            x, width = LABELS + float(self._x(start)), max(1.0, float(self._x(end) - self._x(start)))
            shade = {"fill": theme.BLUE, "fill_opacity": 0.12, "stroke": theme.BLUE}
            yield element("rect", x=x, y=RULER, width=width, height=self.height, **shade)
            yield label(fitted(caption, 200), x + 4, RULER + 8, fill=theme.BLUE)

    def _line(self, line: Line, top: int, found: list[strips.Strip | None]) -> Iterator[str]:
        node, is_lane = line.node, "track" in line.node
        text = " ".join(filter(None, [node["label"], node["note"] if node.get("pinned") else node.get("shift")]))
        x = 2 + INDENT * line.level
        yield label(fitted(text, LABELS - x - 4), x, RULER + top + 10, font_weight=None if is_lane else 600)
        yield element("rect", y=RULER + top, width=LABELS + PLOT, height=1, fill=theme.GREY, opacity=0.2)
        area = self.pixels[top + 3 : top + line.height - 1]
        stacked = np.zeros(PLOT)
        for depth, strip in enumerate(found):
            if strip and "unit" in node:
                self._curve(strip, area)
            elif strip and is_lane:
                yield from self._bars(strip, top + 3 + depth * ROW)
            elif strip:
                centres = self._x(strip.grid.start_ns + strip.shift + np.arange(strip.grid.width) * strip.grid.pixel_ns)
                busy = np.interp(np.arange(PLOT), centres, strip.content)
                _fill(area, stacked, stacked + busy, node["layers"][depth][0])
                stacked += busy

    def _bars(self, strip: strips.Strip, top: int) -> Iterator[str]:
        """Writes a row's bars into the pixels, and gives their labels."""
        bars = strip.content._replace(start_ns=strip.content.start_ns + strip.shift)
        bars = bars.take((bars.start_ns <= self.window[1]) & (bars.start_ns + bars.dur_ns >= self.window[0]))
        lefts = np.minimum(self._x(bars.start_ns).astype(int), PLOT - 1)
        widths = self._x(bars.start_ns + bars.dur_ns).astype(int) - lefts
        codes, names = pd.factorize(bars.name)
        colours = np.array([colour_of(name) + 1 for name in names], np.uint8)[codes]
        row = np.zeros(PLOT, np.uint8)
        longest_last = np.argsort(bars.dur_ns, kind="stable")
        row[lefts[longest_last]] = colours[longest_last]
        for i in np.flatnonzero(widths > 1).tolist():
            gap = 1 if widths[i] > 4 else 0
            row[lefts[i] : lefts[i] + widths[i] - gap] = colours[i]
            if widths[i] >= LABELLED_PIXELS:
                text = fitted(bars.name[i], 0.9 * widths[i] - 4)
                yield label(text, LABELS + lefts[i] + 3, RULER + top + 7, fill=LABEL_INK)
        self.pixels[top : top + ROW - 1] = row

    def _curve(self, strip: strips.Strip, area: Any) -> None:
        curve = strip.content
        places = self._x(curve.ts_ns + strip.shift).astype(int)
        values = np.r_[curve.scale[0], curve.last, 0][np.searchsorted(places, np.arange(PLOT + 1), "right")]
        np.maximum.at(values, places, curve.high)
        _fill(area, np.zeros(PLOT), (values[:PLOT] - curve.scale[0]) / (curve.scale[1] - curve.scale[0] or 1), 0)


def _fill(area: Any, low: Any, high: Any, colour: int) -> None:
    """Columns between two shares of the area's height."""
    heights = (np.arange(len(area))[::-1, None] + 0.5) / len(area)
    area[(heights >= low) & (heights < high)] = colour + 1


def _png(pixels: Any) -> str:
    """A picture with a palette, as a data URI."""
    parts = {
        b"IHDR": struct.pack(">IIBBBBB", *pixels.shape[::-1], 8, 3, 0, 0, 0),
        b"PLTE": bytes.fromhex("000000" + "".join(PALETTE).replace("#", "")),
        b"tRNS": b"\0",
        b"IDAT": zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes()),
        b"IEND": b"",
    }
    file = b"\x89PNG\r\n\x1a\n"
    for kind, data in parts.items():
        file += struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
    return "data:image/png;base64," + base64.b64encode(file).decode()
