"""What `run` displays. It appears at once; the costly parts fill in."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from profnb.analysis import overview
from profnb.model.units import counted, duration
from profnb.store.selection import spell
from profnb.view.blocks import Heading, Note, Row, Tile
from profnb.view.cells import Col
from profnb.view.page import Block
from profnb.view.profile import ProfileView
from profnb.view.table import Table

MAX_PROBLEMS = 5


class OverviewView(ProfileView):
    @property
    def frame(self) -> pd.DataFrame:
        """The ranks, with file names in place of paths."""
        ranks = overview.ranks(self.profile)
        return ranks.assign(file=[rank.source.path.name for rank in self.profile.registry])

    def content(self) -> Iterator[Block | None]:
        profile, ranks = self.profile, self.memo("ranks", None, lambda: self.frame)
        kinds = [*ranks["chip"].dropna().unique(), *ranks["level"].dropna().unique()]
        yield Heading(profile.name, " · ".join(kinds))
        steps = self.later("steps", lambda: profile.sql("SELECT step, dur_ns FROM step"))
        hosts = ranks["host_id"].nunique()
        yield Row(
            Tile("Ranks", f"{len(ranks):,}", f"on {counted(hosts, 'host')}" if hosts else spell(ranks["rank"], 3)),
            *_step_tiles(steps),
        )
        yield from self._problems()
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
