"""Device time by the code behind it, host ops, and the launch queue."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model import TABLES
from profnb.model.units import duration
from profnb.query.arguments import one_of
from profnb.query.paging import matching
from profnb.topics.host import chart as plot
from profnb.topics.host.attribution import TREES, UNATTRIBUTED, device_tree
from profnb.topics.host.launching import host_ops, launch_queue
from profnb.ui.blocks import SEARCH, Button, Chart, Choice, Controls, Heading, Note, Toggle
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

SECTIONS = {"device": "Device time", "host": "Host ops", "queue": "Launch queue"}
LABELS = {
    "op": "Op",
    "module": "Module",
    "source": "Source line",
    "mstx": "MSTX range",
    "phase": "Phase",
    "call": "Calls",
}
KINDS = {"op": "Ops", "python": "Python calls", "queue": "Task queue"}
LEVELS = {"op_type": "kernel type", "source": "line", "mstx": "range"}
RECORDED_WITH = {"module": "with_modules=True", "source": "with_stack=True", "mstx": "mstx=True"}
#: Rows with this part of the time start out open, down to the ops.
OPEN_SHARE = 0.25


class AttributionView(ProfileView):
    """`device_tree` as a tree table and a flame graph; `host_ops`; and `launch_queue`."""

    section = traitlets.Unicode("device")
    by = traitlets.Unicode("op")
    with_comm = traitlets.Bool(False, help="Count communication ops too")
    kind = traitlets.Unicode("op")
    search = traitlets.Unicode()
    opened: Any = traitlets.Dict(help="Whether the rows with these paths show their children")

    @traitlets.observe("search", "by")
    def _start_over(self, _change: object) -> None:
        self.opened.clear()
        self._tables.clear()

    def content(self) -> Iterator[Block | None]:
        section = one_of(self.section, SECTIONS, "section")
        search = SEARCH if section != "queue" else None
        yield Controls(Choice("section", "Show", SECTIONS), search, self.rank_picker(), self.step_picker())
        yield from {"device": self._device, "host": self._host, "queue": self._queue}[section]()

    def _device(self) -> Iterator[Block | None]:
        yield Controls(
            Choice("by", "By", LABELS),
            Toggle("with_comm", "With communication") if self.profile.has("comm_op") else None,
            Button("Open all", lambda: self._open_all(True)),
            Button("Close all", lambda: self._open_all(False)),
        )
        tree, label = self._tree(), LABELS[one_of(self.by, TREES, "by")].replace("Calls", "Op")
        label = label if self.by == "mstx" else label.lower()
        roots = tree[tree["parent"] < 0]
        total, lost = roots["total_ns"].sum(), roots.loc[roots["name"] == UNATTRIBUTED, "total_ns"].sum()
        what = "kernels and communication" if self.with_comm else "kernels"
        unlinked = f", {lost / total:.1%} of it without any {label}" if lost else ""
        yield Heading(duration(total), f"in {what}{unlinked}. Click a row to open it, a kernel type to see it run.")
        if lost and lost == total:
            option = RECORDED_WITH.get(self.by, TABLES["host_op"].recorded_by)
            yield Note(f"No work here has any {label}. Record it with {option}; replayed graphs have none.", "warning")
        inputs, title = (self.by, self.with_comm, self.selection), f"Device time by {label}"
        yield self.memo("flame", inputs, lambda: Chart("flame", plot.flame(tree, title)))
        name = Col("name", LABELS[self.by])
        columns: list[Col | str] = [
            name,
            Col("level", "Kind", format=lambda v: LEVELS.get(v, v)),
            Col("total_ns", bar=True),
            "share",
            "count",
        ]
        yield Table(
            "tree",
            self._visible(tree),
            [*columns, *[Col("kernel_ns", "Kernels"), Col("comm_ns", "Communication")] * self.with_comm],
            on_click=self._click,
            page_size=20,
            sortable=False,
            decorate=_indented,
            empty=f"Nothing matches “{self.search}”." if self.search else "Nothing ran in these ranks and steps.",
        )

    def _tree(self) -> pd.DataFrame:
        return device_tree(self.profile, self.by, comm=self.with_comm, **self.selection)

    def _visible(self, tree: pd.DataFrame) -> pd.DataFrame:
        """Rows whose ancestors are all open. A search shows its matches, and the way to them."""
        parents = tree["parent"].tolist()
        found, on_the_way = set(matching(tree, self.search, ["name"])["node"]) if self.search else set(), set()
        for node in found:
            while (node := parents[node]) >= 0 and node not in on_the_way:
                on_the_way.add(node)
        large = (tree["share"] >= OPEN_SHARE) & ((tree["level"] != "op") | (self.by == "call"))
        is_open = [
            self.opened.get(path, node in on_the_way if self.search else is_large)
            for node, (path, is_large) in enumerate(zip(tree["path"].tolist(), large.tolist(), strict=True))
        ]
        shown: list[bool] = []
        for node, parent in enumerate(parents):
            wanted = (
                not self.search or node in found or node in on_the_way or (parent >= 0 and parent not in on_the_way)
            )
            shown.append(wanted and (parent < 0 or (shown[parent] and is_open[parent])))
        return tree.assign(is_open=is_open).loc[pd.Series(shown, dtype=bool)]

    def _open_all(self, is_open: bool) -> None:
        self.opened = dict.fromkeys(self._tree()["path"], is_open)

    def _click(self, row: dict[str, Any]) -> None:
        if row["children"]:
            self.opened = {**self.opened, row["path"]: not row["is_open"]}
        else:
            self._find(row)

    def _find(self, row: dict[str, Any]) -> None:
        self.show_in_timeline(self.profile.pick_ranks(self.ranks)[0], search=row["name"])

    def _host(self) -> Iterator[Block | None]:
        yield Controls(Choice("kind", "Of", KINDS))
        ops = host_ops(self.profile, self.ranks, self.steps, kind=self.kind, search=self.search)
        yield Heading(duration(ops["self_ns"].sum()), "on the host. Self time leaves out what an op calls.")
        option = "with_stack=True" if self.kind == "python" else TABLES["host_op"].recorded_by
        yield Table(
            "host ops",
            ops,
            ["name", "count", "total_ns", Col("self_ns", bar=True), "share", "mean_ns", "max_ns"],
            on_click=self._find,
            sort="self_ns",
            empty=f"Nothing matches “{self.search}”." if self.search else f"There are none. Record them with {option}.",
        )

    def _queue(self) -> Iterator[Block | None]:
        ranks = self.profile.pick_ranks(self.ranks)
        bins = launch_queue(self.profile, ranks[: plot.QUEUE_RANKS], self.steps or None)
        more = f" These are the first {plot.QUEUE_RANKS} of the chosen ranks." * (len(ranks) > plot.QUEUE_RANKS)
        yield Note(
            f"The queue is work that is launched and has not started. While it is empty, the host sets the pace.{more}"
        )
        figure = self.memo("queue", self.selection, lambda: plot.queue(bins, self.profile.origin_ns))
        yield Chart("queue", figure, lambda point: self.show_span({c: bins[c].iloc[point["customdata"]] for c in bins}))
        yield Table(
            "queue", bins, on_click=self.show_span, page_size=8, origin_ns=self.profile.origin_ns, empty="No launches."
        )


def _indented(rows: pd.DataFrame) -> pd.DataFrame:
    cells = zip(rows["name"], rows["depth"], rows["children"], rows["is_open"], strict=True)
    marks = {True: "▾ ", False: "▸ "}
    return rows.assign(
        name=["\u2003" * d + (marks[is_open] if n else "\u2002 ") + name for name, d, n, is_open in cells]
    )
