"""What a rule of `findings` is given: the ranks and steps under examination, and the work of a sample of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from profnb.model.units import duration
from profnb.query.intervals import Intervals, Times
from profnb.query.scope import Scope
from profnb.store.excerpts import during

T = TypeVar("T")
#: A cost below this part of the step is not reported for its size alone.
NOTABLE = 0.005


class Sample(NamedTuple):
    """Device work of some steps, on all ranks that were read. Each frame has `rank, step, start_ns, dur_ns`.

    Attributes:
        weights: for each of these steps, the part of all steps that it stands for.
        kernels: also `task_id, name, op_type, core, input_shapes`, and a `label` that equal kernels share.
        ops: also `op_id, name, op_type, dimension, role, collective`, as in `matched`. An op first waits for loaded
            ranks, then for `absent_ns` for ranks that are missing, and ends with `transfer_ns`.
        barriers: gaps in which a rank waits for another one, at a barrier that was not recorded.
        backlogs: from the start of a rank's first step until its device had run the work from before the capture.
        has_all_ranks: False if only the chosen ranks may be read.
    """

    weights: pd.Series
    kernels: pd.DataFrame
    ops: pd.DataFrame
    barriers: pd.DataFrame
    backlogs: pd.DataFrame
    has_all_ranks: bool


class Case:
    """Work outside every step does not count. `times` has a row for each chosen rank and step, as `step_time`."""

    def __init__(self, scope: Scope, times: pd.DataFrame, sample: Sample) -> None:
        self.scope, self.store, self.times, self.sample = scope, scope.store, times, sample
        self.kernels, self.ops = sample.kernels, sample.ops
        self.step_counts: pd.Series = times.groupby("rank").size()
        self.mean_step: pd.DataFrame = times.drop(columns="step").astype(float).groupby(times["rank"]).mean()
        self._shared: dict[Callable[..., Any], Any] = {}

    def ask(self, analysis: Callable[..., T], **options: Any) -> T:
        """An analysis of these ranks and steps."""
        return analysis(self.store, ranks=self.scope.ranks, steps=self.scope.steps, **options)

    def shared(self, compute: Callable[[Case], T]) -> T:
        """`compute(self)`, once for all rules."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        return self._shared[compute]

    def words(self, *, ascend: str, gpu: str) -> str:
        """The text that fits the capture's kind of device."""
        return gpu if self.store.platform.device == "GPU" else ascend

    # Ranks and their steps

    @cached_property
    def busiest(self) -> int:
        """Of the ranks with kernels, the one that computes longest, and so sets the pace."""
        compute = self.mean_step["compute_ns"]
        with_kernels = compute[compute.index.isin(self.kernels["rank"].unique())]
        return worst(with_kernels if len(with_kernels) else compute)

    def step_ns(self, rank: int) -> float:
        return max(1.0, float(self.mean_step["step_ns"].get(rank, 0)))

    def no_cost(self) -> pd.Series:
        return self.step_counts * 0.0

    def per_step(self, rows: pd.DataFrame, column: str) -> pd.Series:
        """A column that sums over all chosen steps, as time in a mean step for each chosen rank."""
        totals = rows[column].astype(float).groupby(rows["rank"]).sum()
        return totals.reindex(self.step_counts.index, fill_value=0.0) / self.step_counts

    def is_notable(self, costs: pd.Series, share: float = NOTABLE) -> bool:
        return bool(len(costs)) and costs.max() >= share * self.step_ns(worst(costs))

    def of_step(self, costs: pd.Series) -> str:
        """`98.10 ms of a 151.89 ms step on rank 0`."""
        rank = worst(costs)
        return f"{duration(costs[rank])} of a {duration(self.step_ns(rank))} step on rank {rank}"

    # The sample

    def weighted(self, rows: pd.DataFrame, values: Any) -> pd.Series:
        """Values for rows of the sample, as their sum in a mean step for each chosen rank."""
        weights = self.sample.weights.reindex(rows["step"]).to_numpy()
        totals = pd.Series(np.asarray(values, float) * weights).groupby(rows["rank"].to_numpy()).sum()
        return totals.reindex(self.step_counts.index, fill_value=0.0)

    def sampled(self, ranks: list[int]) -> Scope:
        """Its steps on some ranks, for questions that need no other step."""
        steps = self.sample.weights.index.tolist()
        return Scope(during(self.store, steps, ranks), ranks, steps)

    def described(self, rank: int, columns: str) -> pd.DataFrame:
        """One rank's sampled kernels, with more columns of the table `kernel`."""
        own = self.kernels[self.kernels["rank"] == rank]
        rows = Scope(self.store, [rank], self.sample.weights.index.tolist()).rows("kernel")
        more = self.store.query(f"SELECT rank, task_id, {columns} {rows}", ranks=rank, by_rank=True)
        return own.join(more.drop(columns="rank").set_index("task_id"), on="task_id")

    def on_all_ranks(self, least_ns: pd.Series) -> pd.Series:
        """New times for some of one rank's kernels, carried over to the equal kernels of every rank."""
        chosen = self.kernels.loc[least_ns.index]
        own = self.kernels[self.kernels["rank"] == chosen["rank"].iloc[0]]
        saved = (chosen["dur_ns"] - least_ns).clip(lower=0).groupby(chosen["label"]).sum()
        factors = 1 - (saved / own.groupby("label")["dur_ns"].sum()).dropna()
        new_ns = (self.kernels["label"].map(factors) * self.kernels["dur_ns"]).dropna()
        of_others = new_ns[~new_ns.index.isin(own.index)]
        return pd.concat([least_ns.clip(upper=chosen["dur_ns"]).astype(float), of_others])

    def saved_by(self, new_ns: pd.Series) -> pd.Series:
        """The time in a mean step that these kernels run beyond `new_ns`, as far as no other kernel runs with them."""
        is_chosen = self.kernels.index.isin(new_ns.index)
        chosen = self.kernels[is_chosen]
        alone = self.length(self.spans(chosen) - self.spans(self.kernels[~is_chosen]))
        saved = self.weighted(chosen, (chosen["dur_ns"] - new_ns[chosen.index]).clip(lower=0))
        return (saved * alone / self.weighted(chosen, chosen["dur_ns"])).fillna(0)

    # One axis of time on which every step of every rank has a stretch of its own

    @cached_property
    def _stretches(self) -> pd.DataFrame:
        """By rank and step: its `begin` and `end` on the axis, and what to add to its times to get there."""
        work = pd.concat([rows[["rank", "step", "start_ns", "dur_ns"]] for rows in (self.kernels, self.ops)])
        work["end_ns"] = work["start_ns"] + work["dur_ns"]
        steps = work.groupby(["rank", "step"]).agg(first=("start_ns", "min"), last=("end_ns", "max"))
        lengths = steps["last"] - steps["first"] + 1
        begin = lengths.cumsum() - lengths
        return pd.DataFrame({"begin": begin, "end": begin + lengths, "shift": begin - steps["first"]})

    def starts(self, rows: pd.DataFrame) -> Times:
        """Where rows of the sample start on that axis."""
        stretch = self._stretches.index.get_indexer(pd.MultiIndex.from_frame(rows[["rank", "step"]]))
        return rows["start_ns"].to_numpy(np.int64) + self._stretches["shift"].to_numpy(np.int64)[stretch]

    def spans(self, rows: pd.DataFrame) -> Intervals:
        starts = self.starts(rows)
        return Intervals.union(starts, starts + rows["dur_ns"].to_numpy(np.int64))

    def length(self, spans: Intervals) -> pd.Series:
        """Their time in a mean step, for each chosen rank."""
        steps = self._stretches.reset_index()
        return self.weighted(steps, spans.covered(steps["begin"].to_numpy(np.int64), steps["end"].to_numpy(np.int64)))


def worst(costs: pd.Series) -> int:
    return int(costs.idxmax())


def losing(rows: pd.DataFrame, lost_ns: Any, rank: int) -> pd.DataFrame:
    """A finding's `rows`: those of one rank that lose time, worst first."""
    rows = rows.assign(lost_ns=lost_ns)
    rows = rows[(rows["rank"] == rank) & (rows["lost_ns"] > 0)]
    return rows.sort_values("lost_ns", ascending=False, kind="stable")
