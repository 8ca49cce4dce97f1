import json

import numpy as np
import pandas as pd
import pytest

import profnb
from profnb import ProfnbError
from profnb.synthetic import LoaderStall, SlowOperator, synthesize
from profnb.topics.compare.change_tree import change_tree
from profnb.topics.compare.significance import Estimate, margin, t_quantile
from profnb.topics.compare.step_change import StepChange
from tests.support.tiny import T0, Db

STEP = 1000


def adds_up(tree):
    columns = ["time_ns_base", "time_ns", "time_ns_diff"]
    sums = tree[1:].groupby("parent")[columns].sum()
    return np.allclose(sums, tree.loc[sums.index, columns], rtol=0, atol=0.01) and (tree["parent"] < tree["node"]).all()


def changes(tree, depth=2):
    return tree[tree["depth"] == depth].set_index("name")["time_ns_diff"].to_dict()


@pytest.fixture
def job(tmp_path_factory):
    def make(step=None, **options):
        truth = synthesize(tmp_path_factory.mktemp("job") / "run", **{"detail": False, **options})
        return profnb.open(truth.path, step=step)

    return make


def tiny(rank, steps, matmul, group, idle_step=False):
    """A second stream's Add lies within the MatMul, whose last 50 ns hide the start of an all-reduce."""
    db = Db(rank)
    for i, step in enumerate(steps):
        begin, length = T0 + i * 2 * STEP, STEP + matmul
        db.step(step, begin, length)
        db.kernel("MatMul", begin + 10, matmul)
        db.kernel("Add", begin + 20, 30, streamId=3)
        db.comm(f"hcom_allReduce__{group}_{i}_1", begin + 10 + matmul - 50, 250, group)
    return db.step(99, T0 + 10**6, 5) if idle_step else db


def test_on_paper_across_ids_counts_and_groups(make_profile):
    run = make_profile(*(tiny(rank, [7, 8, 9], 400, "111", idle_step=True) for rank in range(3)))
    tree = run.compare(make_profile(tiny(0, [50, 51], 300, "222")))
    assert tree[["name", "time_ns_base", "time_ns", "verdict"]].values.tolist() == [
        ["step", 1300, 1400, "regression"],
        ["compute", 300, 400, "regression"],
        ["MatMul", 300, 400, "regression"],
        ["(kernels running at once)", -30, -30, "noise"],
        ["Add", 30, 30, "noise"],
        ["exposed communication", 200, 200, "noise"],
        ["hcom_allReduce_", 200, 200, "noise"],
        ["idle", 800, 800, "noise"],
        ["after the last kernel", 790, 790, "noise"],
        ["before the first kernel", 10, 10, "noise"],
        ["between kernels", 0, 0, "noise"],
    ]
    assert (tree.attrs["change"], tree.attrs["steps"], tree.attrs["base_steps"]) == (pytest.approx(1 / 13), 3, 2)
    assert "ran nothing" in tree.attrs["notes"][0]


def test_the_samples_show_what_was_planted():
    run, base = (profnb.open(profnb.sample(name)) for name in ("regressed", "baseline"))
    tree = run.compare(base, ["type", "shape", "source"])
    named = tree[(tree["depth"] == 2) & tree["verdict"].isin(["regression", "improvement"])]
    assert named[["name", "status"]].values.tolist() == [
        ["MatMulV2", "both"],
        ["TransData", "added"],
        ["Cast", "removed"],
    ]
    matmul = named.iloc[0]
    assert matmul["low_ns"] < 0.2 * matmul["time_ns_base"] < matmul["high_ns"]
    assert adds_up(tree) and tree.loc[tree["level"] == "source", "name"].str.contains(r"\.py\(\d+\)").any()
    reverse = base.compare(run)
    assert (reverse.attrs["verdict"], reverse["time_ns_diff"][0]) == ("improvement", -tree["time_ns_diff"][0])
    bars = run.plot.compare(base).data[0]
    assert bars.base[-2] + bars.x[-2] == pytest.approx(bars.x[-1]) == tree["time_ns_diff"][0] / 1e6


def test_noise_is_no_regression_and_five_percent_is_named(job):
    runs = [job(seed=seed, steps=6, layers=1, first_step=seed) for seed in range(9)]
    pairs = [(a, b) for a in runs for b in runs if a is not b]
    assert np.mean([(a.compare(b)["verdict"] == "regression").any() for a, b in pairs]) <= 0.05
    for seed, base in enumerate(runs[:5], 100):
        tree = job(seed=seed, steps=6, layers=1, faults=[SlowOperator("MatMulV2", 1.05)]).compare(base)
        assert tree.query("depth == 2 and verdict == 'regression'")["name"].tolist() == ["MatMulV2"]
        assert tree.attrs["verdict"] == "regression"


