"""The lanes as a tree of plain dicts, which the browser gets as they are.

A node has a `key` and a `label`, and is `open` by default or not. A lane has a `track` and its `rows`, or a `unit` if
it is a counter. A group has `children`. When open it `needs` some kinds read, and may gain `extras` later. For when it
is closed it has the kind to read for a `glance`, and then the `layers` of its activity: each a colour and rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import dropwhile, groupby
from typing import Any, NamedTuple

from profnb.model.units import duration
from profnb.topics.timeline.tables.families import FAMILIES, split_id
from profnb.topics.timeline.view.scene import Lane, Part, Scene, own
from profnb.topics.timeline.view.state import State
from profnb.topics.timeline.words import DEVICE_SECTION, worded

Node = dict[str, Any]
#: Heights in pixels.
METRICS = {"row": 15, "pad": 5, "group": 20, "counter": 34}
USUAL_HEIGHT, HEAD_HEIGHT = 640, 50
SECTIONS = ("Steps", "Layers", DEVICE_SECTION, "Communication", "Overlap Analysis", "Host", "Counters")
#: These have no heading, and show nothing while they are read.
FLAT_SECTIONS = ("Steps", "Layers")
CLOSED_SECTIONS = ("Overlap Analysis", "Counters")
CLOSED_BESIDE_BASELINE = ("Host", "Communication")
#: The order of reading: first these of each rank on screen, then the others.
FIRST_KINDS = ("stream", "step", "comm", "overlap")
URGENCY = (*FIRST_KINDS, "framework", "cann", "mstx", "task", "layer", "system", "ccu", "plane", "python", "counter")
TALL_STREAM_ROWS = 4
ACTIVITY_DEPTHS = 3
ACTIVITY_ROWS = 24
COMPUTING, EXPOSED, PLAIN = 0, 2, 3  # places in the palette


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
    def __init__(self, scene: Scene, state: State) -> None:
        self.scene, self.state = scene, state
        self.words = [word.strip() for word in state.filter.lower().split(",") if word.strip()]
        self._hidden = set(state.hidden)
        #: On each side, the first rank that has kernels.
        self.first_ranks = [
            next((rank for rank in side if "kernel" in scene.source(rank).tables), side[0])
            for side in (state.own_ranks, state.base_ranks)
            if side
        ]

    def is_open(self, rank: int) -> bool:
        return self.state.expanded.get(str(rank), rank in self.first_ranks or bool(self.words))

    @property
    def open_ranks(self) -> list[int]:
        """They begin with one of the profile's own, even if none of those is open."""
        opened = [rank for rank in self.state.ranks if self.is_open(rank) and self.scene.kinds(rank)]
        return opened if opened and opened[0] >= 0 else [self.first_ranks[0], *opened]

    # Nodes

    def rank(self, rank: int) -> Node:
        """Ranks of which nothing was read have no children yet, so that thousands of them stay small."""
        source, kinds = self.scene.source(rank), self.scene.kinds(rank)
        shift = duration(self.state.shifts[rank], signed=True) if self.state.shifts.get(rank) else ""
        device = "" if source.device is None else f"{worded('{device}', source.platform)} {source.device}"
        lacking = "" if "stream" in kinds else "no kernels recorded"
        note = " · ".join(filter(None, [shift, lacking, source.host, device]))
        node: Node = {"key": str(rank), "label": rank_label(rank), "note": note, "shift": shift, "rank": rank}
        node |= {"open": rank in self.first_ranks or bool(self.words), "children": []}
        urgent = [kind for kind in URGENCY if kind in kinds]
        glance = [kind for kind in ("overlap", *urgent) if kind in kinds and kind != "step"]
        node |= self._activity(rank, glance[:1])
        if rank not in self.first_ranks and all(self.scene.is_missing((rank, kind)) for kind in kinds):
            return node | {"needs": urgent[:1]}
        node["extras"] = self._missing(rank, [kind for kind in kinds if FAMILIES[kind].section in FLAT_SECTIONS])
        for section in SECTIONS:
            if members := [kind for kind in kinds if FAMILIES[kind].section == section]:
                node["children"] += self._section(rank, section, members, f"{node['label']} {note}")
        if slow := self._missing(rank, self.scene.slow_kinds(rank)):
            trace = {"key": f"{rank}/Trace", "label": "Host and tasks", "note": "slow to read", "open": False}
            node["children"].append(trace | {"children": [], "needs": slow})
        return node

    def _missing(self, rank: int, kinds: list[str]) -> list[str]:
        return [kind for kind in URGENCY if kind in kinds and self.scene.is_missing((rank, kind))]

    def _section(self, rank: int, section: str, kinds: list[str], heading: str) -> list[Node]:
        key, label = f"{rank}/{section}", worded(section, self.scene.source(rank).platform)
        lanes = sorted((lane for kind in kinds for lane in self.scene.lanes.get((rank, kind), ())), key=_order)
        processes = {lane["pid"] for lane in lanes}
        placed = [(_groups_of(lane, len(processes) > 1), lane) for lane in lanes]
        shown = [(groups, lane) for groups, lane in placed if self._shows(lane, " ".join([heading, label, *groups]))]
        children = self._nested(key, shown)
        if any((rank, kind) in self.scene.errors for kind in kinds):
            children.append({"key": f"{key}!", "label": f"{label} cannot be read", "children": []})
        needs = self._missing(rank, kinds)
        if section in FLAT_SECTIONS or not (children or needs):
            return children
        is_closed = section in CLOSED_SECTIONS or (section in CLOSED_BESIDE_BASELINE and self.state.base_ranks)
        node = {"key": key, "label": label, "open": bool(self.words) or not is_closed}
        if section == "Host" and len(processes) == 1:
            node["note"] = f"process {lanes[0]['pid']}"
        glance = [kind for kind in URGENCY if kind in kinds and kind != "counter"]
        return [node | {"children": children, "needs": needs} | self._activity(rank, glance[:1])]

    def _nested(self, key: str, placed: list[tuple[list[str], Lane]]) -> list[Node]:
        nodes: list[Node] = []
        for outermost, group in groupby(placed, lambda item: item[0][:1]):
            members = [(groups[1:], lane) for groups, lane in group]
            lanes = [lane for _, lane in members]
            if not outermost:
                nodes += map(lane_node, lanes)
                continue
            label = outermost[0]
            is_open = bool(self.words) or lanes[0]["section"] == "Host"
            node = {"key": f"{key}/{label}", "label": label, "open": is_open, "layers": _layers(lanes)}
            nodes.append(node | {"children": self._nested(f"{key}/{label}", members)})
        return nodes

    def _shows(self, lane: Lane, headings: str) -> bool:
        text = f"{headings} {lane['name']}".lower()
        return lane["track_id"] not in self._hidden and (not self.words or any(word in text for word in self.words))

    def _activity(self, rank: int, kinds: list[str]) -> Node:
        if self._missing(rank, kinds):
            return {"glance": kinds[0]}
        return {"layers": _layers([lane for kind in kinds for lane in self.scene.lanes.get((rank, kind), ())])}

    def pinned(self) -> list[Node]:
        """A trail's lanes, which are `fixed` there, and those that the user pinned."""
        nodes: list[Node] = []
        if walk := self.state.walk:
            for track in walk.trail.lanes:
                rank = split_id(track)[0]
                node = {"key": f"#{track}", "label": walk.trail.title or "Places", "track": track, "rows": 1}
                note = rank_label(rank) if walk.trail.is_by_rank else "All ranks"
                nodes.append(node | {"note": note, "rank": rank, "pinned": True, "fixed": True})
        for track in self.state.pinned:
            if (lane := self.scene.by_track.get(track)) and (track >= 0 or self.state.base_ranks):
                nodes.append(lane_node(lane) | {"note": rank_label(lane["rank"]), "rank": lane["rank"], "pinned": True})
        return nodes

    def way_to(self, rank: int, key: str) -> list[Node]:
        """The nodes from the rank's down to this one; none if it is hidden."""

        def search(node: Node) -> list[Node]:
            below = next(filter(None, map(search, node.get("children", ()))), [])
            return [node, *below] if below or node["key"] == key else []

        return search(self.rank(rank))

    @property
    def has_lanes(self) -> bool:
        """Whether the filter leaves any of those read so far."""
        read = set(self.scene.log).intersection(self.state.ranks)
        return any(True for rank in read for _ in lanes_in(self.rank(rank)))

    # The screen

    def on_screen(self) -> list[Line]:
        """The rows from `state.top` on, below the pinned ones and their rank's heading."""
        state = self.state
        lines = list(unfolded(self.pinned(), state.expanded))
        whole = (state.height or USUAL_HEIGHT) - HEAD_HEIGHT
        room = max(whole - sum(line.height for line in lines), whole // 2)
        top_rank = rank_of(state.top) if state.top else None
        for rank in list(dropwhile(lambda rank: rank != top_rank, state.ranks)) or state.ranks:
            heading, *rows = unfolded([self.rank(rank)], state.expanded)
            scrolled = list(dropwhile(lambda line: line.node["key"] != state.top, rows))
            for line in [heading, *(scrolled or rows)]:
                if room <= 0:
                    return lines
                lines.append(line)
                room -= line.height
        return lines

    def wanted(self) -> list[Part]:
        """What the screen needs read, most urgent first: as the browser last said, or as far as Python knows it."""
        state = self.state
        shown = set(state.ranks)
        parts = _wanted_by(self.on_screen()) if state.wanted is None else state.wanted
        parts = [(rank, kind) for rank, kind in parts if rank in shown]
        order = {rank: i for i, rank in enumerate(dict.fromkeys(rank for rank, _ in parts))}
        parts.sort(key=lambda part: (part[1] not in FIRST_KINDS, order[part[0]], URGENCY.index(part[1])))
        pinned = [self.scene.part_of(track, "track") for track in state.pinned if track >= 0 or state.base_ranks]
        overview = _wanted_by([Line(self.rank(self.first_ranks[0]), 0, is_open=False)])
        urgent = [part for part in parts if part[1] in FIRST_KINDS]
        return [*pinned, *urgent, *overview, *parts[len(urgent) :]]


def unfolded(nodes: list[Node], expanded: Mapping[str, bool], level: int = 0) -> Iterator[Line]:
    for node in nodes:
        line = Line(node, level, expanded.get(node["key"], node.get("open", False)))
        yield line
        if line.is_open:
            yield from unfolded(node.get("children", []), expanded, level + 1)


def lanes_in(node: Node) -> Iterator[Node]:
    if "track" in node:
        yield node
    for child in node.get("children", ()):
        yield from lanes_in(child)


def rank_of(key: str) -> int:
    """The rank of the node with this key."""
    if not key.startswith("#"):
        return int(key.partition("/")[0].rstrip("…"))
    track = int(key[1:])
    rank = split_id(own(track))[0]
    return ~rank if track < 0 else rank


def rank_label(rank: int) -> str:
    return f"Rank {rank}" if rank >= 0 else f"Baseline rank {~rank}"


def lane_node(lane: Lane) -> Node:
    is_tall = lane["kind"] == "python" or (lane["kind"] in ("stream", "task") and lane["rows"] > TALL_STREAM_ROWS)
    node = {"key": f"#{lane['track_id']}", "label": lane["name"], "track": lane["track_id"], "rows": lane["rows"]}
    node["open"] = not is_tall
    if lane["kind"] == "counter":
        node["unit"] = lane["unit"] or ""
    return node


def _wanted_by(lines: list[Line]) -> list[Part]:
    parts = []
    for node, _, is_open in lines:
        kinds = [*node.get("needs", ()), *node.get("extras", ())] if is_open else [node.get("glance")]
        parts += [(rank_of(node["key"]), kind) for kind in kinds if kind]
    return parts


def _groups_of(lane: Lane, several_processes: bool) -> list[str]:
    """The headings between a lane and its section."""
    if lane["section"] == "Host":
        thread = f"Thread {lane['tid']}"
        return [f"Process {lane['pid']}", thread] if several_processes else [thread]
    if lane["kind"] == "plane":
        return [f"Planes of {lane['label']}"]
    return [str(lane["label"])] if lane["kind"] == "counter" else []


def _order(lane: Lane) -> tuple[Any, ...]:
    """A process's main thread comes first, and a communicator's planes follow it."""
    communicator = (lane["kind"] == "ccu", lane["label"] or "") if lane["section"] == "Communication" else ()
    return lane["pid"] or 0, lane["tid"] != lane["pid"], lane["tid"] or 0, *communicator, own(lane["track_id"])


def _layers(lanes: list[Lane]) -> list[list[Any]]:
    if lanes and lanes[0]["kind"] == "overlap":
        return [[colour, [[lanes[colour]["track_id"], 0]]] for colour in (COMPUTING, EXPOSED)]
    lanes = [lane for lane in lanes if lane["kind"] not in ("counter", "python")]
    lanes.sort(key=lambda lane: -lane["count"])
    rows = [[lane["track_id"], depth] for lane in lanes for depth in range(min(lane["rows"], ACTIVITY_DEPTHS))]
    return [[PLAIN, rows[:ACTIVITY_ROWS]]] if rows else []
