"""Seeded serving jobs against the truth of their simulation."""

import json
import random

import pytest

import profnb
from profnb.synthetic import LateRank, SlowLayer, synthesize_serving
from tests.support.views import click, text


@pytest.mark.parametrize("seed", range(50))
def test_steps_kinds_and_layers(seed, tmp_path):
    choose = random.Random(seed).choice
    truth = synthesize_serving(
        tmp_path / "run",
        ranks=1,
        steps=choose([5, 9, 14]),
        layers=choose([4, 5, 8, 13]),
        moe=choose([True, True, False]),
        dense_layers=choose([0, 1, 3]),
        draft_layers=choose([0, 0, 1, 2]),
        attention=choose(["grouped", "latent", "hybrid"]),
        starts_mid_step=choose([True, False]),
        seed=seed,
    )
    run, timetable = profnb.open(truth.path), truth.timetable
    loads = [[batch.kind, batch.requests, batch.tokens] for batch in timetable.batches]
    assert run.steps[["kind", "batch", "tokens"]].values.tolist() == loads
    found = run.sql("""SELECT coalesce(step, -1), coalesce(layer, -1), block FROM (
        SELECT step, layer, block, start_ns FROM kernel UNION ALL SELECT step, layer, block, start_ns FROM comm_op)
        WHERE step NOT NULL ORDER BY start_ns""")
    assert found.values.tolist() == [
        [step, -1 if kernel.layer is None else kernel.layer, kernel.block]
        for step, kernel in zip(timetable.step, timetable.kernels, strict=True)
        if step >= 0
    ]


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    faults = [LateRank(2, 400_000, "device"), SlowLayer(3, 1.2, ranks=[1])]
    return synthesize_serving(tmp_path_factory.mktemp("faulty") / "run", ranks=3, faults=faults, seed=1)


def test_the_planted_layers_stand_out(faulty):
    times = profnb.open(faulty.path).layer_times(steps="decode").set_index(["rank", "layer"])
    assert times["excess_share"].nlargest(2).index.tolist() == [(2, 0), (1, 3)]
    assert times.loc[(2, 0), "excess_ns"] == pytest.approx(400_000, rel=0.05)
    assert times.loc[(1, 3), "excess_share"] == pytest.approx(0.2, abs=0.02)
    assert times.loc[(0, 0), "comm_ns"] - times.loc[(2, 0), "comm_ns"] == pytest.approx(400_000, rel=0.05)


def test_latency_and_gaps(faulty):
    timetable, found = faulty.timetable, profnb.open(faulty.path).serving_steps(ranks=1)
    in_step = [timetable.step == step for step in range(faulty.job.steps)]
    starts = [timetable.start_ns[own, 1].min() for own in in_step]
    ends = [(timetable.start_ns + timetable.dur_ns)[own, 1].max() for own in in_step]
    assert found["dur_ns"].tolist() == [end - start for start, end in zip(starts, ends, strict=True)]
    assert found["gap_ns"][:-1].tolist() == [start - end for start, end in zip(starts[1:], ends, strict=False)]


def test_each_step_counts_once(faulty):
    run = profnb.open(faulty.path)
    view = run.view.serving()
    assert run.serving()["count"].sum() == faulty.job.steps
    assert "Median decode" in text(view) and "no host ops" in text(view)
    click(view, "groups.row", 0)
    assert "Close timeline" in text(view)


def test_what_the_host_did_between_steps(data, tmp_path):
    trace = json.loads((data / "faults/serving_steps/a.pt.trace.json").read_text())
    for step in [event for event in trace["traceEvents"] if event["name"].startswith("step[")]:
        call = {**step, "cat": "python_function", "ts": step["ts"] + step["dur"] + 5}
        trace["traceEvents"] += [call | {"name": "schedule", "dur": 30}, call | {"name": "inner", "dur": 10}]
    (path := tmp_path / "a.pt.trace.json").write_text(json.dumps(trace))
    calls = profnb.open(path).between_steps()
    assert calls[["name", "count", "mean_ns", "share"]].values.tolist() == [["schedule", 8, 30_000, 0.6]]