@pytest.mark.parametrize("options", [{}, {"device_lag": True}, {"ranks": 4, "pp": 2}], ids=str)
def test_a_slow_loader_is_idle_time_and_parts_add_up(job, options):
    run, base = job(faults=[LoaderStall(200_000_000)], **options), job(seed=1, steps=3, **options)
    tree = run.compare(base)
    assert max(changes(tree), key=changes(tree).get) == "data loader"
    assert adds_up(tree) and adds_up(run.compare(base, "op", causes=False))
    assert tree["time_ns"][0] == pytest.approx(run.sql("SELECT avg(dur_ns) FROM step").iloc[0, 0])


def test_other_steps_of_the_same_run():
    run = profnb.open(profnb.sample("loader_stall"))
    tree = run.compare(steps=9, base_steps="5-8")
    assert changes(tree)["data loader"] == pytest.approx(250e6, rel=0.02)
    assert 9 in [stall["step"] for stall in run.compare(steps="5-12", base_steps="1-3").attrs["stalls"]]


def test_ranks_of_one_step_are_one_sample(level1, level0, data):
    tree = level1.compare(level0, "shape")
    assert set(tree["verdict"]) == {"unknown"} and tree["low_ns"].isna().all() and adds_up(tree)
    assert "cannot be told from noise" in tree.attrs["summary"] and tree.attrs["change_low"] is None
    assert set(tree["status"]) == {"both"} and "level0 does not record the shape" in tree.attrs["notes"][0]
    now, base = (
        pd.concat(map(pd.read_csv, (data / "expected" / level).glob("*StepTraceTime.csv"))).mean(numeric_only=True)
        * 1e3
        for level in ("level1", "level0")
    )
    assert changes(tree, 1)["compute"] == pytest.approx((now - base)["computing"], abs=2)
    assert changes(tree, 1)["exposed communication"] == pytest.approx(
        (now - base)["communication_not_overlapped"], abs=2
    )


@pytest.mark.parametrize("by", ["type", "shape", "op", "source"])
def test_a_text_export_against_a_database(data, level1, by):
    tree = profnb.open(data / "text" / "level1").compare(level1, by)
    compute = tree[tree["part"] == "compute"]
    assert adds_up(tree) and len(compute) > 5 and compute["count"].equals(compute["count_base"])


def test_captures_that_know_less(data, level1, job):
    kernel_list = data / "text" / "level1" / "rank0_ascend_pt" / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv"
    tree = profnb.open(kernel_list).compare(level1, base_ranks=0)
    stage = pd.read_csv(data / "expected" / "level1" / "analysis_rank0.StepTraceTime.csv")["stage"][0]
    assert (tree["name"][0], tree["time_ns_base"][0]) == ("device time", pytest.approx(stage * 1e3, abs=2))

    saved = data / "odd" / "spreadsheet_saved" / "kernel_details.csv"
    tree = profnb.open(saved).compare(level1)
    assert tree["time_ns"][0] == pytest.approx(pd.read_csv(saved)["Duration(us)"].sum() * 1e3, abs=30)
    assert list(changes(tree, 1)) == ["compute", "communication"] and adds_up(tree)

    tree = job(step=False, faults=[SlowOperator()]).compare(job(step=False))
    assert (tree["name"][2], tree.attrs["verdict"]) == ("MatMulV2", "unknown") and "no steps" in tree.attrs["notes"][0]


def test_a_gpu_trace_is_compared_by_framework_op(tmp_path):
    def event(cat, name, ts, dur, pid=1, **args):
        return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": 7, "ts": ts, "dur": dur, "args": args}

    events = []
    for step in range(3):
        begin, link = 1e6 + step * 50_000, {"correlation": step + 1, "External id": step + 1}
        events += [
            event("user_annotation", f"ProfilerStep#{step}", begin, 50_000),
            event("cpu_op", "aten::mm", begin + 10, 100, **link),
            event("cuda_runtime", "cudaLaunchKernel", begin + 20, 10, **link),
            event("kernel", "void gemm_128x64<half>(Params)", begin + 200, 40_000, pid=0, stream=7, device=0, **link),
        ]
    path = tmp_path / "gpu.pt.trace.json"
    path.write_text(json.dumps({"schemaVersion": 1, "deviceProperties": [{"id": 0}], "traceEvents": events}))
    run, gpu = profnb.open(profnb.sample()), profnb.open(path)
    tree = run.compare(gpu)
    on_npu = run.sql("SELECT sum(dur_ns) / 10 FROM attribution WHERE op = 'aten::mm'").iloc[0, 0]
    assert tree.attrs["by"] == ["op"] and adds_up(tree)
    assert changes(tree)["aten::mm"] == pytest.approx(on_npu - 40e6)
    assert run.view.compare(gpu).by == "op"


def test_bad_arguments(level1, level0):
    cases = {
        "not a profile": {"baseline": "runs/monday"},
        "by='colour'": {"by": "colour"},
        "In the baseline: There is no step 3": {"base_steps": 3},
        "confidence=95": {"confidence": 95},
        "tolerance=-1": {"tolerance": -1},
    }
    for message, options in cases.items():
        with pytest.raises(ProfnbError, match=message):
            level1.compare(**{"baseline": level0, **options})


