"""A report's first and last sections: the verdict, and what was captured."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError
from profnb.model.units import counted, duration
from profnb.store.selection import spell
from profnb.topics.compare.compare import compare
from profnb.topics.compare.view import CHANGES, TONES
from profnb.topics.findings import findings
from profnb.topics.findings.view import cards
from profnb.topics.overview import contents as overview
from profnb.topics.overview.view import OverviewView, Split
from profnb.topics.steps.breakdown import step_breakdown
from profnb.topics.steps.chart import parts
from profnb.ui.blocks import Heading, Note, Row, Tile
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.profile import Ids, ProfileView
from profnb.ui.table import Table

TOP = 3


def largest_changes(tree: pd.DataFrame) -> pd.DataFrame:
    """The operators and idle causes of `compare` that changed, largest change first."""
    rows = tree[(tree["depth"] == 2) & ~tree["verdict"].isin(["noise", "negligible"]) & (tree["time_ns_diff"] != 0)]
    return rows.sort_values("time_ns_diff", key=abs, ascending=False, kind="stable")


class VerdictView(ProfileView):
    """Step time, its split, what changed and the top findings."""

    base_steps = Ids()
    base_ranks = Ids()

    def content(self) -> Iterator[Block | None]:
        self._tiles: list[Tile] = []
        below: list[Block] = []
        for part in (self._split, self._changes, self._findings):
            try:
                below += part()
            except ProfnbError as error:
                if (note := Note(str(error), "warning")) not in below:
                    below.append(note)
        ranks = self.profile.pick_ranks(self.ranks)
        yield Row(*self._tiles, Tile("Ranks", f"{len(ranks):,}", spell(ranks, 4)))
        if left_out := len(self.profile.registry.problems):
            yield Note(f"Left out: {counted(left_out, 'file')} that could not be read. See “The capture”.", "warning")
        yield from below

    def _split(self) -> Iterator[Block]:
        if len(times := step_breakdown(self.profile, **self.selection)):
            lengths, ids = times["step_ns"], times["step"].unique()
            extremes = f"{duration(lengths.min())} to {duration(lengths.max())}"
            has_steps = self.profile.has_steps()
            self._tiles.append(Tile("Mean step" if has_steps else "Capture", duration(lengths.mean()), extremes))
            self._tiles.append(Tile("Steps", *((f"{len(ids):,}", spell(ids, 4)) if has_steps else ("none", ""))))
            yield Heading(f"Where {'a step' if has_steps else 'the capture'}'s time goes")
            yield Split(parts(times).mean())

    def _changes(self) -> Iterator[Block]:
        if self.baseline is None:
            return
        against: dict[str, Any] = {"base_ranks": self.base_ranks or None, "base_steps": self.base_steps or None}
        tree = compare(self.profile, self.baseline, None, self.ranks or None, self.steps or None, **against)
        change, tone = duration(tree["time_ns_diff"][0], signed=True), TONES.get(tree.attrs["verdict"], "")
        before = f"from {duration(tree['time_ns_base'][0])} in {self.baseline.name}"
        self._tiles.insert(1, Tile("Change", change, before, tone))
        yield Heading("What changed", tree.attrs["summary"])
        yield from (Note(note, "warning") for note in tree.attrs["notes"])
        if len(rows := largest_changes(tree).head(TOP)):
            yield Table("changes", rows, ["name", "part", *CHANGES], footer=False)

    def _findings(self) -> Iterator[Block]:
        found = findings(self.profile, self.ranks or None, self.steps or None)
        yield Heading("Top findings", f"{min(TOP, len(found))} of {len(found)}" if len(found) else "No rule fired.")
        yield from cards(self, found.head(TOP))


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
