"""What `run` displays. It appears at once; the costly parts fill in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
import traitlets

from profnb.errors import ProfnbError
from profnb.model.steps import PROFILER, WHOLE_CAPTURE
from profnb.model.units import counted, duration
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.store.selection import spell
from profnb.topics.findings import findings
from profnb.topics.findings.view import top_findings
from profnb.topics.kernels import mfu_view
from profnb.topics.kernels.mfu import mfu
from profnb.topics.layout.ranks import identities
from profnb.topics.overview import contents as overview
from profnb.topics.steps import chart as plot
from profnb.topics.steps.breakdown import step_breakdown
from profnb.ui.blocks import Button, Controls, Heading, Note, Notes, Row, Tile
from profnb.ui.cells import Col
from profnb.ui.page import Block, Html, Page, tag
from profnb.ui.profile import ProfileView
from profnb.ui.table import Table

MAX_PROBLEMS = 5
#: Until the user asks for more, the overview analyses only the first ranks within these limits: seconds of work.
QUICK_BYTES, QUICK_RANKS = 1_000_000_000, 32


@dataclass
class Split:
    """The mean step as one bar. A negative part has no room in the bar, but stands in its key."""

    parts: pd.Series

    def html(self, page: Page) -> Html:
        step = max(self.parts.sum(), 1)
        bar, key = [], []
        for name, ns in self.parts[self.parts != 0].items():
            colour = f"background:{plot.COLOURS[name]}"
            if ns > 0:
                bar.append(tag("i", style=f"{colour};flex:{ns / step:.5f}", title=name))
            key.append(tag("span", tag("i", style=colour), f"{name} ", tag("b", duration(ns)), f" {ns / step:.0%} "))
        return tag("div", tag("div", *bar, class_="pn-split"), tag("div", *key, class_="pn-split-key"))


class OverviewView(ProfileView):
    """Ranks, steps, the time split, the top findings, and what the capture lacks."""

    whole = traitlets.Bool(False)

    def __init__(
        self, profile: Store, *, ranks: Selection = None, steps: Selection = None, whole: bool = False, **options: Any
    ) -> None:
        """Each argument is a trait that can be set later.

        Args:
            ranks, steps: those to show; by default all.
            whole: analyse all of these ranks, however long that takes. By default only the first 32, within 1 GB.
        """
        super().__init__(profile, ranks=ranks, steps=steps, whole=whole, **options)

    @property
    def frame(self) -> pd.DataFrame:
        """The chosen ranks, with file names in place of paths."""
        ranks = identities(self.profile).assign(file=[rank.source.path.name for rank in self.profile.registry])
        if self.ranks:
            ranks = ranks[ranks["rank"].isin(self.profile.pick_ranks(self.ranks))].reset_index(drop=True)
        return ranks

    def content(self) -> Iterator[Block | None]:
        profile, ranks = self.profile, self.memo("ranks", self.ranks, lambda: self.frame)
        kinds = [*ranks["chip"].dropna().unique(), *ranks["level"].dropna().unique()]
        yield Heading(profile.name, " · ".join(kinds))
        chosen, steps = profile.pick_ranks(self.ranks), self.steps or None
        analysed = chosen if self.whole else self._quick(chosen)
        timed = analysed or chosen[:1]
        step_times = self.soon("steps", (timed, steps), lambda: _step_times(Scope.of(profile, timed, steps)))
        tiles = [self._rank_tile(ranks), *_step_tiles(step_times)]
        if analysed and step_times is not None:
            tiles += self.soon("mfu", (analysed, steps), lambda: _mfu_tiles(profile, analysed, steps), 0) or []
        yield Row(*tiles)
        if step_times is not None and (marks := set(step_times["found_by"]) - {PROFILER}):
            yield Note(f"The steps were found from {' and '.join(sorted(marks))}.")
        yield from self._problems()
        if len(analysed) < len(chosen):
            yield Note(_limit(analysed, chosen))
            yield Controls(Button(f"Analyse all {counted(len(chosen), 'rank')}", lambda: setattr(self, "whole", True)))
        if analysed and step_times is not None:
            try:
                yield from self._diagnosis(analysed, "step" if len(step_times) else "capture")
            except ProfnbError as error:
                yield Note(profile.without_location(str(error)), "warning")
        yield from self._contents(ranks, is_read=step_times is not None)

    def _quick(self, ranks: list[int]) -> list[int]:
        return self.profile.first_within(ranks[:QUICK_RANKS], QUICK_BYTES)

    def _rank_tile(self, ranks: pd.DataFrame) -> Tile:
        every, hosts = len(self.profile.registry), ranks["host_id"].nunique()
        detail = f"{self.profile.platform.device}{'s' if len(ranks) > 1 else ''}"
        if hosts:
            detail += f" on {counted(hosts, 'host')}"
        return Tile("Ranks", f"{len(ranks):,}" if len(ranks) == every else f"{len(ranks):,} of {every:,}", detail)

    def _diagnosis(self, ranks: list[int], unit: str) -> Iterator[Block | None]:
        """Each part starts when the one before it is on screen."""
        profile, steps = self.profile, self.steps or None
        if profile.has_times:
            title = "Where a step's time goes" if unit == "step" else "Where the time goes"
            times = self.soon("split", (ranks, steps), lambda: step_breakdown(profile, ranks, steps))
            if times is None:
                yield Heading(title, "Reading…")
                return
            if len(times):
                subject = "The mean step" if unit == "step" else "The capture"
                yield Heading(title, f"{subject} takes {duration(times['step_ns'].mean())}.")
                yield Split(plot.parts(times).mean())
            yield Notes(times)

        every = profile.pick_ranks(None)
        may_read_all = self.whole or self._quick(every) == every
        inputs = ranks, steps, may_read_all
        found = self.soon("findings", inputs, lambda: findings(profile, ranks, steps, replay=may_read_all))
        if found is None:
            yield Heading("Top findings", "Looking…")
            return
        yield from top_findings(self, found, "run.view.findings() has them all.")
        yield Notes(found)

    def _problems(self) -> Iterator[Note]:
        texts = [self.profile.without_location(problem.reason) for problem in self.profile.registry.problems]
        for text in texts[:MAX_PROBLEMS]:
            yield Note(f"Left out: {text}", "warning")
        if len(texts) > MAX_PROBLEMS:
            yield Note(f"{len(texts) - MAX_PROBLEMS:,} more are left out: see run.problems().", "warning")

    def _contents(self, ranks: pd.DataFrame, is_read: bool) -> Iterator[Block]:
        captures = overview.captures(self.profile)
        if len(captures) > 1:
            yield Heading("Captures", "This folder holds several. Open another with profnb.open(path, capture=n).")
            shown: list[Col | str] = ["capture", Col("is_open", "Open"), "started", "ranks", "folder"]
            yield Table("captures", captures, shown, footer=False)
        yield Heading("Ranks")
        columns = ["rank", "host", "device", "recorded_rank", "file"]
        if ranks["cluster"].nunique() > 1:
            columns.append("cluster")
        yield Table("ranks", ranks, [name for name in columns if ranks[name].notna().any()], page_size=8, footer=False)
        if len(missing := self.memo("missing", is_read, lambda: overview.missing(self.profile, scan=is_read))):
            yield Heading("Not in this capture")
            yield Table("missing", missing, ["what", "ranks", Col("option", "Recorded with", wrap=True)], footer=False)


def _limit(analysed: list[int], chosen: list[int]) -> str:
    if not analysed:
        return "This capture is large, so it has not been analysed yet."
    some = f"rank{'s' if len(analysed) > 1 else ''} {spell(analysed, 3)} of {len(chosen):,}"
    return f"This capture is large, so the figures cover only {some}. Ranks have not been compared with each other."


def _step_times(scope: Scope) -> pd.DataFrame:
    """Without reading any kernel. It is empty if nothing marks steps."""
    query = f"SELECT step, kind, dur_ns, found_by {scope.rows('step')} AND found_by <> '{WHOLE_CAPTURE}'"
    return scope.store.query(query, ranks=scope.ranks)


def _mfu_tiles(profile: Store, ranks: list[int], steps: Selection) -> list[Tile]:
    return mfu_view.tiles(mfu(profile, ranks, steps)) if profile.has_times and profile.has("kernel") else []


def _step_tiles(steps: pd.DataFrame | None) -> list[Tile]:
    if steps is None:
        return [Tile("Steps", "…"), Tile("Median step", "…")]
    if steps.empty:
        return [Tile("Steps", "none", 'To name them: profnb.open(path, step="name")')]
    ids, times = steps["step"].unique(), steps["dur_ns"].dropna()
    detail = f"step{'s' if len(ids) > 1 else ''} {spell(ids, 3)}"
    kinds = steps.groupby("kind")["step"].nunique().drop("train", errors="ignore")
    if len(kinds):
        detail += ": " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    tiles = [Tile("Steps", f"{len(ids):,}", detail)]
    if len(times):
        tiles.append(
            Tile("Median step", duration(times.median()), f"{duration(times.min())} to {duration(times.max())}")
        )
    return tiles
