import inspect
import shutil

import pandas as pd
import pytest

import profnb
from profnb import ProfnbError, ProfnbWarning
from profnb.query.analysis import ANALYSES
from profnb.runs import Runs, open_many
from profnb.runs.labels import entries_of
from tests.support.tiny import T0, Db, write_run


def loop(folder, calls, dur, name="Attention", others=()):
    db = Db()
    for call in range(calls):
        db.kernel(name, T0 + 2000 * call, dur)
    for call, other in enumerate(others):
        db.kernel(other, T0 + 2000 * (calls + call), dur)
    return write_run(folder, db)


@pytest.mark.parametrize(
    "pattern, names, labels",
    [
        ("{impl}_b{batch}", "a_b10 a_b2 x_bwd_b2", [("a", 2), ("a", 10), ("x_bwd", 2)]),
        ("b{batch}_{impl}", "b8_flash_v2 b4_x", [(4, "x"), (8, "flash_v2")]),
        ("lr{rate}", "lr0.5 lr1e-3", [(0.001,), (0.5,)]),
        ("v{version}", "v2.10 v2.1 v2.9", [("2.1",), ("2.9",), ("2.10",)]),
        ("{n}/{n}", "1/1 1/2 2/2", [(1,), (2,)]),
        ("n*", "n10 n9 other", [("n9",), ("n10",)]),
        ("*/prof", "a/prof b/prof", [("a",), ("b",)]),
        ("b{batch}_*", "b1_x b1_y", [(1, "b1_x"), (1, "b1_y")]),
    ],
)
def test_labels(tmp_path, pattern, names, labels):
    for name in names.split():
        (tmp_path / name).mkdir(parents=True)
    assert [tuple(entry.labels.values()) for entry in entries_of(tmp_path / pattern)] == labels


@pytest.mark.parametrize("paths", ["nothing/{here}", [], {}, 7, [7], ""])
def test_paths_that_name_no_runs(paths):
    with pytest.raises(ProfnbError, match=r"matches no|names no runs"):
        open_many(paths)


def test_the_planted_medians(sweep, bench):
    stats = sweep.op_stats(skip_first=3)
    assert list(stats)[:3] == ["impl", "batch", "op_type"] and stats["batch"].dtype == "int64"
    expected = bench[1].sort_values(["impl", "batch"]).values.tolist()
    assert stats[["impl", "batch", "median_ns"]].values.tolist() == expected
    assert sweep.sql("SELECT count(*) AS n FROM kernel WHERE dur_ns > $least", least=0)["n"].tolist() == [24] * 6


def test_every_analysis_is_there_with_its_signature():
    for name in [*(name for name in ANALYSES if hasattr(profnb.Profile, name)), "problems", "missing"]:
        own, of_one = getattr(Runs, name), getattr(profnb.Profile, name)
        assert own.__doc__ == of_one.__doc__
        if not isinstance(own, property):
            assert inspect.signature(own) == inspect.signature(of_one)


def test_indexing(sweep):
    keys = ["naive_b16", ("naive", 16), {"impl": "naive", "batch": 16}, 4, -2]
    assert {sweep[key].name for key in keys} == {"naive_b16"} and isinstance(sweep[0], profnb.Profile)
    assert sweep.select(batch=[2, 16], impl="naive").labels.index.tolist() == ["naive_b2", "naive_b16"]
    assert len(sweep[:2]) == 2 and len(sweep.ranks) == 6
    for key, message in (("nope", "none of the runs"), ({"impl": "naive"}, "fits naive_b2"), ({"x": 1}, "not a label")):
        with pytest.raises(ProfnbError, match=message):
            sweep[key]


def test_a_column_with_a_labels_name_is_kept(sweep):
    frame = sweep.sql("SELECT 7 AS batch")
    assert frame["own_batch"].eq(7).all() and frame["batch"].tolist() == [2, 16, 128] * 2


def test_each_run_is_set_against_its_counterpart(sweep):
    stats = sweep.op_stats(baseline={"impl": "naive"}, skip_first=3)
    assert stats["median_ns_base"].tolist() == [19_000, 145_000, 1_153_000] * 2
    assert sweep.op_stats(baseline="naive_b2", skip_first=3)["median_ns_base"].eq(19_000).all()


def test_a_run_that_cannot_be_read_is_named_and_the_others_answer(bench, tmp_path):
    shutil.copytree(bench[0] / "naive_b2", tmp_path / "good")
    (tmp_path / "empty").mkdir()
    with pytest.warns(ProfnbWarning, match="Left out: empty"):
        runs = open_many(tmp_path / "*")
    with pytest.warns(ProfnbWarning, match="Left out: empty"):
        stats = runs.op_stats()
    assert stats["run"].tolist() == ["good"] and str(tmp_path) not in stats.attrs["notes"][0]
    with pytest.raises(ProfnbError, match="empty cannot be read"):
        runs["empty"]


def test_a_run_that_cannot_answer_is_named(data):
    runs = open_many({"timed": data / "db/level1", "rounded": data / "odd/spreadsheet_saved"})
    with pytest.warns(ProfnbWarning, match="Left out: rounded"):
        assert set(runs.step_breakdown()["run"]) == {"timed"}
    with pytest.raises(ProfnbError, match="by='nope'"):
        runs.op_stats(by="nope")


@pytest.mark.parametrize("pattern", ["", "*", "{run}"])
def test_the_roles_of_an_rl_job(data, pattern):
    summary = open_many(data / "faults/verl_roles" / pattern).summary()
    roles = {"actor_compute_log_prob": 10e6, "actor_update": 30e6, "rollout_generate": 90e6}
    assert dict(zip(summary["run"], summary["kernel_ns"], strict=True)) == roles


def test_dask_gives_the_same(sweep, bench):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        runs = open_many(bench[0] / "{impl}_b{batch}", executor=client, step=False)
        pd.testing.assert_frame_equal(
            runs.sql("SELECT max(dur_ns) FROM kernel"), sweep.sql("SELECT max(dur_ns) FROM kernel")
        )


@pytest.mark.parametrize("name", ["Attention", "FusedAttention"])
def test_runs_without_steps_are_compared_per_call(tmp_path, name):
    base = profnb.open(loop(tmp_path / "a", 2100, 1000), step=False)
    run = profnb.open(loop(tmp_path / "b", 700, 1230, name), step=False)
    stats = run.op_stats(by="core", baseline=base)
    assert stats[["count", "count_base"]].values.tolist() == [[700, 2100]]
    assert stats["total_ns_ratio"].item() == pytest.approx(1.23)
    assert "700 calls where the baseline makes 2,100" in stats.attrs["notes"][0]
    change = run.compare(base)
    assert change.attrs["change"] == pytest.approx(0.23)
    compute = change.set_index("path").loc["compute"]
    assert (compute["change"], compute["count"], compute["count_base"]) == (pytest.approx(0.23), 700, 2100)


def test_added_calls_are_a_change_and_no_longer_loop(tmp_path):
    base = profnb.open(loop(tmp_path / "a", 40, 1000, others=["Cast"]), step=False)
    run = profnb.open(loop(tmp_path / "b", 40, 1000, others=["Cast"] * 11 + ["New"] * 50), step=False)
    assert run.op_stats(by="core", baseline=base)["total_ns_diff"].item() == 60_000
