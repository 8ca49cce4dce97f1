"""The options of a synthetic job, and the cluster that follows from them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from profnb.errors import ProfnbError
from profnb.synthetic.faults import Fault

DETAILS = ("pmu", "memory", "stacks", "subtasks", "counters")
LARGEST_JOB = 250_000  # in passes of one rank through one layer
LEAST = {
    **dict.fromkeys(("ranks", "steps", "layers", "tp", "pp", "ep", "microbatches", "devices_per_host"), 1),
    **dict.fromkeys(("seed", "first_step", "start_ns", "steps_per_epoch", "checkpoint_ns", "distinct_names"), 0),
}


@dataclass
class Job:
    """The options of `synthesize`.

    Attributes:
        ranks, steps, layers: the size of the job; `layers` counts per pipeline stage.
        seed: equal options give equal files.
        faults: what to plant.
        tp, pp, ep: tensor, pipeline and expert parallel sizes; the rest is data parallel. `tp` is 2 where
            that fits, else 1. With `ep` above 1, experts replace each MLP.
        microbatches: per step; 1, or twice `pp` in a pipeline.
        devices_per_host: ranks fill the hosts in order.
        jitter: relative deviation of each duration. Steps and ranks add smaller deviations of their own.
        clock_skew_ns: each host's clock offset, or a bound for random ones (the first host then has 0).
        sequence_shift: {rank: number of its first collective in each group}, or a bound for random ones.
        first_step, start_ns: the first step's id, and the capture's start in Unix time.
        level: the profiler level. Level 0 has no types, shapes, PMU or link data.
        markers_only: collectives are MSTX messages, and there are no COMMUNICATION tables.
        step_time: False leaves out STEP_TIME and ProfilerStep, as in inference; `iteration` MSTX ranges remain.
        mstx: record the MSTX ranges `forward`, `backward` and `optimizer`.
        device_lag: the host starts a step while the device still works on the one before.
        steps_per_epoch: above 0, `epoch` MSTX ranges span that many steps.
        checkpoint_steps, checkpoint_ns: ids of steps that end in a `save_checkpoint` MSTX range, and its length.
        distinct_names: that many more kernels on each rank, each with its own name and shape.
        detail: True, False, or some of "pmu", "memory", "stacks", "subtasks" and "counters".
    """

    ranks: int = 2
    steps: int = 4
    layers: int = 2
    seed: int = 0
    faults: Sequence[Fault] = ()
    tp: int | None = None
    pp: int = 1
    ep: int = 1
    microbatches: int | None = None
    devices_per_host: int = 8
    jitter: float = 0.02
    clock_skew_ns: int | Sequence[int] = 0
    sequence_shift: int | Mapping[int, int] = 0
    first_step: int = 1
    start_ns: int = 1_767_603_600_000_000_000  # 2026-01-05 09:00 UTC
    level: int = 1
    markers_only: bool = False
    step_time: bool = True
    mstx: bool = True
    device_lag: bool = False
    steps_per_epoch: int = 0
    checkpoint_steps: Collection[int] = ()
    checkpoint_ns: int = 40_000_000
    distinct_names: int = 0
    detail: bool | Collection[str] = True

    def __post_init__(self) -> None:
        for name, least in LEAST.items():
            value = getattr(self, name)
            if value is None and name in ("tp", "microbatches"):
                continue
            if not (isinstance(value, Integral) and least <= int(value) < 2**62):
                raise ProfnbError(f"{name} must be a whole number from {least}, not {value!r}.")
            setattr(self, name, int(value))
        if self.level not in (0, 1):
            raise ProfnbError(f"level must be 0 or 1, not {self.level!r}.")
        if not (isinstance(self.jitter, Real) and 0 <= self.jitter <= 0.5):
            raise ProfnbError(f"jitter must lie between 0 and 0.5, not {self.jitter!r}.")
        if isinstance(self.detail, bool):
            self.detail = DETAILS if self.detail else ()
        self.details: frozenset[str] = frozenset(_several(self.detail))
        self.checkpoint_steps = _several(self.checkpoint_steps)
        self.microbatches = self.microbatches or (1 if self.pp == 1 else 2 * self.pp)
        self._require_size()
        _require_among("detail", self.details, DETAILS)
        _require_among("checkpoint_steps", self.checkpoint_steps, self.step_ids)
        self.faults = _several(self.faults)
        for fault in self.faults:
            if not isinstance(fault, Fault):
                raise ProfnbError(f"faults holds {fault!r}, which is no fault. Write, say, faults=[LateRank(1)].")
            _require_among(f"{type(fault).__name__}: ranks", fault.ranks or (), range(self.ranks))
            _require_among(f"{type(fault).__name__}: steps", fault.steps or (), self.step_ids)

    def _require_size(self) -> None:
        """The simulation keeps every rank's rows in memory, and each row has an overhead of its own."""
        passes = self.steps * self.pp * (self.microbatches or 1) * (self.layers + 1) + self.distinct_names // 30
        if passes * (self.ranks + 25) > LARGEST_JOB:
            raise ProfnbError(
                "The job is too large to simulate in memory. Lower ranks, steps, layers or distinct_names."
            )

    @property
    def step_ids(self) -> range:
        return range(self.first_step, self.first_step + self.steps)

    def random(self, purpose: str) -> np.random.RandomState:
        """A stream of its own for each purpose. RandomState, unlike Generator, is the same in every numpy."""
        return np.random.RandomState([*divmod(self.seed, 2**32), *purpose.encode()])


