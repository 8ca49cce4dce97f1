"""A report's first and last sections: the verdict, and what was captured."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from profnb.errors import ProfnbError
from profnb.model.units import counted, duration
from profnb.store.selection import spell
from profnb.topics.compare.compare import compare
from profnb.topics.compare.view import CHANGES, TONES, stall_tiles
from profnb.topics.findings import findings
from profnb.topics.findings.view import top_findings
from profnb.topics.overview import contents as overview
from profnb.topics.overview.view import OverviewView
from profnb.topics.steps.breakdown import step_breakdown
from profnb.ui import theme
from profnb.ui.blocks import Heading, Note, Row, Tile
from profnb.ui.cells import Col
from profnb.ui.page import Block, Html, Page, tag
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

TOP = 3


def largest_changes(tree: pd.DataFrame) -> pd.DataFrame:
    """The operators and idle causes of `compare` that changed, largest change first."""
    rows = tree[(tree["depth"] == 2) & ~tree["verdict"].isin(["noise", "negligible"]) & (tree["time_ns_diff"] != 0)]
    return rows.sort_values("time_ns_diff", key=abs, ascending=False, kind="stable")


@dataclass
class StepSplit:
    """The mean step of a `step_breakdown` as one bar, in parts that add up to it and mean what they do below."""

    breakdown: pd.DataFrame

    def html(self, page: Page) -> Html:
        step, compute, exposed = self.breakdown[["step_ns", "compute_ns", "exposed_comm_ns"]].mean()
        rest = step - compute - exposed
        parts = [
            ("Compute", compute, theme.BLUE),
            ("Exposed communication", exposed, theme.ORANGE),
            ("Idle" if rest >= 0 else "Device past the step's end", rest, theme.GREY),
        ]
        bar, key = [], []
        for name, ns, colour in (part for part in parts if part[1]):
            share, style = ns / max(step, 1), f"background:{colour}"
            bar.append(tag("i", style=f"{style};flex:{max(share, 0):.5f}", title=name))
            key.append(tag("span", tag("i", style=style), f"{name} ", tag("b", duration(ns)), f" {share:.0%} "))
        return tag("div", tag("div", *bar, class_="pn-split"), tag("div", *key, class_="pn-split-key"))


class VerdictView(ProfileView):
    """Step time, its split, what changed and the top findings."""

    def content(self) -> Iterator[Block | None]:
        self._tiles: list[Tile] = []
        self._limits: list[str] = []
        below: list[Block] = []
        for part in (self._step_split, self._changes, self._top_findings):
            try:
                below += part()
            except ProfnbError as error:
                self._limits.append(str(error))
        ranks = self.profile.pick_ranks(self.ranks)
        yield Row(*self._tiles, Tile("Ranks", f"{len(ranks):,}", spell(ranks, 4)))
        if left_out := len(self.profile.registry.problems):
            yield Note(f"Left out: {counted(left_out, 'file')} that could not be read. See “The capture”.", "warning")
        yield from map(Note, dict.fromkeys(self._limits))
        yield from below

    def _step_split(self) -> Iterator[Block]:
        times = step_breakdown(self.profile, **self.selection)
        self._limits += times.attrs["notes"]
        if times.empty:
            return
        lengths, ids = times["step_ns"], times["step"].unique()
        extremes = f"{duration(lengths.min())} to {duration(lengths.max())}"
        if self.profile.has_steps():
            self._tiles.append(Tile("Mean step", duration(lengths.mean()), extremes))
            self._tiles.append(Tile("Steps", f"{len(ids):,}", spell(ids, 4)))
            yield Heading("Where a step's time goes")
        else:
            self._tiles += [Tile("Capture", duration(lengths.mean()), extremes), Tile("Steps", "none")]
            yield Heading("Where the capture's time goes")
        yield StepSplit(times)

    def _changes(self) -> Iterator[Block]:
        if not self.against:
            return
        tree = compare(self.profile, **self.selection, **self.against)
        self._limits += tree.attrs["notes"]
        change = duration(tree["time_ns_diff"][0], signed=True)
        before = f"from {duration(tree['time_ns_base'][0])} in {(self.baseline or self.profile).name}"
        self._tiles[1:1] = [Tile("Change", change, before, TONES.get(tree.attrs["verdict"], "")), *stall_tiles(tree)]
        yield Heading("What changed", tree.attrs["summary"])
        if len(rows := largest_changes(tree).head(TOP)):
            rows.attrs = {}  # the notes stand above
            yield Table("changes", rows, ["name", "part", *CHANGES], footer=False)

    def _top_findings(self) -> Iterator[Block]:
        found = findings(self.profile, **self.selection)
        self._limits += found.attrs.get("notes", ())
        yield from top_findings(self, found, "The rest are under “All findings”.")


class CaptureView(OverviewView):
    """The overview without its analyses."""

    def content(self) -> Iterator[Block | None]:
        problems = overview.problems(self.profile, scan=False)
        if len(problems):
            yield Heading("Left out")
            yield Table("problems", problems, [Col("problem", wrap=True)], footer=False)
        yield Table("ranks", self.frame, ["rank", "host", "device", "chip", "level", "file"], footer=False)
        if len(missing := overview.missing(self.profile)):
            yield Heading("Not in this capture")
            yield Table("missing", missing, ["what", "ranks", Col("option", "Recorded with", wrap=True)], footer=False)
