"""Seeded random graphs and jobs against a brute-force longest path."""

import random
from itertools import pairwise

import numpy as np
import pytest

from profnb.topics.replay.longest import Network, ordered
from tests.replay.jobs import databases, is_contiguous, length, random_plan


def every_path(edges, node=0, so_far=0):
    yield node, so_far
    for (source, target), weight in edges.items():
        if source == node:
            yield from every_path(edges, target, so_far + weight)


@pytest.mark.parametrize("seed", range(40))
def test_the_longest_path_is_the_longest_of_all(seed):
    draw = random.Random(seed)
    nodes = [0, *draw.sample(range(1, 10), 9)]  # so that the numbers say nothing about the order
    edges = {
        (source, target): draw.randint(-5, 50)
        for place, target in enumerate(nodes)
        for source in draw.sample(nodes[:place], min(place, draw.randint(1, 3)))
    }
    source, target = np.array(sorted(edges)).T
    in_order, circular = ordered(10, source, target)
    guess = np.array([draw.randint(0, 200) for _ in nodes], float)
    found = Network(source, target, in_order).schedule(np.array([edges[pair] for pair in sorted(edges)], float), guess)

    longest = [max(total for end, total in every_path(edges) if end == node) for node in range(10)]
    assert not circular.any() and found.end.tolist() == longest
    path = found.path_to(nodes[-1]).tolist()
    assert sum(edges[pair] for pair in pairwise(path)) == longest[nodes[-1]]


@pytest.mark.parametrize("seed", range(12))
def test_a_job_replays_as_its_plan_would_run(make_profile, seed):
    plan, draw = random_plan(seed), random.Random(seed)
    run = make_profile(*databases(plan))
    path = run.critical_path()
    assert is_contiguous(path) and path["dur_ns"].sum() == length(plan)

    names = sorted({op.name for ops in plan for op in ops if not op.group})
    for _ in range(3):
        factors = {name: draw.choice([0, 0.25, 0.5, 1, 2, 3]) for name in names}
        comm, idle = draw.choice([0, 0.5, 1, 4]), draw.choice([0, 0.5, 1, 2])
        expected = length(
            plan,
            time=lambda rank, op: op.time * factors.get(op.name, comm),  # noqa: B023
            gap=lambda rank, op: op.gap * idle,  # noqa: B023
        )
        (step,) = run.what_if(ops=factors, comm=comm, idle=idle).itertuples()
        assert step.predicted_ns == pytest.approx(expected, abs=2)
        assert step.low_ns <= step.predicted_ns <= step.high_ns

    slow = draw.randrange(len(plan))
    expected = length(plan, time=lambda rank, op: op.time * (3 if rank == slow and not op.group else 1))
    assert run.what_if(ops=3, only=slow)["predicted_ns"].item() == expected > length(plan) - 1
