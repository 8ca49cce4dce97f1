"""Builds the graphs of a profile's steps once, and prices any number of changes on them.

    replay = Replay.of(store)                      # kept for the next call
    kernels = replay.kernels                       # a frame; choose rows with any mask or by (rank, task_id)
    fused = replay.change_work(kernels[kernels.op_type == "Cast"], factor=0)
    at_peak = replay.change_work(replay.find("kernel", bounds), target_ns=bounds["least_ns"])
    loader = replay.change_idle({"data loader": 0})
    replay.gain(fused)                             # ns by which the mean step gets shorter; one replay
    replay.gain(fused | at_peak | loader)          # together: where two shorten the same time, the better counts
    replay.predict(loader)                         # for each step, with a range

`replay.ops` is the frame of communication ops, for `change_work` too; there the time is the transfer, without the
wait for other ranks. `on_time(ranks)` ends the collectives' waits for some ranks, `change_link` speeds up one link,
and `Change(absent=0)` ends the waits for ranks that are missing. `replay.graphs[i].barriers` lists inferred barriers.
Long captures are judged on the sample `replay.steps`, and `replay.notes` says so.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from profnb.errors import ProfnbError
from profnb.model.diagnosis import CAUSES
from profnb.store import Selection, Store
from profnb.store.memory import DEFAULT_BYTES, MEMORY
from profnb.store.selection import named, spell
from profnb.topics.communication.groups import missing_ranks
from profnb.topics.replay.change import HIDDEN, Change
from profnb.topics.replay.dependencies.draft import Reading, StepRows
from profnb.topics.replay.graph import Outcome, StepGraph
from profnb.topics.replay.idle import LAUNCH_BOUND, IdleTime
from profnb.topics.replay.links import link_factors
from profnb.topics.replay.longest import Floats, Index
from profnb.topics.replay.records import COMPUTE, MOST_STEPS, read, sample_steps

#: What no reading of the graph covers, as parts of the predicted change and of the step: a change's side effects,
#: such as kernels that compete for memory, and the noise between two runs.
MARGIN_OF_CHANGE, MARGIN_OF_STEP = 0.05, 0.015
#: What the records and graphs take in memory, for each kernel or op.
BYTES_PER_OP = 1000


class Replay:
    """The graphs of some steps.

    Attributes:
        steps, ranks: those that are replayed.
        work: their kernels, communication ops and copies. Its index numbers the rows that a `Change` has factors for.
    """

    def __init__(self, store: Store, steps: list[int], of_all: int, lean: bool = False) -> None:
        self.store, self.steps_in_all = store, of_all
        self.records = read(store, steps, lean)
        self.work = self.records.work
        self.steps: list[int] = self.records.ranges["step"].unique().tolist()
        self.ranks = np.unique(self.records.ranges["rank"].to_numpy())
        idle = IdleTime(self.records.idle)
        self.graphs = [StepGraph(StepRows(self.records, step), idle) for step in self.steps]
        self.step_ns = np.array([graph.recorded_ns for graph in self.graphs], np.int64)

    @staticmethod
    def of(store: Store, steps: Selection = None, most_steps: int = MOST_STEPS, *, lean: bool = False) -> Replay:
        """`lean` reads less: no kernel has a `block`, and a large capture's task queue counts as one with the host."""
        store.need_times()
        store.check_unchanged()
        sample, of_all = sample_steps(store, store.pick_steps(steps), most_steps)
        if not sample:
            raise ProfnbError(
                f"{store.name} has no kernel and no communication op in these steps, so there is nothing to replay. "
                "Record device activity, or choose other steps."
            )
        key = ("replay", store.folder, tuple(sample), of_all, lean)
        replay = MEMORY.keep(key, lambda: Replay(store, sample, of_all, lean), store.settings)
        replay.store = store  # the same capture may have been opened again, with other settings
        return replay

    @property
    def nbytes(self) -> int:
        """Without a `memory_limit` even the largest replay stays in the cache, since it takes minutes to build."""
        size = BYTES_PER_OP * len(self.work)
        return size if self.store.settings.memory_limit else min(size, DEFAULT_BYTES * 3 // 4)

    @cached_property
    def kernels(self) -> pd.DataFrame:
        """`step, rank, task_id, start_ns, dur_ns, name, op_type, core, input_shapes, block, label`."""
        rows = self._rows(self.work[self.work["kind"] == COMPUTE], "task_id")
        return rows.join(self.records.labels.astype("category"), on="label")

    @cached_property
    def ops(self) -> pd.DataFrame:
        """`step, rank, op_id, start_ns, dur_ns, transfer_ns` and the columns of `records.read_ops`."""
        ops = self.records.ops
        rows = self._rows(self.work.loc[ops.index], "op_id").drop(columns="label")
        return rows.assign(transfer_ns=self.time_ns[ops.index]).join(ops)

    @staticmethod
    def _rows(work: pd.DataFrame, key: str) -> pd.DataFrame:
        rows = work[["step", "rank", "id", "start_ns", "label"]].rename(columns={"id": key})
        return rows.assign(dur_ns=work["end_ns"] - work["start_ns"])

    @cached_property
    def time_ns(self) -> np.ndarray:
        """For each row of `work`, the time that a factor applies to: a kernel's duration, or an op's transfer."""
        return np.concatenate([(graph.nodes.end - graph.nodes.start)[graph.works] for graph in self.graphs])

    def find(self, table: str, rows: pd.DataFrame) -> Index:
        """The positions in `work` of rows with `rank` and `task_id` (`kernel`) or `op_id` (`comm_op`); -1 if absent."""
        known, key = (self.kernels, "task_id") if table == "kernel" else (self.ops, "op_id")
        keys = pd.MultiIndex.from_frame(known[["rank", key]])
        return np.append(known.index, -1)[keys.get_indexer(pd.MultiIndex.from_frame(rows[["rank", key]]))]

    def change_work(
        self, rows: pd.DataFrame | Index, *, factor: ArrayLike = 1.0, target_ns: ArrayLike | None = None
    ) -> Change:
        """Rows of `kernels` or `ops`, or positions from `find`, take `factor` times as long, or at most `target_ns`."""
        positions = rows.index.to_numpy() if isinstance(rows, pd.DataFrame) else rows
        if target_ns is not None:
            factor = np.fmin(np.asarray(target_ns, float) / np.maximum(self.time_ns[positions], 1), 1)
        factors = np.ones(len(self.work) + 1)
        factors[positions] = factor
        return Change(work=factors[:-1])

    def change_idle(self, factors: Mapping[str, float] | float, ranks: Iterable[int] | None = None) -> Change:
        """Factors on idle time by cause, or one for all.

        A host that is never launch-bound (0) does not become so when kernels get faster either.
        """
        factors = dict(factors) if isinstance(factors, Mapping) else dict.fromkeys(CAUSES, factors)
        if factors.get(LAUNCH_BOUND) == 0:
            factors[HIDDEN] = 0
        applies = np.isin(self.ranks, self.ranks if ranks is None else list(ranks))
        idle = {cause: np.where(applies, float(factor), 1.0) for cause, factor in factors.items()}
        return Change(idle=idle, is_local=ranks is not None)

    def on_time(self, ranks: Iterable[int]) -> Change:
        """No collective waits for these ranks any more. Sends and receives still do: they carry their results."""
        return Change(on_time=frozenset(ranks), is_local=True)

    def change_link(self, src_rank: int, dst_rank: int, factor: float) -> Change:
        """Transfers from one rank to another take `factor` times as long. Needs the transfers of profiler level 1."""
        return self.change_work(self.ops, factor=link_factors(self.store, self.ops, src_rank, dst_rank, factor))

    def outcome(self, graph: StepGraph, change: Change, reading: Reading = Reading.LIKELY) -> Outcome:
        """One step's replay."""
        return graph.replay(self._within(graph, change), reading)

    def _within(self, graph: StepGraph, change: Change) -> Change:
        work = None if change.work is None else change.work[graph.rows]
        ranks = np.searchsorted(self.ranks, graph.ranks)
        return replace(change, work=work, idle={cause: factors[ranks] for cause, factors in change.idle.items()})

    def _longer_by(self, graph: StepGraph, change: Change, reading: Reading) -> float:
        own = self._within(graph, change)
        if reading == Reading.LIKELY and graph.leaves_length(own):
            return 0
        return graph.replay(own, reading).length - graph.unchanged(reading)

    def lengths(self, change: Change, reading: Reading = Reading.LIKELY) -> Floats:
        """Each step's length under a change."""
        changed = [self._longer_by(graph, change, reading) for graph in self.graphs]
        return np.maximum(self.step_ns + np.array(changed), 0)

    def gain(self, change: Change) -> int:
        """How much shorter a step gets, on average."""
        return round(float(np.mean(self.step_ns - self.lengths(change))))

    def predict(self, change: Change) -> pd.DataFrame:
        """`step, step_ns, predicted_ns, low_ns, high_ns`."""
        predicted = self.lengths(change)
        readings = [Reading.LOOSE, Reading.STRICT]
        incomplete = self.records.ops.index[self.records.ops["incomplete"].to_numpy(bool)]
        if len(incomplete) and (change.is_local or (change.work is not None and (change.work[incomplete] != 1).any())):
            readings.append(Reading.PINNED)
        others = [self.lengths(change, reading) for reading in readings if self._differs(reading)]
        noise = 0 if change.is_none else MARGIN_OF_STEP * predicted
        margin = noise + MARGIN_OF_CHANGE * np.abs(predicted - self.step_ns)
        low = np.maximum(np.min([predicted, *others], axis=0) - margin, 0)
        high = np.max([predicted, *others], axis=0) + margin
        times = {"predicted_ns": predicted, "low_ns": low, "high_ns": high}
        rounded = {name: np.rint(values).astype(np.int64) for name, values in times.items()}
        return pd.DataFrame({"step": self.steps, "step_ns": self.step_ns, **rounded})

    def _differs(self, reading: Reading) -> bool:
        return any(graph.differs(reading) for graph in self.graphs)

    @cached_property
    def notes(self) -> list[str]:
        """What limits every answer from this replay."""
        notes = []
        if len(self.steps) < self.steps_in_all:
            notes.append(
                f"Judged on {len(self.steps):,} of {self.steps_in_all:,} steps, evenly spread: {spell(self.steps, 6)}. "
                "Choose others with steps=."
            )
        missing = {*missing_ranks(self.store)["rank"], *self.store.pick_ranks(None)} - set(self.ranks.tolist())
        if missing and len(self.records.ops):
            notes.append(
                f"The capture has no kernels of {named('rank', missing)}. Waiting for such ranks counts as "
                "communication, and they are taken to change as the others do."
            )
        elif self.records.ops["absent_ns"].any():
            notes.append(
                "Some collectives take far longer than larger ones on every rank. "
                "That is taken for waiting for ranks that are not in the capture."
            )
        if unlaunched := {rank for graph in self.graphs for rank in graph.ranks[~graph.has_host].tolist()}:
            notes.append(
                f"No launches are recorded on {named('rank', unlaunched)}, so gaps between kernels keep their length. "
                "Where the host causes them, faster kernels gain less."
            )
        ranges = self.records.ranges
        if behind := set(ranges.loc[ranges["has_backlog"], "rank"]):
            notes.append(
                f"The first launches on {named('rank', behind)} wait long to start. The device is taken to have been "
                "busy with work from before the capture, and that time is left out."
            )
        barriers = [(graph, barrier) for graph in self.graphs for barrier in graph.barriers]
        if barriers:
            waiting = {rank for graph, barrier in barriers for rank in graph.ranks[barrier.waiting].tolist()}
            last = {int(graph.ranks[barrier.last]) for graph, barrier in barriers}
            notes.append(
                f"Gaps on {named('rank', waiting)} end together, after work on {named('rank', last)}. "
                "They are taken for a barrier that was not recorded."
            )
        return notes
