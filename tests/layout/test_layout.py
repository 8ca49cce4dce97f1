import pytest

import profnb
from profnb import ProfnbError
from profnb.synthetic import synthesize
from profnb.synthetic.faults import LateRank, SlowOperator
from profnb.topics.layout.chart import job_map
from tests.support.tiny import T0, Db
from tests.support.views import text

DIMENSIONS = ["tp", "pp", "dp", "ep", "cp"]


@pytest.fixture(scope="module")
def qwen3(data):
    return profnb.open(data / "qwen3")


def test_real_metadata_gives_stages_and_replicas(qwen3):
    assert qwen3.ranks[DIMENSIONS].values.tolist() == [
        [0, 0, 0, 0, 0],
        [0, 0, 1, 0, 0],
        [0, 1, 0, 0, 0],
        [0, 1, 1, 0, 0],
    ]
    assert qwen3.step_breakdown(ranks="pp=1")["rank"].tolist() == [2, 3]
    assert qwen3.step_breakdown(ranks="pp=1, dp=0")["rank"].tolist() == [2]
    by_rank = qwen3.op_stats(per_rank=True).groupby("rank")["total_ns"].sum()
    assert qwen3.op_stats(by="pp").set_index("pp")["total_ns"].to_dict() == {0: by_rank[0], 1: by_rank[2]}
    times = qwen3.device_time(by="pp", comm=False).set_index("pp")["total_ns"]
    assert times.to_dict() == {0: by_rank[0], 1: by_rank[2]}
    with pytest.raises(ProfnbError, match="no pp 3"):
        qwen3.op_stats(ranks="pp=3")


def test_a_rank_is_compared_with_its_own_stage(qwen3):
    """The last stage computes 169 ms more, which makes none of its ranks a straggler."""
    assert not qwen3.stragglers()["is_straggler"].any()
    assert qwen3.layout()["excess_share"].abs().max() < 0.01
    stages = qwen3.layout(by="pp")["compute_ns"]
    assert stages[1] - stages[0] == pytest.approx(169e6, rel=0.02)


def test_the_schedule_of_a_real_pipeline(qwen3):
    passes = qwen3.pipeline_schedule().query("kind in ('forward', 'backward')")
    order = (passes["kind"].str[0] + passes["microbatch"].astype(str)).groupby(passes["pp"]).agg(" ".join)
    assert order.tolist() == ["f0 f1 b0 b1", "f0 b0 f1 b1"]
    assert "2 pp × 2 dp" in text(qwen3.view.layout())


