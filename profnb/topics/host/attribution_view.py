"""Device time by the code behind it, host ops, and the launch queue."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model.diagnosis import PATH_SEPARATOR
from profnb.model.units import duration
from profnb.query.arguments import one_of
from profnb.query.lacking import how_to_get
from profnb.query.paging import matching
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.topics.host import chart as plot
from profnb.topics.host.attribution import TREES, UNATTRIBUTED, device_tree
from profnb.topics.host.launching import host_ops, launch_queue
from profnb.topics.operators.longest import longest_calls
from profnb.topics.steps.breakdown import step_breakdown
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
STEP_OP = "ProfilerStep"


class AttributionView(ProfileView):
    """`device_tree` as a tree table and a flame graph; `host_ops`; and `launch_queue`."""

    section = traitlets.Unicode("device")
    by = traitlets.Unicode("op")
    with_comm = traitlets.Bool(False)
    kind = traitlets.Unicode("op")
    search = traitlets.Unicode()
    opened: Any = traitlets.Dict(help="Whether the rows with these paths show their children")

    def __init__(
        self,
        profile: Store,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        section: str = "device",
        by: str = "op",
        with_comm: bool = False,
        kind: str = "op",
        search: str = "",
        **options: Any,
    ) -> None:
        """Each argument is a trait that can be set later.

        Args:
            ranks, steps: those to show; by default all.
            section: `device` time, `host` ops or the launch `queue`.
            by: the tree of device time, as for `device_tree`.
            with_comm: count communication ops in it too.
            kind: the host ops, as for `host_ops`.
            search: text that a name must contain.
        """
        super().__init__(
            profile,
            ranks=ranks,
            steps=steps,
            section=section,
            by=by,
            with_comm=with_comm,
            kind=kind,
            search=search,
            **options,
        )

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
            option = RECORDED_WITH.get(self.by, how_to_get(self.profile, "host_op"))
            yield Note(f"No work here has any {label}. To get it: {option}. Replayed graphs have none.", "warning")
        inputs, title = (self.by, self.with_comm, self.selection), f"Device time by {label}"
        yield self.memo("flame", inputs, lambda: Chart("flame", plot.flame(tree, title)))
        columns: list[Col | str] = [
            Col("name", LABELS[self.by]),
            Col("level", "Kind", format=lambda v: LEVELS.get(v, v)),
            Col("total_ns", bar=True),
            "share",
            "count",
        ]
        if self.with_comm:
            columns += [Col("kernel_ns", "Kernels"), "comm_ns"]
        yield Table(
            "tree",
            self._visible(tree),
            columns,
            on_click=self._click,
            page_size=20,
            sortable=False,
            decorate=_indented,
            empty="" if self.search else "Nothing ran in these ranks and steps.",
        )

    def _tree(self) -> pd.DataFrame:
        return device_tree(self.profile, self.by, comm=self.with_comm, **self.selection)

    def _visible(self, tree: pd.DataFrame) -> pd.DataFrame:
        """Rows whose ancestors are all open. A search shows its matches, and the way to them."""
        parents = tree["parent"].tolist()
        found = set(matching(tree, self.search, ["name"])["node"])
        on_the_way: set[int] = set()
        if self.search:
            for node in found:
                while (node := parents[node]) >= 0 and node not in on_the_way:
                    on_the_way.add(node)
            opens_itself = tree["node"].isin(on_the_way)
        else:
            opens_itself = (tree["share"] >= OPEN_SHARE) & ((tree["level"] != "op") | (self.by == "call"))
        is_open = list(map(self.opened.get, tree["path"].tolist(), opens_itself.tolist()))
        shown: list[bool] = []
        for node, parent in enumerate(parents):
            is_root = parent < 0
            is_within_a_match = not is_root and parent not in on_the_way
            is_wanted = node in found or node in on_the_way or is_within_a_match
            shown.append(is_wanted and (is_root or (shown[parent] and is_open[parent])))
        return tree.assign(is_open=is_open).loc[pd.Series(shown, dtype=bool)]

    def _open_all(self, is_open: bool) -> None:
        self.opened = dict.fromkeys(self._tree()["path"], is_open)

    def _click(self, row: dict[str, Any]) -> None:
        if row["children"]:
            self.opened = {**self.opened, row["path"]: not row["is_open"]}
        else:
            group = _group_of(self._tree(), int(row["node"]), TREES[self.by])
            self._show("attribution", group if self.with_comm else group | {"kind": "kernel"}, row["name"])

    def _show_host_op(self, row: dict[str, Any]) -> None:
        if row["name"] == STEP_OP:  # each call has a name of its own
            self.show_rows(
                step_breakdown(self.profile, **self.selection).rename(columns={"step_ns": "dur_ns"}), "Steps"
            )
        else:
            self._show("host_op", {"name": row["name"], "kind": self.kind}, row["name"])

    def _show(self, table: str, group: dict[str, Any], title: str) -> None:
        self.show_places(longest_calls(Scope.of(self.profile, **self.selection), table, group), title=title)

    def _host(self) -> Iterator[Block | None]:
        yield Controls(Choice("kind", "Of", KINDS))
        ops = host_ops(self.profile, self.ranks, self.steps, kind=self.kind, search=self.search)
        hint = "Self time leaves out what an op calls. Click a row to see its calls in the timeline."
        yield Heading(duration(ops["self_ns"].sum()), f"on the host. {hint}")
        option = "with_stack=True" if self.kind == "python" else how_to_get(self.profile, "host_op")
        yield Table(
            "host ops",
            ops,
            ["name", "count", "total_ns", Col("self_ns", bar=True), "share", "mean_ns", "max_ns"],
            on_click=self._show_host_op,
            sort="self_ns",
            empty="" if self.search else f"There are none. To get them: {option}.",
        )

    def _queue(self) -> Iterator[Block | None]:
        ranks = self.profile.pick_ranks(self.ranks)
        bins = launch_queue(self.profile, ranks[: plot.QUEUE_RANKS], self.steps or None)
        yield Note("The queue is work that is launched and has not started. While it is empty, the host sets the pace.")
        if len(ranks) > plot.QUEUE_RANKS:
            yield Note(f"These are the first {plot.QUEUE_RANKS} of the chosen ranks.")

        def show(row: dict[str, Any]) -> None:
            self.show_rows(bins[bins["rank"] == row["rank"]], "Launch queue", at=row)

        figure = self.memo("queue", self.selection, lambda: plot.queue(bins, self.profile.origin_ns))
        yield Chart("queue", figure, lambda point: show(bins.loc[[point["customdata"]]].to_dict("records")[0]))
        yield Table("queue", bins, on_click=show, page_size=8, origin_ns=self.profile.origin_ns, empty="No launches.")


def _group_of(tree: pd.DataFrame, leaf: int, levels: tuple[str, ...]) -> dict[str, Any]:
    """The values that a leaf's rows have in the columns of `attribution`."""
    names: dict[str, list[str]] = {level.removesuffix("_path"): [] for level in levels}
    node = leaf
    while node >= 0:
        level, name, node = tree.loc[node, ["level", "name", "parent"]]
        if name != UNATTRIBUTED:
            names[level].insert(0, name)
    return {level: PATH_SEPARATOR.join(names[level.removesuffix("_path")]) or None for level in levels}


def _indented(rows: pd.DataFrame) -> pd.DataFrame:
    names = []
    for row in rows.itertuples():
        mark = ("▾" if row.is_open else "▸") if row.children else "\u2002"
        names.append("\u2003" * row.depth + f"{mark} {row.name}")
    return rows.assign(name=names)
