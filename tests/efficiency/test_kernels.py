import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import profnb
from profnb import ProfnbError
from profnb.topics.kernels.fusion import frequent_runs
from tests.support.tiny import T0, Db


def measured(db, op_type, dur=100_000, **metrics):
    row = db.kernel(op_type, T0 + db.ids * 1_000_000, dur)
    for name, value in metrics.items():
        db.add("TASK_PMU_INFO", globalTaskId=row["globalTaskId"], name=name, value=value)


BOUNDS = {
    "cube": ({"aic_mac_ratio": 0.9, "aic_mte2_ratio": 0.5}, "mac"),
    "loads run ahead": ({"aic_mac_ratio": 0.85, "aic_mte2_ratio": 0.95}, "mac"),
    "memory": ({"aic_mte2_ratio": 0, "aiv_mte2_ratio": 0.97, "aiv_vec_ratio": 0.2}, "mte2"),
    "idle": ({"aiv_mte2_ratio": 0.3, "aiv_vec_ratio": 0.2}, "none"),
    "one kind of core": ({"vec_ratio": 0.1, "mte2_ratio": 0.2, "mte3_ratio": 0.88}, "mte3"),
    "exe": ({"mac_exe_ratio": 0.1, "mte2_exe_ratio": 0.9}, "mte2"),
    "by element type": ({"aiv_vec_fp32_ratio": 0.5, "aiv_vec_fp16_ratio": 0.4}, "vec"),
    "arithmetic alone cannot tell": ({"aic_mac_fp16_ratio": 0.4}, ""),
    "unmeasured": ({}, ""),
    "above one": ({"aic_mac_ratio": 3.5, "aic_mte2_ratio": 0.9}, "impossible"),
    "negative": ({"aic_mac_ratio": -0.2, "aic_mte2_ratio": 0.9}, "impossible"),
    "longer than the kernel": ({"aic_mac_ratio": 0.9, "aic_total_time": 200_000}, "impossible"),
}


def test_bounds_in_every_vocabulary(make_profile):
    dbs = [Db(rank) for rank in range(len(BOUNDS))]
    for db, (name, (metrics, _)) in zip(dbs, BOUNDS.items(), strict=True):
        measured(db, name, **metrics)
    found = make_profile(*dbs).kernel_efficiency("type").set_index("op_type")
    verdicts = found["bound"].fillna("").mask(found["impossible"] > 0, "impossible")
    assert verdicts.to_dict() == {name: bound for name, (_, bound) in BOUNDS.items()}
    assert found.loc[found["impossible"] > 0, ["bound", "mac_ratio", "mte2_ratio"]].isna().all(axis=None)


def test_ratios_are_weighted_by_duration_without_the_impossible(make_profile):
    first, second = Db(0), Db(1)
    measured(first, "Add", 300, aiv_mte2_ratio=1.0)
    measured(second, "Add", 100, aiv_mte2_ratio=0.2)
    measured(second, "Add", 600, aiv_mte2_ratio=7.0)
    run = make_profile(first, second)
    row = run.kernel_efficiency(saturated=0.75).iloc[0]
    assert row[["count", "total_ns", "impossible", "bound"]].tolist() == [3, 1000, 1, "mte2"]
    assert row["mte2_ratio"] == pytest.approx(0.8)
    assert run.kernel_efficiency(ranks=1)["bound"].tolist() == ["none"]


