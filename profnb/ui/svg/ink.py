"""SVG elements, text and colours."""

from __future__ import annotations

import colorsys
import html
import re
from collections.abc import Mapping
from typing import Any

from plotly.colors import hex_to_rgb, unlabel_rgb

from profnb.ui.colours import GREY, INK

CHARACTER = 6.2  # the mean width of one, in pixels
LINE = 14
SHADES = 32
DASHES = {"dot": "2 3", "dash": "7 5", "dashdot": "7 3 2 3", "longdash": "12 5", "longdashdot": "12 4 2 4"}
NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def at(tree: Any, path: str, default: Any = None) -> Any:
    """`at(trace, "marker.color")`."""
    for key in path.split("."):
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return default if tree is None else tree


def each(value: Any, count: int) -> list[Any]:
    """An attribute that is one value for all points, or one for each."""
    return (value + [None] * count)[:count] if isinstance(value, list) else [value] * count


def short(number: float) -> str:
    return f"{number:.1f}".removesuffix(".0")


def escape(text: object) -> str:
    return html.escape(NOT_IN_XML.sub("\ufffd", str(text)))


def element(name: str, content: str = "", /, **attributes: Any) -> str:
    written = "".join(
        f' {key.replace("_", "-")}="{short(value) if isinstance(value, float) else escape(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return f"<{name}{written}>{content}</{name}>" if content else f"<{name}{written}/>"


def words(label: object) -> str:
    """What plotly shows for a label: its markup removed, on one line."""
    return html.unescape(re.sub(r"<[^<>]*>", "", re.sub(r"<br\s*/?>", " ", "" if label is None else str(label))))


def width_of(text: str) -> float:
    return CHARACTER * sum(2 if c >= "\u2e80" else 1.2 if c.isupper() or c.isdigit() else 1 for c in text)


def fitted(text: str, room: float) -> str:
    if width_of(text) <= room:
        return text
    text = text[: int(room / CHARACTER)]
    while text and width_of(text) + CHARACTER > room:
        text = text[:-1]
    return f"{text}…" if len(text) > 1 else ""


def label(text: str, x: float, y: float, anchor: str | None = None, turn: int = 0, **attributes: Any) -> str:
    """Text, centred vertically on `y`."""
    rotation = f"rotate({turn} {short(x)} {short(y)})" if turn else None
    position = {"x": float(x), "y": y + 4.0, "text_anchor": anchor, "transform": rotation}
    return element("text", escape(text), **position, **attributes) if text else ""


def rgb(colour: str) -> tuple[float, ...]:
    if re.fullmatch(r"#[0-9a-fA-F]{6}|#[0-9a-fA-F]{3}", colour):
        return hex_to_rgb(colour if len(colour) == 7 else "#" + "".join(digit * 2 for digit in colour[1:]))
    if found := re.fullmatch(r"hsla?\(([\d.]+)[, ]+([\d.]+)%[, ]+([\d.]+)%.*", colour):
        hue, saturation, lightness = map(float, found.groups())
        return tuple(255 * part for part in colorsys.hls_to_rgb(hue / 360, lightness / 100, saturation / 100))
    return unlabel_rgb(colour) if re.fullmatch(r"rgba?\([\d., ]+\)", colour) else hex_to_rgb(INK)


def contrasting(colour: str) -> str:
    red, green, blue = rgb(colour)
    return "#1d2330" if 0.3 * red + 0.59 * green + 0.11 * blue > 140 else "#fff"


class Shades:
    """A colour scale over some values. `options` is the trace, marker or colour axis that describes it."""

    def __init__(self, options: Mapping[str, Any], values: list[Any], default: list[Any]) -> None:
        known = [value for value in values if isinstance(value, (int, float))] or [0]
        self.low, self.high = min(known), max(known)
        if (middle := options.get("zmid", options.get("cmid"))) is not None:
            reach = max(middle - self.low, self.high - middle) or 1
            self.low, self.high = middle - reach, middle + reach
        self.low = options.get("zmin", options.get("cmin", self.low))
        self.high = options.get("zmax", options.get("cmax", self.high))
        self.title = words(at(options, "colorbar.title.text"))
        stops = options["colorscale"] if isinstance(options.get("colorscale"), list) else default
        self.colours = [_between(stops, i / (SHADES - 1)) for i in range(SHADES)]
        if options.get("reversescale"):
            self.colours.reverse()

    def __call__(self, value: Any) -> str:
        if not isinstance(value, (int, float)):
            return GREY
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return self.colours[round(min(max(share, 0), 1) * (SHADES - 1))]


def _between(stops: list[Any], share: float) -> str:
    after = next((i for i in range(1, len(stops)) if stops[i][0] >= share), len(stops) - 1)
    (start, first), (end, second) = stops[after - 1], stops[after]
    weight = (share - start) / (end - start) if end > start else 0
    return "#" + "".join(f"{round(a + (b - a) * weight):02x}" for a, b in zip(rgb(first), rgb(second), strict=True))
