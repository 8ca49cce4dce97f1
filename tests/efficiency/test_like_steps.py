"""Comparing serving runs, whose steps differ in kind and size."""

import pytest

import profnb
from profnb.synthetic import SlowLayer, synthesize_serving
from tests.support.tiny import T0, Db


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    def make(**options):
        folder = tmp_path_factory.mktemp("serving") / "run"
        synthesize_serving(folder, **{"ranks": 1, "steps": 40, "layers": 4, "moe": False, **options})
        return profnb.open(folder)

    return make


def like_means(run, base):
    """By brute force: this run's mean compute, and the baseline's for the same steps, where it has any."""
    key = ["kind", "batch"]
    now, before = (
        side.steps.query("kind == 'decode'")[:-1][["step", *key]].merge(side.step_breakdown(), on="step")
        for side in (run, base)
    )
    pairs = now.merge(before.groupby(key, dropna=False, as_index=False)["compute_ns"].mean(), on=key)
    return pairs["compute_ns_x"].mean(), pairs["compute_ns_y"].mean(), len(pairs)


def test_another_mix_of_steps_is_no_change(serve):
    run, base = serve(seed=1), serve(seed=1, steps=70)
    tree = run.compare(base, steps="decode")
    compute = tree.set_index("path").loc["compute"]
    assert (compute["time_ns"], compute["time_ns_base"], tree.attrs["steps"]) == pytest.approx(like_means(run, base))
    assert tree.attrs["verdict"] == "noise" and not tree.attrs["stalls"] and not tree.attrs["base_stalls"]
    assert tree.attrs["step_ns_base"] == pytest.approx(tree["time_ns_base"][0])


def test_a_slower_layer_stands_out_from_the_mix(serve):
    run, base = serve(seed=1, faults=[SlowLayer(layer=2, factor=1.3)]), serve(seed=1, steps=70)
    tree = run.compare(base, by=["layer", "block"])
    assert tree.attrs["verdict"] == "regression"
    assert tree.query("depth == 2 and part == 'compute' and verdict == 'regression'")["name"].tolist() == ["layer 2"]


def test_collectives_pair_however_their_type_is_spelled(make_profile):
    def job(op_type, dur):
        db = Db()
        db.comm("hcom_allReduce__1_0_1", T0, dur, opType=op_type)
        return make_profile(db)

    run, base = job("hcom_allReduce_", 300), job("HcclAllreduce", 100)
    assert run.op_stats("comm", baseline=base)[["status", "total_ns_diff"]].values.tolist() == [["both", 200]]
    assert run.compare(base).query("depth == 2 and part != 'idle'")[["status", "time_ns_diff"]].values.tolist() == [
        ["both", 200]
    ]