def test_worker_folders_name_their_place(tmp_path):
    for rank in range(4):
        name = f"dp{rank // 2}_pp0_tp{rank % 2}_dcp0_ep{rank}_rank{rank}_77_20260101000000000_ascend_pt"
        db = Db(rank, rank)
        db.kernel("Add", T0, 5)
        db.save(tmp_path / name / "ASCEND_PROFILER_OUTPUT" / f"ascend_pytorch_profiler_{rank}.db")
    places = profnb.open(tmp_path).ranks[DIMENSIONS].values.tolist()
    assert places == [[rank % 2, 0, rank // 2, rank, 0] for rank in range(4)]


@pytest.mark.parametrize("tp, pp", [(2, 2), (1, 2), (2, 1), (1, 1)])
def test_who_communicates_with_whom_tells_the_layout(tmp_path, monkeypatch, tp, pp):
    path = synthesize(tmp_path / "run", ranks=2 * tp * pp, tp=tp, pp=pp, steps=1, layers=3, detail=False).path
    monkeypatch.setattr("profnb.topics.layout.ranks.recorded_place", lambda source: {})
    ranks = profnb.open(path).ranks
    expected = [[rank % tp, rank // (2 * tp), rank // tp % 2] for rank in range(2 * tp * pp)]
    assert ranks[["tp", "pp", "dp"]].fillna(0).values.tolist() == expected
    assert "inferred" in ranks.attrs["notes"][0]


def test_a_slow_stage_makes_no_straggler_but_a_slow_rank_in_it_does(tmp_path):
    faults = [SlowOperator("MatMulV2", 1.5, ranks=[2, 3])]
    options = {"ranks": 4, "tp": 1, "pp": 2, "steps": 2, "layers": 1, "detail": False}
    stage = profnb.open(synthesize(tmp_path / "stage", faults=faults, **options).path).stragglers()
    assert not stage["is_straggler"].any()
    late = [*faults, LateRank(3, 30_000_000, "device")]
    ranks = profnb.open(synthesize(tmp_path / "rank", faults=late, **options).path).stragglers()
    assert ranks.loc[ranks["is_straggler"], "rank"].tolist() == [3]


def test_the_map_of_4096_ranks_has_a_cell_for_each(qwen3):
    ranks = qwen3.layout().iloc[[0] * 4096].reset_index(drop=True)
    number = ranks.index.to_series()
    for layout in ({"pp": number // 256, "dp": number // 8 % 32, "tp": number % 8}, {"dp": number}):
        figure = job_map(ranks.assign(rank=number, compute_ns=number * 1e6, **layout), "compute_ns")
        cells = figure.data[0].customdata
        assert [rank for row in cells for rank in row] == list(range(4096))
        assert len(cells) <= 32 and len(cells[0]) <= 128 and figure.layout.height < 700


def test_kernels_that_communicate_count_as_communication_once(data):
    run = profnb.open(data / "faults" / "aiv_kernel")
    assert not run.op_stats("name")["name"].str.contains("AivKernel").any()
    assert run.device_time("kind").set_index("kind")["total_ns"].to_dict() == {
        "kernel": run.step_breakdown()["compute_ns"].sum(),
        "comm_op": run.step_breakdown()["comm_ns"].sum(),
    }
    level0 = profnb.open(data / "faults" / "aicpu_level0").step_breakdown()
    assert level0[["compute_ns", "exposed_comm_ns"]].values.tolist() == [[2_000_000, 8_000_000]]
    gpu = profnb.open(data / "faults" / "moe_comm_as_compute" / "gpu")
    assert gpu.step_breakdown()["comm_ns"].tolist() == [500_000]
    late = profnb.open(data / "faults" / "moe_comm_as_compute" / "npu").stragglers(steps=2).iloc[0]
    assert (late["rank"], late["delay_ns"], late["is_straggler"]) == (1, 900_000, True)


@pytest.mark.parametrize("name, option", [("MatmulAllReduce", {}), ("MyFusedOp", {"fused_kernels": "^MyFused"})])
def test_a_fused_kernel_is_both_and_names_the_late_rank(make_profile, name, option):
    dbs = [Db(rank, rank) for rank in range(3)]
    for rank, db in enumerate(dbs):
        for step in range(4):
            start, work = T0 + step * 10**7, 4_000_000 if rank == 1 else 1_000_000
            db.step(step, start, 10**7).kernel("Add", start, work)
            db.kernel(name, start + work, 5_000_000 - work)
    run = make_profile(*dbs, **option)
    step = run.step_breakdown(ranks=0, steps=1)[["compute_ns", "comm_ns", "overlap_ns"]]
    assert step.values.tolist() == [[5_000_000, 4_000_000, 4_000_000]]
    assert run.device_time("kind")["total_ns"].sum() == 12 * 5_000_000
    assert run.stragglers()[["rank", "delay_ns"]].values.tolist()[0] == [1, 4 * 3_000_000]


def test_a_users_pattern_makes_a_kernel_communication(make_profile, tmp_path):
    db = Db()
    db.kernel("Add", T0, 10)
    db.kernel("my_all_to_all", T0 + 10, 30)
    assert make_profile(db).step_breakdown()["comm_ns"].tolist() == [0]
    run = profnb.open(tmp_path / "run0", comm_kernels=["all_to_all"])
    assert run.step_breakdown()[["compute_ns", "comm_ns"]].values.tolist() == [[10, 30]]
    with pytest.raises(ProfnbError, match="comm_kernels"):
        profnb.open(tmp_path / "run0", comm_kernels="(")


def test_expert_load_rests_on_time_where_shapes_are_buffers(data):
    run = profnb.open(data / "faults" / "moe_buffers")
    load = run.expert_load()
    assert load["load"][1] == pytest.approx(2 * load["load"][0]) and load["tokens"].isna().all()
    assert run.kernel_efficiency(peak_tflops=10_000)[["flops", "tflops"]].isna().all(axis=None)


def test_a_lower_bound_of_the_job_is_said_to_be_one(data):
    run = profnb.open(data / "faults" / "least_job_size")
    assert "1 of at least 3" in run.stragglers().attrs["notes"][0]
    assert run.comm_bandwidth()["bus_gbps"].isna().all()


def test_summaries_give_bandwidths_and_say_what_is_lacking(qwen3):
    rates = qwen3.comm_bandwidth(ranks=0).set_index("bytes")["bandwidth_gbps"]
    assert rates[440_466_432].max() == pytest.approx(18.7, abs=0.1)
    lacking = qwen3.missing().set_index("what")["option"]
    assert "trace_view.json" in lacking["Framework ops"] and "kernel_details.csv" in lacking["Kernels"]
    assert lacking["Call stacks"] == "with_stack=True"
    assert any("only ranks 0, 2" in note for note in qwen3.op_stats().attrs["notes"])