def test_real_ratios_equal_the_export(data):
    folder = data / "text" / "level1" / "rank0_ascend_pt"
    rows = pd.read_csv(folder / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv").dropna(subset="Task ID")
    ratios = rows.filter(regex=r"^ai[cv]_.*_ratio$").fillna(0)
    found = profnb.open(folder).kernel_efficiency("kernel").sort_values("start_ns")
    assert found["busiest_ratio"].fillna(0).tolist() == pytest.approx(ratios.max(axis=1).tolist())
    busiest = ratios.idxmax(axis=1).str.split("_").str[1].where(ratios.max(axis=1) > 0, "")
    is_clear = (ratios.eq(ratios.max(axis=1), axis=0).sum(axis=1) == 1).to_numpy()
    assert found["busiest"][is_clear].tolist() == busiest[is_clear].tolist()
    assert found["impossible"].sum() == 0


def test_real_counters(level1, level0, data):
    query = """SELECT sum(p.value * (endNs - startNs)) / sum(endNs - startNs) AS ratio FROM TASK
        JOIN COMPUTE_TASK_INFO i USING (globalTaskId) JOIN TASK_PMU_INFO p USING (globalTaskId)
        JOIN STRING_IDS m ON m.id = p.name JOIN (SELECT id, value AS type FROM STRING_IDS) t ON t.id = i.opType
        WHERE m.value = 'aic_mte2_ratio' AND type = 'MatMulV2'"""
    found = level1.kernel_efficiency("type", ranks=0).set_index("op_type")
    assert found.loc["MatMulV2", "mte2_ratio"] == pytest.approx(level1.raw_sql(query)["ratio"][0])
    assert (found["count"].sum(), found["impossible"].sum()) == (187, 0)
    assert level0.kernel_efficiency()[["bound", "tflops"]].isna().all(axis=None)
    odd = profnb.open(data / "odd" / "spreadsheet_saved").kernel_efficiency("type").set_index("op_type")
    assert odd.loc["ZerosLike", "impossible"] == 1  # its core was busy for 983 of 497 µs


def test_peaks(level1):
    assert level1.chip_peaks()["tflops"]["fp16"] == pytest.approx(24 * 1.8e9 * 8192 / 1e12)
    group = {"input_shapes": "32,9216;4096,9216;4096"}
    row = level1.kernel_efficiency(group=group, peak_tflops={"fp32": 100}, peak_gbps=1000).iloc[0]
    flops, moved = 2 * 32 * 9216 * 4096, 4 * (32 * 9216 + 4096 * 9216 + 4096 + 32 * 4096)
    assert row["tflops"] == pytest.approx(flops / row["mean_ns"] / 1e3)
    assert row["peak_share"] == pytest.approx(row["tflops"] / 100)
    assert row["roof_share"] == pytest.approx(moved / 1000 / row["mean_ns"])
    roof = level1.plot.roofline(peak_tflops=200, peak_gbps=800).data[-1]
    assert (roof.x[1], roof.y[1]) == (250, 200)
    for options in (
        {"peak_tflops": -1},
        {"peak_tflops": {"fp7": 1}},
        {"peak_gbps": "fast"},
        {"saturated": 80},
        {"group": "Add"},
    ):
        with pytest.raises(ProfnbError, match=r"peak_|precision|saturated|group"):
            level1.kernel_efficiency(**options)


def test_planted_rates():
    found = profnb.open(profnb.sample()).kernel_efficiency("type", steps=11).set_index("op_type")["tflops"].dropna()
    planted = {"MatMulV2": 250, "FlashAttentionScore": 150, "FlashAttentionScoreGrad": 150}
    assert found.to_dict() == pytest.approx(planted, rel=0.03)


def repeated(db, *types, times=6, collective_after=None, **columns):
    """Each kernel lasts 10 times its place in the run, and 5 pass between kernels."""
    now = T0 + db.ids * 10_000
    for _ in range(times):
        for place, op_type in enumerate(types, 1):
            db.kernel(op_type, now, 10 * place, core="AI_CPU" if op_type == "Cpu" else "AI_VECTOR_CORE", **columns)
            now += 10 * place + 5
            if op_type == collective_after:
                db.comm("hcom_allReduce__1_1_1", now - 4, 3)
    return db


def test_sequences(make_profile):
    def found(*dbs, **options):
        rows = make_profile(*dbs).fusible_sequences(**options)
        return rows[["sequence", "count", "total_ns", "saving_ns", "gap_ns"]].values.tolist()

    types = "MatMul", "Add", "Gelu"
    assert found(repeated(Db(0), *types), repeated(Db(1), *types)) == [["MatMul → Add → Gelu", 12, 720, 360, 120]]
    assert found(repeated(Db(), *types, collective_after="MatMul"), max_length=2) == [["Add → Gelu", 6, 300, 120, 30]]
    assert found(repeated(Db(), *types, times=5)) == []
    assert found(repeated(Db(), "Add", "Cpu", "MatMul", "Cpu")) == []
    two_streams = repeated(repeated(Db(), "Add", times=3), "Add", times=3, streamId=7)
    assert found(two_streams, min_count=3) == []


@pytest.mark.parametrize("capture", ["vllm_decode", "sglang_decode", "resnet_checkpoint"])
def test_no_sequence_of_a_gpu_trace_goes_on_through_a_matmul_or_attention(data, capture):
    found = profnb.open(data / "gpu" / "tracelens" / capture).fusible_sequences()
    later_kernels = found["sequence"].str.partition(" → ")[2]
    assert len(found) and not later_kernels.str.contains("Cijk|_matmul_ogs|igemm|attention").any()


@pytest.mark.parametrize("rows", [8, 17, 34])
def test_a_rank_that_is_searched_in_pieces_loses_no_run_at_their_edges(make_profile, monkeypatch, rows):
    db = Db()
    for step in range(1, 13):
        db.step(step, 1000 * step, 900)
        for i, op_type in enumerate(["MatMul", "Add", "Gelu"]):
            db.kernel(op_type, 1000 * step + 100 * (i + 1), 10, launch=1000 * step + i + 1)
    monkeypatch.setattr("profnb.store.pieces.PIECE_ROWS", rows)
    found = make_profile(db).fusible_sequences(min_count=2)
    assert found[["sequence", "count", "share", "start_ns"]].values.tolist() == [["MatMul → Add → Gelu", 12, 1, 1100]]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 9), st.integers(0, 7)), min_size=2, max_size=80))
def test_runs_are_disjoint_and_the_first_is_the_best(kernels):
    codes, durations, breaks = map(np.array, zip(*kernels, strict=True))
    joins = breaks[:-1] > 0

    def saving(length, places):
        return sum(durations[i : i + length].sum() - durations[i : i + length].max() for i in places)

    places = {}
    for length in (2, 3, 4):
        for i in range(len(codes) - length + 1):
            earlier = places.setdefault(tuple(codes[i : i + length]), [])
            if joins[i : i + length - 1].all() and (not earlier or earlier[-1] + length <= i):
                earlier.append(i)
    best = max((saving(len(run), at) for run, at in places.items() if len(at) >= 3), default=None)
    runs = frequent_runs(codes, durations, joins, 3, 4)
    assert (saving(*runs[0]) if runs else None) == best
    used = [i + k for length, at in runs for i in at for k in range(length)]
    assert len(used) == len(set(used))
    assert all(len({tuple(codes[i : i + length]) for i in at}) == 1 and len(at) >= 3 for length, at in runs)
