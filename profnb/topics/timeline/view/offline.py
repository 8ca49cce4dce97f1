"""The helping of slices that an exported page carries in place of a kernel."""

from __future__ import annotations

import base64
import json
import zlib
from functools import partial
from itertools import accumulate
from typing import Any

from profnb.model.units import duration
from profnb.store.selection import spell
from profnb.topics.timeline.tables.bars import Bars
from profnb.topics.timeline.view import strips
from profnb.topics.timeline.view.scene import Scene, own
from profnb.topics.timeline.view.state import Span
from profnb.topics.timeline.view.tree import Line, Tree, lanes_in

MAX_RANKS = 16
#: Up to this size, reading all lanes of all ranks is quick.
SMALL_SOURCE_BYTES = 256_000_000
BYTES_PER_BAR = 16  # compressed, as base64; a first guess
SCREEN_BYTES = 300_000
LEAST_WIDTH = 32
ROWS_OF_GROUP = 4


def small_ranks(scene: Scene, ranks: list[int]) -> list[int]:
    """As many of these, from the first, as are small together."""
    sizes = accumulate(scene.store(rank).registry.ranks[own(rank)].source_bytes for rank in ranks[:MAX_RANKS])
    return [rank for rank, size in zip(ranks, sizes, strict=False) if size < SMALL_SOURCE_BYTES]


def read_all(scene: Scene, ranks: list[int]) -> None:
    for rank in ranks:
        for kind in scene.kinds(rank):
            if scene.is_missing((rank, kind)):
                scene.load_batch([(rank, kind)])


def for_file(tree: Tree, window: Span, budget: int) -> dict[str, Any]:
    """Every row of the open ranks, and of others while they are small: across the capture, and finer in the window."""
    opened = tree.open_ranks
    others = [rank for rank in tree.state.ranks if not tree.is_open(rank) and rank != opened[0]]
    ranks = list(dict.fromkeys([*opened, *small_ranks(tree.scene, [*opened, *others])]))[:MAX_RANKS]
    read_all(tree.scene, ranks)
    extent = tree.scene.extent(tree.state)
    while True:
        helping = Helping(tree, ranks, budget)
        is_zoomed = (window[1] - window[0]) * 2 < extent[1] - extent[0] and not helping.fits_exactly
        if pixel := helping.add(helping.items, extent, helping.room // 2 if is_zoomed else helping.room, sparse=16):
            helping.notes.append(_reduced(pixel))
        if pixel and is_zoomed:
            pixel = helping.add(helping.items, window, helping.room, sparse=16)
            helping.notes.append(f"In the saved window: {f'each {duration(pixel)}' if pixel else 'every slice'}.")
        if helping.room >= 0 or len(ranks) == 1:
            return helping.data
        ranks = ranks[: len(ranks) // 2]


def for_notebook(tree: Tree, window: Span, budget: int) -> dict[str, Any]:
    """Saved after every change, so nothing is read for it: all lanes read so far if they are few, else the screen."""
    scene, read = tree.scene, set(tree.scene.log)
    helping = Helping(tree, [rank for rank in tree.state.ranks if rank in read][:MAX_RANKS], budget)
    if helping.fits_exactly:
        pixel = helping.add(helping.items, scene.extent(tree.state), helping.room)
    else:
        lines = tree.on_screen()
        helping = Helping(tree, list(dict.fromkeys(line.node["rank"] for line in lines if "rank" in line.node)), budget)
        pixel = helping.add(_rows_on(lines), window, min(helping.room, SCREEN_BYTES))
        helping.notes.append("Only what was on screen is in this page.")
    if pixel:
        helping.notes.append(_reduced(pixel))
    return helping.data


def _reduced(pixel_ns: int) -> str:
    return f"Reduced to the longest slice in each {duration(pixel_ns)}."


def _rows_on(lines: list[Line]) -> list[strips.Item]:
    """A page adds up a closed group's activity itself, so it gets the group's busiest rows."""
    items = {}
    for item in (item for line in lines for item in strips.items_of(line)):
        if "activity" not in item:
            items[item["key"]] = item
        for track, depth in item.get("activity", ())[:ROWS_OF_GROUP]:
            items[f"#{track}:{depth}"] = {"key": f"#{track}:{depth}", "bars": [track, depth]}
    return list(items.values())


class Helping:
    """The tree of some ranks, and sheets of their strips, within a budget of bytes."""

    def __init__(self, tree: Tree, ranks: list[int], budget: int) -> None:
        self.scene, self.state = tree.scene, tree.state
        shown = self.state.ranks
        self.nodes = {"ranks": [tree.rank(rank) for rank in shown if rank in ranks], "pinned": tree.pinned()}
        lanes = {lane["track"]: lane for nodes in self.nodes.values() for node in nodes for lane in lanes_in(node)}
        self.items = [item for lane in lanes.values() for item in strips.items_of(Line(lane, 0, is_open=True))]
        self.room = budget - len(json.dumps(self.nodes))
        count = sum(self.scene.by_track[track]["count"] for track, lane in lanes.items() if not lane.get("fixed"))
        count += len(self.state.walk.trail.places) if self.state.walk else 0
        self.fits_exactly = count * BYTES_PER_BAR + len(self.items) * strips.STRIP_BYTES < self.room
        self.sheets: list[dict[str, Any]] = []
        self.notes: list[str] = []
        ours = [rank for rank in ranks if rank >= 0]
        if ours and any(self.scene.kinds(rank) for rank in shown if rank not in ranks):
            self.notes.append(f"{'Ranks' if len(ours) > 1 else 'Rank'} {spell(ours)} only.")

    @property
    def data(self) -> dict[str, Any]:
        return {"tree": self.nodes, "sheets": self.sheets, "note": " ".join(self.notes)}

    def add(self, items: list[strips.Item], span: Span, budget: int, sparse: int = 2) -> int:
        """The finest strips that fit. Gives the size of their pixel if it hides any slice, else 0.

        The first try takes one in `sparse` pixels to hold a bar.
        """
        read = partial(strips.read, self.scene, self.state, items, span)
        length = span[1] - span[0]
        guess = max(LEAST_WIDTH, sparse * budget / BYTES_PER_BAR / max(1, len(items)))
        width = length if self.fits_exactly else min(length, guess)
        found = read(width)
        count = sum(int(strip.content.merged.sum()) for strip in found if isinstance(strip.content, Bars))
        if width < length and count * BYTES_PER_BAR < budget:
            width = length
            found = read(width)
        sheet = self._sheet(found)
        while (size := len(json.dumps(sheet))) > budget and width > LEAST_WIDTH:
            excess = max(2, size / max(budget, 1))
            width = max(LEAST_WIDTH, min(width / excess, guess * 4))
            found = read(width)
            sheet = self._sheet(found)
        self.sheets.append(sheet)
        self.room -= size
        hiding = [strip for strip in found if isinstance(strip.content, Bars) and (strip.content.merged > 1).any()]
        return max(strip.grid.pixel_ns for strip in hiding) if hiding and width < length else 0

    def _sheet(self, found: list[strips.Strip]) -> dict[str, Any]:
        header, buffers = strips.pack(found, self.scene.origin_ns, exact=True)
        return header | {"buffers": [base64.b64encode(zlib.compress(buffer, 3)).decode() for buffer in buffers]}
