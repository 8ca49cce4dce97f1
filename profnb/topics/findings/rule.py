"""What a rule is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

import pandas as pd

from profnb.model.units import duration
from profnb.query.scope import Scope
from profnb.store import Store
from profnb.topics.steps.breakdown import step_breakdown

T = TypeVar("T")
#: A cost below this part of the step is not reported for its size alone.
NOTABLE = 0.01


class Place(NamedTuple):
    """Where the timeline shows the evidence."""

    rank: int
    start_ns: int | None = None
    end_ns: int | None = None
    search: str = ""


@dataclass
class Finding:
    """`costs` is the time at stake per step, by rank. `table` is the analysis that lists the evidence."""

    title: str
    costs: pd.Series
    evidence: str
    advice: str
    table: tuple[str, dict[str, Any]]
    place: Place | None = None
    basis: Literal["measured", "estimate"] = "measured"
    part_of: str | None = None  # the rule whose time includes this one's
    rule: str = ""
    waited: float = 0.0  # what the cost grows by, as ranks take turns to hold each other up

    @property
    def cost(self) -> float:
        return float(self.costs.max()) + self.waited if len(self.costs) else 0.0


class Rule(NamedTuple):
    check: Callable[[Case], Iterable[Finding]]
    needs: tuple[str, ...]
    timed: bool
    reads_all_ranks: bool


RULES: dict[str, Rule] = {}


def rule(
    name: str, *needs: str, timed: bool = True, reads_all_ranks: bool = False
) -> Callable[[Callable[[Case], Iterable[Finding]]], Any]:
    """Register a rule. It runs on captures that have the tables it `needs` and, if `timed`, start times."""

    def register(check: Callable[[Case], Iterable[Finding]]) -> Any:
        RULES[name] = Rule(check, needs, timed, reads_all_ranks)
        return check

    return register


@dataclass
class Case:
    """The ranks and steps under examination. Work outside every step does not count."""

    scope: Scope
    _shared: dict[Callable[..., Any], Any] = field(default_factory=dict)

    @property
    def profile(self) -> Store:
        return self.scope.store

    @property
    def has_times(self) -> bool:
        return self.profile.has_times

    def ask(self, analysis: Callable[..., T], **options: Any) -> T:
        """An analysis of these ranks and steps."""
        return analysis(self.profile, ranks=self.scope.ranks, steps=self.scope.steps, **options)

    def shared(self, compute: Callable[[Case], T]) -> T:
        """`compute(self)`, once for all rules."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        return self._shared[compute]

    @cached_property
    def times(self) -> pd.DataFrame:
        """`step_breakdown`; without start times, a step is the sum of its kernels."""
        if self.has_times:
            return self.ask(step_breakdown)
        query = (
            f"SELECT rank, step, sum(dur_ns) AS step_ns, step_ns AS compute_ns {self.scope.rows('kernel')} GROUP BY ALL"
        )
        return self.profile.query(query, ranks=self.scope.ranks)

    @cached_property
    def step_counts(self) -> pd.Series:
        return self.times.groupby("rank").size()

    @cached_property
    def mean_step(self) -> pd.DataFrame:
        """The columns of `step_breakdown` in each rank's mean step."""
        return (
            self.times.drop(columns=["step", "start_ns"], errors="ignore")
            .astype(float)
            .groupby(self.times["rank"])
            .mean()
        )

    @cached_property
    def busiest(self) -> int:
        """The rank that computes longest, and so sets the pace."""
        return worst(self.mean_step["compute_ns"])

    def no_cost(self) -> pd.Series:
        return self.step_counts * 0.0

    def step_ns(self, rank: int) -> float:
        return max(1.0, float(self.mean_step["step_ns"].get(rank, 0)))

    def per_step(self, rows: pd.DataFrame, column: str) -> pd.Series:
        """A column's sum per step, for every rank."""
        totals = rows[column].astype(float).groupby(rows["rank"]).sum()
        return totals.reindex(self.step_counts.index, fill_value=0.0) / self.step_counts

    def is_notable(self, costs: pd.Series, share: float = NOTABLE) -> bool:
        return bool(len(costs)) and costs.max() >= share * self.step_ns(worst(costs))

    def of_step(self, costs: pd.Series) -> str:
        """`98.10 ms of a 151.89 ms step on rank 0`."""
        rank = worst(costs)
        return f"{duration(costs[rank])} of a {duration(self.step_ns(rank))} step on rank {rank}"


def worst(costs: pd.Series) -> int:
    return int(costs.idxmax())


def listed(names: Iterable[object], limit: int = 3) -> str:
    """`a, b, c and 4 more`."""
    distinct = list(dict.fromkeys(map(str, names)))
    return ", ".join(distinct[:limit]) + (f" and {len(distinct) - limit:,} more" if len(distinct) > limit else "")
