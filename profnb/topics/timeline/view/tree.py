"""The lanes as a tree of plain dicts, which the browser gets as they are.

A node has a `key` and a `label`, and is `open` by default or not. A lane has a `track` and its `rows`, or a `unit` if
it is a counter. A group has `children`, the kinds that it `needs` read when open and, for when it is closed, the kind
to read for a `glance` and the `layers` of its activity: each a colour and rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from profnb.model.units import duration
from profnb.topics.timeline.tables.families import FAMILIES
from profnb.topics.timeline.view.scene import Lane, Part, Scene, own

Node = dict[str, Any]
#: Heights in pixels.
METRICS = {"row": 15, "pad": 5, "group": 20, "counter": 34}
SECTIONS = list(dict.fromkeys(family.section for family in FAMILIES.values()))
#: What is wanted of a rank is built in this order.
URGENCY = "step stream comm overlap framework cann mstx system ccu plane python counter".split()  # noqa: SIM905
TALL_STREAM_ROWS = 4
ACTIVITY_DEPTHS = 3
ACTIVITY_ROWS = 24
COMPUTING, EXPOSED, PLAIN = 0, 2, 3  # places in the palette


class Shape(NamedTuple):
    """What the tree depends on, beside the lanes."""

    filter: str
    hidden: frozenset[int]
    pinned: tuple[int, ...]


class Line(NamedTuple):
    node: Node
    level: int
    is_open: bool

    @property
    def rows(self) -> int:
        return self.node["rows"] if self.is_open else 1

    @property
    def height(self) -> int:
        if "track" not in self.node:
            return METRICS["group"]
        return METRICS["counter"] if "unit" in self.node else self.rows * METRICS["row"] + METRICS["pad"]


class Tree:
    def __init__(self, scene: Scene, shape: Shape) -> None:
        self.scene, self.shape = scene, shape
        self.words = [term.strip() for term in shape.filter.lower().split(",") if term.strip()]
        self._first = {scene.ranks[0], next((rank for rank in scene.ranks if rank < 0), None)}

    def opens(self, rank: int) -> bool:
        """Whether the rank is open by default."""
        return rank in self._first or bool(self.words)

    def rank(self, rank: int) -> Node:
        """Ranks of which nothing was read have no children yet, so that thousands of them stay small."""
        scene = self.scene
        source, kinds = scene.store(rank).registry.ranks[own(rank)].source, scene.kinds(rank)
        shift = duration(scene.shifts[rank], signed=True) if scene.shifts.get(rank) else ""
        note = " · ".join(filter(None, [shift, source.host, "" if source.device is None else f"NPU {source.device}"]))
        node: Node = {"key": str(rank), "label": rank_label(rank), "note": note, "shift": shift}
        node |= {"rank": rank, "open": self.opens(rank), "children": []}
        glance = ["overlap"] if "overlap" in kinds else kinds[-1:] if kinds[:1] == ["step"] else kinds[:1]
        node |= self._activity(rank, glance)
        if rank not in self._first and all(scene.is_missing((rank, kind)) for kind in kinds):
            return node | {"needs": kinds[:1]}
        for section in SECTIONS:
            if members := [kind for kind in kinds if FAMILIES[kind].section == section]:
                node["children"] += self._section(rank, section, members, f"{node['label']} {node['note']}")
        return node

    def _section(self, rank: int, section: str, kinds: list[str], place: str) -> list[Node]:
        scene, key = self.scene, f"{rank}/{section}"
        lanes = [lane for kind in kinds for lane in scene.lanes.get((rank, kind), ())]
        several = len({lane["pid"] for lane in lanes}) > 1
        placed = [(_path(lane, several), lane) for lane in sorted(lanes, key=_order)]
        placed = [(path, lane) for path, lane in placed if self._shows(lane, " ".join([place, section, *path]))]
        needs = [kind for kind in URGENCY if kind in kinds and scene.is_missing((rank, kind))]
        failed = [{"key": f"{key}!", "label": "Cannot be read", "children": []}]
        children = self._nested(key, placed) + failed * any((rank, kind) in scene.errors for kind in kinds)
        if not needs and (section == "Steps" or not children):
            return children
        closed = ("Overlap Analysis", "Counters", "Steps", *("Host", "Communication") * bool(scene.baseline))
        node = {"key": key, "label": section, "open": bool(self.words) or section not in closed}
        if lanes and section == "Host" and not several:
            node["note"] = f"process {lanes[0]['pid']}"
        glance = [kind for kind in URGENCY if kind in kinds and kind != "counter"][:1]
        return [node | {"children": children, "needs": needs} | self._activity(rank, glance)]

    def _nested(self, key: str, placed: list[tuple[list[str], Lane]]) -> list[Node]:
        nodes: list[Node] = []
        for head, group in groupby(placed, lambda item: item[0][:1]):
            members = [(path[1:], lane) for path, lane in group]
            if not head:
                nodes += [lane_node(lane) for _, lane in members]
                continue
            lanes, own_key = [lane for _, lane in members], f"{key}/{head[0]}"
            is_open = bool(self.words) or lanes[0]["section"] == "Host"
            node = {"key": own_key, "label": head[0], "open": is_open, "layers": _layers(lanes)}
            nodes.append(node | {"children": self._nested(own_key, members)})
        return nodes

    def _shows(self, lane: Lane, place: str) -> bool:
        text = f"{place} {lane['name']}".lower()
        return lane["track_id"] not in self.shape.hidden and (not self.words or any(w in text for w in self.words))

    def _activity(self, rank: int, kinds: list[str]) -> Node:
        if any(self.scene.is_missing((rank, kind)) for kind in kinds):
            return {"glance": kinds[0]}
        return {"layers": _layers([lane for kind in kinds for lane in self.scene.lanes.get((rank, kind), ())])}

    def pinned(self) -> list[Node]:
        lanes = filter(None, map(self.scene.by_track.get, self.shape.pinned))
        return [
            lane_node(lane) | {"note": rank_label(lane["rank"]), "rank": lane["rank"], "pinned": True} for lane in lanes
        ]

    def lines(self, expanded: Mapping[str, bool], ranks: list[int] | None = None) -> Iterator[Line]:
        """The rows from the top, without the pinned ones."""
        for rank in self.scene.ranks if ranks is None else ranks:
            yield from unfolded([self.rank(rank)], expanded)

    def path(self, lane: Lane) -> list[Node]:
        """The nodes from the rank's down to the lane's; none if it is hidden."""

        def search(node: Node) -> list[Node]:
            below = next(filter(None, map(search, node.get("children", ()))), [])
            return [node, *below] if below or node.get("track") == lane["track_id"] else []

        return search(self.rank(lane["rank"]))


def unfolded(nodes: list[Node], expanded: Mapping[str, bool], level: int = 0) -> Iterator[Line]:
    for node in nodes:
        yield (line := Line(node, level, expanded.get(node["key"], node.get("open", False))))
        if line.is_open:
            yield from unfolded(node.get("children", []), expanded, level + 1)


def wanted_by(lines: list[Line]) -> list[Part]:
    """What must be read to draw these rows."""
    return [
        (int(line.node["key"].split("/")[0]), kind)
        for line in lines
        for kind in (line.node.get("needs", []) if line.is_open else filter(None, [line.node.get("glance")]))
    ]


def rank_label(rank: int) -> str:
    return f"Rank {rank}" if rank >= 0 else f"Baseline rank {~rank}"


def lane_node(lane: Lane) -> Node:
    tall = lane["kind"] == "python" or (lane["kind"] == "stream" and lane["rows"] > TALL_STREAM_ROWS)
    node = {"key": f"#{lane['track_id']}", "label": lane["name"], "track": lane["track_id"], "rows": lane["rows"]}
    return node | {"open": not tall} | ({"unit": lane["unit"] or ""} if lane["kind"] == "counter" else {})


def _path(lane: Lane, several_processes: bool) -> list[str]:
    if lane["section"] == "Host":
        return [f"Process {lane['pid']}"] * several_processes + [f"Thread {lane['tid']}"]
    return {"plane": [f"Planes of {lane['label']}"], "counter": [str(lane["label"])]}.get(lane["kind"], [])


def _order(lane: Lane) -> tuple[Any, ...]:
    group = (lane["kind"] == "ccu", lane["label"] or "") if lane["section"] == "Communication" else ()
    return lane["pid"] or 0, lane["tid"] != lane["pid"], lane["tid"] or 0, *group, own(lane["track_id"])


def _layers(lanes: list[Lane]) -> list[list[Any]]:
    if lanes and lanes[0]["kind"] == "overlap":
        return [[colour, [[lanes[colour]["track_id"], 0]]] for colour in (COMPUTING, EXPOSED)]
    busiest = sorted((lane for lane in lanes if lane["kind"] not in ("counter", "python")), key=lambda x: -x["count"])
    rows = [[lane["track_id"], depth] for lane in busiest for depth in range(min(lane["rows"], ACTIVITY_DEPTHS))]
    return [[PLAIN, rows[:ACTIVITY_ROWS]]] if rows else []
