"""The rows that a question is about: a profile's, of some ranks and steps."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from profnb.model.sqltext import integers
from profnb.store import Selection, Store
from profnb.store.selection import named

HOST_TABLES = ("api_call", "host_op")


def among(column: str, ids: list[int] | None) -> str:
    """SQL for a column having one of these values; None stands for any."""
    return "true" if ids is None else f"{column} IN ({integers(ids)})"


def share_of(column: str, per_rank: bool) -> str:
    """SQL for a row's `share`: of its own rank with `per_rank`, else of all chosen ranks."""
    rows = "PARTITION BY rank" if per_rank else ""
    return f"coalesce({column} / nullif(sum({column}) OVER ({rows}), 0), 0)"


class Scope(NamedTuple):
    store: Store
    ranks: list[int]
    steps: list[int] | None  # None includes the work outside every step

    @staticmethod
    def of(store: Store, ranks: Selection = None, steps: Selection = None) -> Scope:
        chosen = store.pick_ranks(ranks)
        return Scope(store, chosen, store.pick_steps(steps, chosen))

    @property
    def step_ids(self) -> list[int]:
        return self.store.step_ids(self.ranks) if self.steps is None else self.steps

    def pooling(self, table: str) -> Scope:
        """The scope for adding up a table's rows over ranks."""
        if table in HOST_TABLES:
            return self._replace(ranks=self.store.host_ranks(self.ranks))
        return self

    def within_steps(self) -> Scope:
        """Without the work that lies outside every step."""
        return self._replace(steps=self.step_ids)

    def steps_per_rank(self) -> float:
        """The mean number of the chosen steps on a rank. Steps whose device records are lost do not count."""
        rows = self.rows("(SELECT rank, step FROM step)")
        if self.steps is not None:
            rows += " AND (rank, step) NOT IN (SELECT (rank, step) FROM lost_work WHERE kind = 'step')"
        counts = self.store.arrow(f"SELECT count(*), count(DISTINCT rank) {rows}", ranks=self.ranks)
        return max(1, counts[0][0].as_py()) / max(1, counts[1][0].as_py())

    def per_step(self, frame: pd.DataFrame, totals: list[str]) -> pd.DataFrame:
        """What `per_step` means: totals over these steps, divided by their number."""
        count = self.steps_per_rank()
        return frame.assign(**{name: frame[name] / count for name in totals})

    def rows(self, table: str, prefix: str = "") -> str:
        """The FROM and WHERE of the rows in scope; more conditions may follow with AND."""
        return f"FROM {prefix}{table} WHERE {among('step', self.steps)}"

    def __str__(self) -> str:
        """`ranks 0-1, steps 5-8 of tuesday`."""
        parts = [named("rank", self.ranks)]
        if self.store.has_steps(self.ranks):
            parts.append(named("step", self.step_ids))
        return f"{', '.join(parts)} of {self.store.name}"