def test_quantiles_equal_the_printed_tables():
    tails, freedom = np.array([0.025, 0.025, 0.005, 0.025, 0.0005, 1e-9]), np.array([1, 4, 10, 30, 2, 1.0])
    assert t_quantile(tails, freedom) == pytest.approx([12.706, 2.776, 3.169, 2.042, 31.599, 1e9 / np.pi], rel=5e-4)


@pytest.mark.parametrize("steps, base_steps", [(3, 3), (4, 20), (20, 20)])
def test_intervals_cover_the_truth(steps, base_steps):
    random = np.random.RandomState(0)
    now = Estimate.of(random.normal(5, 3, (20_000, steps)), np.ones(steps))
    base = Estimate.of(random.normal(0, 1, (20_000, base_steps)), np.ones(base_steps))
    covered = np.abs(now.mean - base.mean - 5) <= margin(now, base, np.full(20_000, 0.05))
    assert covered.mean() == pytest.approx(0.95, abs=0.012)


def test_thousands_of_operators_neither_raise_false_alarms_nor_hide_a_large_one():
    random = np.random.RandomState(0)

    def side(factor):
        ns = random.normal(100, 10, (2000, 6))
        ns[0] = random.normal(200_000 * factor, 1500, 6)
        rows = pd.DataFrame(ns).stack().rename_axis(["level0", "batch"]).reset_index(name="ns")
        return rows.assign(level0=rows["level0"].astype(str), part="compute", kind=None, count=1)

    trees = [change_tree([side(1.05), side(1)], [np.ones(6)] * 2, ["type"], 0.05, 0) for _ in range(20)]
    named = [tree.query("depth == 2 and verdict == 'regression'")["name"].tolist() for tree in trees]
    assert named.count(["0"]) >= 19


def test_a_slow_spell_is_not_mistaken_for_many_independent_steps(make_profile):
    def drifting(phase):
        db = Db()
        for step in range(400):
            length = int(10_000 + 1500 * np.sin(step / 25 + phase))
            db.step(step, T0 + step * 20_000, length).kernel("MatMul", T0 + step * 20_000 + 1, length - 2)
        return make_profile(db)

    tree = drifting(0).compare(drifting(np.pi))
    assert tree.attrs["change"] > 0.03 and tree.attrs["verdict"] == "noise"


def timed(lengths):
    db, begin = Db(), T0
    for step, length in enumerate(lengths):
        db.step(step, begin, length).kernel("MatMul", begin + 10, 50_000_000)
        begin += length
    return db


@pytest.mark.parametrize("count", [6, 20])
def test_a_stall_is_named_and_hides_no_regression(make_profile, count):
    calm = [100_000_000 + step * 10_000 for step in range(count)]
    slower = [length + 33_000_000 for length in calm]
    stalled, base_stalled = ([ns + 900_000_000 * (i == 3) for i, ns in enumerate(side)] for side in (slower, calm))
    tree = make_profile(timed(stalled)).compare(make_profile(timed(calm)))
    assert tree.attrs["verdict"] == tree["verdict"][0] == "regression" and tree["low_ns"][0] > 0
    assert tree.attrs["typical_change"] == pytest.approx(0.33, abs=0.001)
    assert tree.attrs["stalls"] == [{"step": 3, "extra_ns": pytest.approx(900e6, rel=0.001)}]
    assert "Typical step" in tree.attrs["summary"] and "has 1 stall" in tree.attrs["summary"]
    assert tree.query("verdict == 'stall'")["name"].tolist() == ["idle", "after the last kernel"]

    attrs = make_profile(timed(slower)).compare(make_profile(timed(base_stalled))).attrs
    assert (attrs["verdict"], attrs["slowdown"]) == ("regression", pytest.approx(0.33, abs=0.001))


def slowdown(now, base):
    sides = (pd.DataFrame({"ns": ns}).rename_axis("step").reset_index() for ns in (now, base))
    batched = (side.assign(batch=side["step"] * min(len(side), 20) // len(side)) for side in sides)
    return StepChange.of(*batched, 0.95, 0.01).slowdown


def test_adding_time_to_any_step_never_lowers_the_slowdown():
    random = np.random.RandomState(0)
    for _ in range(40):
        base, now = (random.lognormal(18, random.choice([0.01, 0.1, 0.6]), random.randint(1, 30)) for _ in range(2))
        now *= random.uniform(0.9, 1.4)
        found = []
        for _ in range(4):
            found.append(slowdown(now, base))
            now[random.randint(len(now))] += 10 ** random.uniform(5, 10)
        assert found == sorted(found)


def test_equal_runs_seldom_fail_a_gate_of_five_percent():
    random = np.random.RandomState(0)
    alarms = [slowdown(*random.lognormal(18, 0.05, (2, random.choice([3, 6, 20])))) > 0.05 for _ in range(200)]
    assert np.mean(alarms) <= 0.04
