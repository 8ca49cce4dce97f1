"""What `run` displays. It appears at once; the costly parts fill in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
import traitlets

from profnb.errors import ProfnbError
from profnb.model.steps import WHOLE_CAPTURE
from profnb.model.units import counted, duration
from profnb.store.selection import spell
from profnb.topics.findings import RULES, findings
from profnb.topics.findings.view import cards
from profnb.topics.layout.ranks import ranks as rank_table
from profnb.topics.overview import contents as overview
from profnb.topics.steps import chart as plot
from profnb.topics.steps.breakdown import step_breakdown
from profnb.ui.blocks import Button, Controls, Heading, Note, Row, Tile
from profnb.ui.cells import Col
from profnb.ui.page import Block, Html, Page, tag
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

MAX_PROBLEMS = 5
TOP_FINDINGS = 3
#: Unasked, the overview analyses only the first ranks that fit in these limits: seconds of work.
UNASKED_BYTES, UNASKED_RANKS = 1_000_000_000, 32


@dataclass
class Split:
    """The mean step as one bar."""

    parts: pd.Series

    def html(self, page: Page) -> Html:
        parts = self.parts[self.parts > 0]
        colours = {name: f"background:{plot.COLOURS[name]}" for name in parts.index}
        bar = (tag("i", style=f"{colours[name]};flex:{ns / parts.sum():.5f}", title=name) for name, ns in parts.items())
        key = (
            tag("span", tag("i", style=colours[name]), f"{name} ", tag("b", duration(ns)), f" {ns / parts.sum():.0%} ")
            for name, ns in parts.items()
        )
        return tag("div", tag("div", *bar, class_="pn-split"), tag("div", *key, class_="pn-split-key"))


class OverviewView(ProfileView):
    """Ranks, steps, the time split, the top findings, and what the capture lacks."""

    whole = traitlets.Bool(False, help="Analyse every rank, however long that takes")

    @property
    def frame(self) -> pd.DataFrame:
        """The ranks, with file names in place of paths."""
        ranks = rank_table(self.profile)
        return ranks.assign(file=[rank.source.path.name for rank in self.profile.registry])

    def content(self) -> Iterator[Block | None]:
        profile, ranks = self.profile, self.memo("ranks", None, lambda: self.frame)
        kinds = [*ranks["chip"].dropna().unique(), *ranks["level"].dropna().unique()]
        yield Heading(profile.name, " · ".join(kinds))
        every, chosen = profile.pick_ranks(None), profile.pick_ranks(self.ranks)
        some = chosen if self.whole else self._affordable(chosen)
        stepped = some or chosen[:1]
        steps = self.soon(
            "steps",
            stepped,
            lambda: profile.query(f"SELECT step, dur_ns FROM step WHERE found_by <> '{WHOLE_CAPTURE}'", ranks=stepped),
        )
        hosts = ranks["host_id"].nunique()
        yield Row(
            Tile("Ranks", f"{len(ranks):,}", f"on {counted(hosts, 'host')}" if hosts else spell(ranks["rank"], 3)),
            *_step_tiles(steps),
        )
        yield from self._problems()
        if len(some) < len(chosen):
            scope = f"only rank{'s' * (len(some) > 1)} {spell(some, 3)} of {len(chosen):,}" if some else "nothing"
            yield Note(
                f"This capture is large, so the overview analyses {scope} unasked. run.findings() also compares ranks."
            )
            yield Controls(Button(f"Analyse all {counted(len(chosen), 'rank')}", lambda: setattr(self, "whole", True)))
        if some and steps is not None:
            try:
                yield from self._diagnosis(some, None if self.whole or self._affordable(every) == every else steps)
            except ProfnbError as error:
                yield Note(profile.without_location(str(error)), "warning")
        captures = overview.captures(profile)
        if len(captures) > 1:
            yield Heading(
                "Captures", "Ranks were captured several times. Open another with profnb.open(path, capture=n)."
            )
            yield Table(
                "captures", captures, ["capture", Col("is_open", "Open"), "started", "ranks", "folder"], footer=False
            )
        yield Heading("Ranks")
        columns = ["rank", "host", "device", "recorded_rank", "file"] + ["cluster"] * (ranks["cluster"].nunique() > 1)
        yield Table("ranks", ranks, columns, page_size=8, footer=False)
        if len(missing := overview.missing(profile)):
            yield Heading("Not in this capture")
            yield Table("missing", missing, ["what", "ranks", Col("option", "Recorded with", wrap=True)], footer=False)

    def _affordable(self, ranks: list[int]) -> list[int]:
        return self.profile.first_within(ranks[:UNASKED_RANKS], UNASKED_BYTES)

    def _diagnosis(self, ranks: list[int], known_steps: pd.DataFrame | None) -> Iterator[Block | None]:
        """Each part starts when the one before it is on screen."""
        profile, steps, is_whole = self.profile, self.steps or None, known_steps is None
        if profile.has_times:
            times = self.soon("split", (ranks, steps), lambda: step_breakdown(profile, ranks, steps))
            if times is None:
                yield Heading("Where a step's time goes", "Reading…")
                return
            if len(times):
                yield Heading("Where a step's time goes", f"The mean step takes {duration(times['step_ns'].mean())}.")
                yield Split(plot.parts(times).mean())

        def examine() -> tuple[pd.DataFrame, pd.DataFrame]:
            rules = [name for name, rule in RULES.items() if is_whole or not rule.reads_all_ranks]
            return findings(profile, ranks, steps, rules=rules), overview.problems(profile, scan=False)

        if (examined := self.soon("findings", (ranks, steps, is_whole), examine)) is None:
            yield Heading("Top findings", "Looking…")
            return
        found, problems = examined
        more = f"{TOP_FINDINGS} of {len(found)}: run.view.findings() has them all." * (len(found) > TOP_FINDINGS)
        yield Heading("Top findings", more if len(found) else "No rule fired.")
        yield from cards(self, found.head(TOP_FINDINGS))
        if unusable := int(problems["rows"].sum()):
            yield Note(f"Left out: {counted(unusable, 'row')} without usable times. See run.problems().", "warning")

    def _problems(self) -> Iterator[Note]:
        texts = [self.profile.without_location(problem.reason) for problem in self.profile.registry.problems]
        for text in texts[:MAX_PROBLEMS]:
            yield Note(f"Left out: {text}", "warning")
        if len(texts) > MAX_PROBLEMS:
            yield Note(f"{len(texts) - MAX_PROBLEMS:,} more are left out: see run.problems().", "warning")


def _step_tiles(steps: pd.DataFrame | None) -> list[Tile]:
    if steps is None:
        return [Tile("Steps", "…"), Tile("Step time", "…")]
    if steps.empty:
        return [Tile("Steps", "none", "Name one: profnb.open(path, step=...)")]
    ids, times = steps["step"].unique(), steps["dur_ns"]
    extremes = f"{duration(times.min())} to {duration(times.max())}"
    return [
        Tile("Steps", f"{len(ids):,}", f"number {spell(ids, 3)}"),
        Tile("Median step", duration(times.median()), extremes),
    ]
