"""The helping of slices that an exported page carries in place of a kernel."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from profnb.model.units import duration
from profnb.store.selection import spell
from profnb.store.timeline.bars import Bars
from profnb.view.timeline import strips
from profnb.view.timeline.scene import Scene, own
from profnb.view.timeline.tree import Line, Node, Tree

MAX_RANKS = 16
#: Ranks that are closed on screen are carried only while all together are this small.
SMALL_SOURCE_BYTES = 256_000_000
BYTES_PER_BAR = 24  # compressed, as base64; a first guess
LEAST_WIDTH = 32


def source_bytes(scene: Scene, rank: int) -> int:
    return sum(stamp[0] for stamp in scene.store(rank).registry.ranks[own(rank)].source.stamp if stamp)


def helping(tree: Tree, expanded: Mapping[str, bool], window: tuple[int, int], budget: int) -> dict[str, Any]:
    """The tree, and strips of every row across the capture and, if those are reduced, across the window."""
    scene = tree.scene
    opened = [rank for rank in scene.ranks if expanded.get(str(rank), tree.opens(rank))]
    ranks = [*dict.fromkeys([*opened, *scene.ranks])][:MAX_RANKS]
    sizes = accumulate(source_bytes(scene, rank) for rank in ranks)
    ranks = [r for r, size in zip(ranks, sizes, strict=True) if size < SMALL_SOURCE_BYTES or r in (*opened, ranks[0])]
    for rank in ranks:
        for kind in scene.kinds(rank):
            scene.load(kind, rank)
    while True:
        found = _within(tree, [rank for rank in scene.ranks if rank in ranks], window, budget)
        if len(ranks) == 1 or len(json.dumps(found)) <= budget:
            return found
        ranks = ranks[: len(ranks) // 2]


def _within(tree: Tree, ranks: list[int], window: tuple[int, int], budget: int) -> dict[str, Any]:
    scene, extent = tree.scene, tree.scene.extent
    nodes = {"ranks": [tree.rank(rank) for rank in ranks], "pinned": tree.pinned()}
    lanes = {node["track"]: node for tops in nodes.values() for top in tops for node in _walk(top) if "track" in node}
    items = [item for node in lanes.values() for item in strips.items_of(Line(node, 0, True))]
    room = budget - len(json.dumps(nodes))
    count = sum(scene.by_track[track]["count"] for track in lanes)
    zoomed = (window[1] - window[0]) * 2 < extent[1] - extent[0]
    notes = [f"Only ranks {spell(r for r in ranks if r >= 0)} are in this page."] * (len(ranks) < len(scene.ranks))
    sheets = []
    for span in (extent, window):
        if span is extent and count * BYTES_PER_BAR < room:
            width: float = span[1] - span[0]
        else:
            width = min(span[1] - span[0], 16 * room / BYTES_PER_BAR / max(1, len(items)))
        share = room // 2 if zoomed and span is extent and width < span[1] - span[0] else room
        sheet, pixel = _sheet(scene, items, span, max(width, 1), share)
        sheets.append(sheet)
        room -= len(json.dumps(sheet))
        if not pixel:
            break
        where = "Reduced to the longest slice in each {}." if span is extent else "In the saved window, each {}."
        notes.append(where.format(duration(pixel)))
        if not zoomed:
            break
    return {"tree": nodes, "sheets": sheets, "note": " ".join(notes)}


def _walk(node: Node) -> list[Node]:
    return [node, *(below for child in node.get("children", ()) for below in _walk(child))]


def _sheet(
    scene: Scene, items: list[strips.Item], span: tuple[int, int], width: float, budget: int
) -> tuple[dict[str, Any], int]:
    """The finest that fits, and the size of its pixel if it hides any slice."""
    while True:
        found = strips.read(scene, items, span, width)
        header, buffers = strips.pack(found, scene.origin_ns, exact=True)
        sheet = header | {"buffers": [base64.b64encode(zlib.compress(buffer, 3)).decode() for buffer in buffers]}
        size = len(json.dumps(sheet))
        if size <= budget or width <= LEAST_WIDTH:
            hides = [s.grid.pixel_ns for s in found if isinstance(s.content, Bars) and (s.content.merged > 1).any()]
            return sheet, max(hides, default=0) * (width < span[1] - span[0])
        width = max(LEAST_WIDTH, min(width / max(2, size / max(budget, 1)), budget / 4))
