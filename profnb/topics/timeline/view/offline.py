"""The helping of slices that an exported page carries in place of a kernel."""

from __future__ import annotations

import base64
import json
import zlib
from itertools import accumulate
from typing import Any

from profnb.model.units import duration
from profnb.store.selection import spell
from profnb.topics.timeline.tables.bars import Bars
from profnb.topics.timeline.view import strips
from profnb.topics.timeline.view.scene import Scene, own
from profnb.topics.timeline.view.tree import Line, Node, Tree

MAX_RANKS = 16
#: Up to this size, reading all lanes of all ranks is quick.
SMALL_SOURCE_BYTES = 256_000_000
BYTES_PER_BAR = 16  # compressed, as base64; a first guess
SCREEN_BYTES = 300_000
LEAST_WIDTH = 32
Span = tuple[int, int]


def small_ranks(scene: Scene, ranks: list[int]) -> list[int]:
    """As many of these, from the first, as are small together."""
    stamps = (scene.store(rank).registry.ranks[own(rank)].source.stamp for rank in ranks[:MAX_RANKS])
    sizes = accumulate(sum(file[0] for file in stamp if file) for stamp in stamps)
    return [rank for rank, size in zip(ranks, sizes, strict=False) if size < SMALL_SOURCE_BYTES]


def read_all(scene: Scene, ranks: list[int]) -> None:
    for rank in ranks:
        for kind in scene.kinds(rank):
            if scene.is_missing((rank, kind)):
                scene.load(kind, rank)


def for_file(tree: Tree, opened: list[int], window: Span, budget: int) -> dict[str, Any]:
    """Every row of the open ranks, and of others while they are small: across the capture, and finer in the window."""
    ranks = [*dict.fromkeys([*opened, *small_ranks(tree.scene, [*dict.fromkeys([*opened, *tree.scene.ranks])])])]
    read_all(tree.scene, ranks := ranks[:MAX_RANKS])
    while True:
        helping = Helping(tree, ranks, budget)
        extent, items = tree.scene.extent, helping.items
        zoomed = (window[1] - window[0]) * 2 < extent[1] - extent[0] and not helping.fits_exactly
        if pixel := helping.add(items, extent, helping.room // (1 + zoomed), sparse=16):
            helping.notes.append(f"Reduced to the longest slice in each {duration(pixel)}.")
        if pixel and zoomed:
            pixel = helping.add(items, window, helping.room, sparse=16)
            helping.notes.append(f"In the saved window: {f'each {duration(pixel)}' if pixel else 'every slice'}.")
        if helping.room >= 0 or len(ranks) == 1:
            return helping.data
        ranks = ranks[: len(ranks) // 2]


def for_notebook(tree: Tree, lines: list[Line], window: Span, budget: int) -> dict[str, Any]:
    """Saved after every change, so nothing is read for it: all lanes read so far if they are few, else the screen."""
    read = {rank for rank, _ in list(tree.scene.lanes)}
    helping = Helping(tree, [rank for rank in tree.scene.ranks if rank in read][:MAX_RANKS], budget)
    if helping.fits_exactly:
        pixel = helping.add(helping.items, tree.scene.extent, helping.room)
    else:
        helping = Helping(tree, [*dict.fromkeys(line.node["rank"] for line in lines if "rank" in line.node)], budget)
        items = [item for line in lines for item in strips.items_of(line)]
        rows = [{"key": f"#{t}:{depth}", "bars": [t, depth]} for i in items for t, depth in i.get("activity", ())[:4]]
        items = [*{item["key"]: item for item in [*items, *rows] if "activity" not in item}.values()]
        pixel = helping.add(items, window, min(helping.room, SCREEN_BYTES))
        helping.notes.append("Only what was on screen is in this page.")
    helping.notes += [f"Reduced to the longest slice in each {duration(pixel)}."] * bool(pixel)
    return helping.data


class Helping:
    def __init__(self, tree: Tree, ranks: list[int], budget: int) -> None:
        self.scene = scene = tree.scene
        self.nodes = {"ranks": [tree.rank(rank) for rank in scene.ranks if rank in ranks], "pinned": tree.pinned()}
        tops = [*self.nodes["ranks"], *self.nodes["pinned"]]
        lanes = {node["track"]: node for top in tops for node in _walk(top) if "track" in node}
        self.items = [item for node in lanes.values() for item in strips.items_of(Line(node, 0, True))]
        self.room = budget - len(json.dumps(self.nodes))
        count = sum(scene.by_track[track]["count"] for track in lanes)
        self.fits_exactly = count * BYTES_PER_BAR + len(self.items) * strips.STRIP_BYTES < self.room
        ours = [rank for rank in ranks if rank >= 0]
        self.sheets: list[dict[str, Any]] = []
        self.notes = [f"Rank{'s' * (len(ours) > 1)} {spell(ours)} only."] * (0 < len(ranks) < len(scene.ranks))

    @property
    def data(self) -> dict[str, Any]:
        return {"tree": self.nodes, "sheets": self.sheets, "note": " ".join(self.notes)}

    def add(self, items: list[strips.Item], span: Span, budget: int, sparse: int = 2) -> int:
        """The finest strips that fit. Gives the size of their pixel if it hides any slice, else 0.

        The first try takes one in `sparse` pixels to hold a bar.
        """
        length = span[1] - span[0]
        guess = max(LEAST_WIDTH, sparse * budget / BYTES_PER_BAR / max(1, len(items)))
        width = length if self.fits_exactly else min(length, guess)
        found = strips.read(self.scene, items, span, width)
        count = sum(int(strip.content.merged.sum()) for strip in found if isinstance(strip.content, Bars))
        if width < length and count * BYTES_PER_BAR < budget:
            found = strips.read(self.scene, items, span, width := length)
        while True:
            header, buffers = strips.pack(found, self.scene.origin_ns, exact=True)
            sheet = header | {"buffers": [base64.b64encode(zlib.compress(buffer, 3)).decode() for buffer in buffers]}
            if (size := len(json.dumps(sheet))) <= budget or width <= LEAST_WIDTH:
                break
            width = max(LEAST_WIDTH, min(width / max(2, size / max(budget, 1)), guess * 4))
            found = strips.read(self.scene, items, span, width)
        self.sheets.append(sheet)
        self.room -= size
        hiding = [s.grid.pixel_ns for s in found if isinstance(s.content, Bars) and (s.content.merged > 1).any()]
        return max(hiding, default=0) * (width < length)


def _walk(node: Node) -> list[Node]:
    return [node, *(below for child in node.get("children", ()) for below in _walk(child))]