def _several(value: Any) -> tuple:
    """Lets one value stand for a list of it."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _require_among(name: str, values: Collection, allowed: Sequence) -> None:
    unknown = [value for value in values if value not in allowed]
    if unknown:
        choices = f"{allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else ", ".join(allowed)
        raise ProfnbError(f"{name} has {unknown[0]!r}, but the job has only {choices}.")


class Groups:
    """The communicators of one parallel dimension. `members` has a row of global ranks for each."""

    def __init__(self, dimension: str, members: np.ndarray, stream: int, serial: int) -> None:
        self.dimension, self.members, self.stream = dimension, members, stream
        self.size = members.shape[1]
        self.names = [f"192.0.2.1%eth0_60000_0_{serial + index}" for index in range(len(members))]
        self.index, self.position = np.divmod(np.argsort(members, axis=None), self.size)  # both by rank

    def peer(self, distance: int) -> np.ndarray:
        """For each rank, the global rank that many places on in its group."""
        return self.members[self.index, (self.position + distance) % self.size]


class Cluster:
    """Where each rank runs, what its clock shows and whom it talks to. Arrays are indexed by rank."""

    def __init__(self, job: Job) -> None:
        ranks = np.arange(job.ranks)
        tp = job.tp or (2 if job.ranks % (2 * job.pp * job.ep) == 0 and job.devices_per_host % 2 == 0 else 1)
        if job.ranks % (tp * job.pp * job.ep):
            raise ProfnbError(f"ranks ({job.ranks}) must be a multiple of tp * pp * ep ({tp} * {job.pp} * {job.ep}).")
        dp = job.ranks // (tp * job.pp)
        self.stage = ranks // (tp * dp)
        self.host, self.device = np.divmod(ranks, job.devices_per_host)
        self.pid = job.random("pid").randint(20_000, 900_000, self.host[-1] + 1)[self.host] + self.device
        self.clock_offset = _clock_offsets(job, int(self.host[-1]) + 1)[self.host]
        self.sequence_shift = _sequence_shifts(job)

        grid = ranks.reshape(job.pp, dp, tp)
        by_dp = grid.transpose(0, 2, 1)
        members = {
            "default_group": ranks.reshape(1, -1),
            "tp": grid.reshape(-1, tp),
            "dp": by_dp.reshape(-1, dp),
            "pp": grid.transpose(1, 2, 0).reshape(-1, job.pp),
            "ep": by_dp.reshape(-1, job.ep),
        }
        # Real group names end in their time of creation, so they differ from run to run.
        created = job.start_ns // 1000 + job.random("groups").randint(10**6)
        self.groups = {
            dimension: Groups(dimension, table, stream=4 + index, serial=created + index * job.ranks)
            for index, (dimension, table) in enumerate(members.items())
        }

    def host_name(self, rank: int) -> str:
        return f"node-{self.host[rank]:03d}"


def _clock_offsets(job: Job, hosts: int) -> np.ndarray:
    if not all(isinstance(skew, Real) and abs(float(skew)) < 1e17 for skew in _several(job.clock_skew_ns)):
        raise ProfnbError(f"clock_skew_ns must be a number of ns, or one for each host, not {job.clock_skew_ns!r}.")
    if isinstance(job.clock_skew_ns, Collection):
        if len(job.clock_skew_ns) != hosts:
            raise ProfnbError(f"clock_skew_ns has {len(job.clock_skew_ns)} offsets, but the job has {hosts} hosts.")
        return np.array(job.clock_skew_ns, np.int64)
    return np.append(0, job.random("clocks").uniform(-1, 1, hosts - 1) * job.clock_skew_ns).astype(np.int64)


def _sequence_shifts(job: Job) -> np.ndarray:
    if isinstance(job.sequence_shift, Mapping):
        _require_among("sequence_shift", job.sequence_shift, range(job.ranks))
        return np.array([job.sequence_shift.get(rank, 0) for rank in range(job.ranks)])
    if not (isinstance(job.sequence_shift, Integral) and job.sequence_shift >= 0):
        raise ProfnbError(f"sequence_shift must be a whole number from 0 or a dict, not {job.sequence_shift!r}.")
    return job.random("shifts").randint(0, job.sequence_shift + 1, job.ranks)
