"""Tiny jobs, written from a plan whose timing is worked out by brute force."""

import functools
import random
from typing import NamedTuple

from tests.support.tiny import T0, Db

US = 1000


class Op(NamedTuple):
    """A kernel, or with `group` a collective of those ranks. `gap` passes before it; `time` is its own work."""

    name: str
    time: int
    gap: int = 0
    group: tuple = ()


def random_plan(seed):
    """Each rank's ops in order. Ranks share collectives with all or with some of the others."""
    draw = random.Random(seed)
    plan = [[] for _ in range(draw.randint(1, 4))]
    everyone = range(len(plan))
    for turn in range(draw.randint(1, 5)):
        for ops in plan:
            for _ in range(draw.randint(1, 3)):
                ops.append(
                    Op(draw.choice("ABC"), draw.randint(20, 900) * US, draw.choice([0, 0, 3, 70]) * US * bool(ops))
                )
        if len(plan) > 1:
            group = tuple(sorted(draw.sample(everyone, draw.randint(2, len(plan))))) if turn else tuple(everyone)
            number = sum(op.group == group for op in plan[group[0]])
            tag = 100 + sum(2**rank for rank in group)
            collective = Op(f"hcom_allReduce__{tag}_{number}_1", draw.randint(20, 300) * US, 0, group)
            for rank in group:
                plan[rank].append(collective)
    return plan


def simulate(plan, time=lambda rank, op: op.time, gap=lambda rank, op: op.gap):
    """The start and end of every op: the longest of all ways to reach it."""

    def start(rank, index):
        return (end(rank, index - 1) if index else 0) + gap(rank, plan[rank][index])

    @functools.cache
    def end(rank, index):
        op = plan[rank][index]
        arrivals = [start(other, plan[other].index(op)) for other in op.group] or [start(rank, index)]
        return max(arrivals) + time(rank, op)

    return [[(start(rank, index), end(rank, index)) for index in range(len(ops))] for rank, ops in enumerate(plan)]


def length(plan, **changes):
    return max(times[-1][1] for times in simulate(plan, **changes))


def databases(plan):
    dbs = []
    for rank, (ops, times) in enumerate(zip(plan, simulate(plan), strict=True)):
        db = Db(rank, rank).step(1, T0, times[-1][1])
        for op, (start, end) in zip(ops, times, strict=True):
            if op.group:
                db.comm(op.name, T0 + start, end - start, group=str(op.group))
            else:
                db.kernel(op.name, T0 + start, end - start)
        dbs.append(db)
    return dbs


def sync(db, start, end, name="aclrtSynchronizeStream", thread=1):
    db.add("CANN_API", startNs=T0 + start, endNs=T0 + end, type=20000, globalTid=thread, connectionId=-1, name=name)


def is_contiguous(path):
    ends = (path["start_ns"] + path["dur_ns"]).groupby(path["step"]).shift(fill_value=0)
    return bool(((ends == 0) | (ends == path["start_ns"])).all() and (path["dur_ns"] > 0).all())
