"""Seeded pairs of synthetic runs: one with a fault, from which the step is predicted, and a healthy one."""

import random
from typing import NamedTuple

import profnb
from profnb.synthetic import GcPause, LateRank, LoaderStall, SlowLink, SlowOperator, synthesize
from profnb.topics.replay.what_if import what_if

MS = 1_000_000
OPERATORS = ("MatMulV2", "FlashAttentionScore", "ApplyAdamW")


class Result(NamedTuple):
    """Mean step times."""

    faulty: float
    healthy: float
    predicted: float
    low: float
    high: float

    @property
    def error(self):
        return abs(self.predicted / self.healthy - 1)

    @property
    def is_in_range(self):
        return self.low <= self.healthy <= self.high


# Each kind gives the job's options, the fault, and the arguments of `what_if` that describe its repair.


def slower_operator(draw):
    fault = SlowOperator(draw.choice(OPERATORS), draw.uniform(1.2, 3))
    options = {"ranks": draw.choice([1, 2, 4, 8]), "device_lag": draw.random() < 0.4}
    return options, fault, {"ops": {fault.op_type: 1 / fault.factor}}


def slow_device(draw):
    ranks = draw.choice([2, 4, 8])
    fault = SlowOperator(draw.choice(OPERATORS), draw.uniform(1.3, 3), ranks=[draw.randrange(ranks)])
    options = {"ranks": ranks, "devices_per_host": 2, "clock_skew_ns": 5 * MS}
    return options, fault, {"ops": {fault.op_type: 1 / fault.factor}, "only": fault.ranks}


def late_host(draw):
    ranks = draw.choice([2, 4, 8])
    fault = LateRank(draw.randrange(ranks), draw.randint(3, 30) * MS)
    return {"ranks": ranks}, fault, {"idle": {"launch-bound host": 0}, "only": fault.rank}


def slow_link(draw):
    ranks, tp = draw.choice([(2, 1), (2, 2), (4, 1), (4, 2)])
    fault = SlowLink(0, 1, draw.uniform(2, 12))
    return {"ranks": ranks, "tp": tp}, fault, {"comm": {(0, 1): 1 / fault.factor}}


def loader_stall(draw):
    ranks = draw.choice([1, 2, 4])
    fault = LoaderStall(draw.randint(5, 80) * MS, ranks=draw.choice([None, [ranks - 1]]))
    return {"ranks": ranks, "device_lag": draw.random() < 0.5}, fault, {"idle": {"data loader": 0}}


def hidden_work(draw):
    """The host runs ahead, so that a short pause costs nothing; or gradients travel beside the backward pass."""
    if draw.random() < 0.5:
        pause = GcPause(draw.randint(1, 5) * MS)
        return {"ranks": 2, "device_lag": True}, pause, {"idle": {"garbage collection": 0}}
    link = SlowLink(0, 1, draw.uniform(1.2, 2))
    return {"ranks": 2, "tp": 1, "layers": 4}, link, {"comm": {(0, 1): 1 / link.factor}}


def pipeline(draw):
    stages, width = draw.choice([(2, 1), (2, 2), (4, 1)])
    stage = draw.randrange(stages)
    fault = SlowOperator("MatMulV2", draw.uniform(1.2, 2.5), ranks=range(stage * width, (stage + 1) * width))
    options = {"ranks": stages * width, "pp": stages, "layers": 1}
    return options, fault, {"ops": {"MatMulV2": 1 / fault.factor}, "only": fault.ranks}


KINDS = {
    kind.__name__.replace("_", " "): kind
    for kind in (slower_operator, slow_device, late_host, slow_link, loader_stall, hidden_work, pipeline)
}


def trial(folder, kind, seed):
    """The healthy run has a seed of its own, as a second run has its own noise."""
    draw = random.Random(f"{kind} {seed}")
    options, fault, repair = KINDS[kind](draw)
    needs_transfers = isinstance(fault, SlowLink)
    options |= {"steps": 5, "detail": ["subtasks"] if needs_transfers or draw.random() < 0.5 else False}
    faulty = profnb.open(synthesize(folder / "faulty", seed=2 * seed, faults=[fault], **options).path)
    healthy = profnb.open(synthesize(folder / "healthy", seed=2 * seed + 1, **options).path)
    # A host that runs ahead has not yet done so in the first steps.
    steps = what_if(faulty._store, steps="3-5", **repair).mean()
    healthy_ns = healthy.sql("SELECT avg(dur_ns) FROM step WHERE step >= 3").iloc[0, 0]
    return Result(steps["step_ns"], healthy_ns, steps["predicted_ns"], steps["low_ns"], steps["high_ns"])
