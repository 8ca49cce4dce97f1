"""Trees and shares: icicles, and as icicles too treemaps, sunbursts and pies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from profnb.ui.svg.ink import LINE, at, contrasting, each, element, fitted, label, words

KINDS = ("icicle", "treemap", "sunburst", "pie")
MAX_DEPTH = 24
Area = tuple[float, float, float, float]  # left, top, width, height


def tiles(trace: dict[str, Any], area: Area, palette: list[str], grain: float) -> Iterator[str]:
    names = trace.get("labels") or []
    ids, parents = trace.get("ids") or names, each(trace.get("parents"), len(names))
    sizes = [size or 0 for size in each(trace.get("values", 1), len(names))]
    colours = each(at(trace, "marker.colors"), len(names))
    places = {key: i for i, key in enumerate(ids)}
    children: dict[int | None, list[int]] = defaultdict(list)
    for i, parent in enumerate(parents):
        children[places.get(parent) if parent else None].append(i)
    levels = [children[None]]
    while below := [child for node in levels[-1] for child in children[node]]:
        levels.append(below)
    if trace.get("branchvalues") != "total":
        for node in (node for level in reversed(levels) for node in level):
            sizes[node] += sum(sizes[child] for child in children[node])
    depth = min(len(levels), MAX_DEPTH, limit if (limit := trace.get("maxdepth", -1)) > 0 else MAX_DEPTH)
    downward = at(trace, "tiling.orientation", "h" if trace["type"] == "icicle" else "v") == "v"
    flipped = ("y" if downward else "x") in at(trace, "tiling.flip", "")
    left, top, width, height = area
    length, thickness = (width, height / depth) if downward else (height, width / depth)
    scale = length / (sum(sizes[root] for root in levels[0]) or 1)

    def row(nodes: list[int], level: int, start: float, inherited: str | None) -> Iterator[str]:
        for i, node in enumerate(sorted(nodes, key=lambda n: -sizes[n]) if trace.get("sort", True) else nodes):
            extent, offset = sizes[node] * scale, (depth - 1 - level if flipped else level) * thickness
            colour = colours[node] if isinstance(colours[node], str) else inherited or palette[i % len(palette)]
            if extent >= 2 + grain * 2:
                x, y, w, h = (start, offset, extent, thickness) if downward else (offset, start, thickness, extent)
                yield element("rect", x=left + x, y=top + y, width=w - 1.0, height=h - 1.0, fill=colour)
                text = fitted(words(names[node]), w - 8) if h >= LINE - 2 else ""
                yield label(text, left + x + 4, top + y + min(h / 2, LINE), fill=contrasting(colour))
                if level + 1 < depth:
                    yield from row(children[node], level + 1, start, colour if inherited or len(nodes) > 1 else None)
            start += extent

    return row(levels[0], 0, 0.0, None)
