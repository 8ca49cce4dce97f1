"""Gains on jobs whose right answer can be worked out on paper."""

import random

import pandas as pd
import pytest

import profnb
from profnb.synthetic import GcPause, LoaderStall, synthesize
from profnb.topics.findings.sample import step_weights
from tests.support.hosted import HostDb

MS = 1_000_000


def data_parallel(*steps):
    """Each step gives every rank's compute in ms. An all-reduce of 1 ms ends it."""
    dbs = [HostDb(rank, rank) for rank in range(len(steps[0]))]
    begin = MS
    for step, loads in enumerate(steps, 1):
        end = begin + (max(loads) + 1) * MS
        for db, load in zip(dbs, loads, strict=True):
            db.step(step, begin, end - begin).kernel("Forward", begin, load * MS)
            db.comm(f"hcom_allReduce__1_{step}_1", begin + load * MS, end - begin - load * MS)
        begin = end
    return dbs


def test_two_slow_ranks_are_one_finding_because_mending_one_gains_nothing(make_profile):
    found = make_profile(*data_parallel(*[(50, 80, 50, 50, 50, 80, 50, 50)] * 2)).findings()
    assert found["title"][0].startswith("Ranks 1, 5 ") and found["gain_ns"][0] == pytest.approx(30 * MS, rel=0.01)
    assert "Waiting in collectives" in found["symptoms"][0]
    assert found.attrs["together_ns"] == pytest.approx(31 * MS, rel=0.01)


def test_a_busiest_rank_that_changes_is_uneven_work_and_no_ranks_fault(make_profile):
    found = make_profile(*data_parallel((90, 50, 40, 60), (50, 40, 90, 60), (40, 90, 60, 50))).findings()
    assert found["rule"].tolist() == ["uneven batches", "exposed communication"]
    assert found["gain_ns"][0] == pytest.approx(30 * MS, rel=0.01)


def test_a_stall_of_one_rank_has_the_late_rank_as_its_symptom(tmp_path):
    run = profnb.open(synthesize(tmp_path / "run", ranks=2, steps=2, faults=[LoaderStall(30 * MS, ranks=1)]).path)
    found, with_minor = run.findings(), run.findings(minor=True).set_index("rule")
    assert found["rule"][0] == "data loader" and "Rank 1 is late on the host" in found["symptoms"][0]
    assert "late rank" not in set(found["rule"]) and with_minor.loc["late rank", "part_of"] == "data loader"


def test_a_rare_stall_counts_although_steps_are_sampled(tmp_path):
    faults = [GcPause(300 * MS, steps=2)]
    truth = synthesize(tmp_path / "run", ranks=1, steps=60, layers=1, faults=faults, detail=False)
    found = profnb.open(truth.path).findings(rules="garbage collection")
    assert found["gain_ns"].item() == pytest.approx(5 * MS, rel=0.1) and "of 60 steps" in found.attrs["notes"][-1]


@pytest.mark.parametrize("seed", range(5))
def test_the_weighted_sample_has_the_mean_length_of_all_steps(seed):
    rng = random.Random(seed)
    lengths = pd.Series([rng.gauss(100, 3) + (rng.random() < 0.005) * 5000 for _ in range(2000)])
    weights = step_weights(lengths, 24)
    assert len(weights) <= 24 and weights.sum() == pytest.approx(1)
    assert (lengths[weights.index] * weights).sum() == pytest.approx(lengths.mean(), rel=0.03)


def test_without_a_replay_a_gain_is_the_time_lost(make_profile):
    found = make_profile(*data_parallel((50, 80))).findings(ranks=0, replay=False)
    assert found["gain_ns"].tolist() == found["cost_ns"].tolist() == [31 * MS]
    assert "not replayed" in found.attrs["notes"][0] and "late rank" in found.attrs["skipped"]
