import pytest

import profnb
from tests.support.tiny import T0, Db
from tests.support.views import text

MS = 1_000_000


def with_shapes(db, op_type, start, dur, inputs, output):
    db.kernel(op_type, start, dur, shapes=inputs)
    types = ";".join(["DT_BF16"] * (inputs.count(";") + 1))
    db.rows["COMPUTE_TASK_INFO"][-1] |= {"inputDataTypes": types, "outputShapes": output, "outputDataTypes": "DT_BF16"}


def test_on_paper(make_profile):
    db = Db().step(1, T0, 100 * MS)
    with_shapes(db, "MatMulV2", T0, 20 * MS, "10000,5000;5000,10000", "10000,10000")  # 1 TFLOP
    with_shapes(db, "Add", T0 + 20 * MS, 5 * MS, "8;8", "8")
    db.kernel("MyCubeKernel", T0 + 30 * MS, 7 * MS, core="MIX_AIC")
    db.rows["COMPUTE_TASK_INFO"][1]["taskType"] = "AI_VECTOR_CORE"
    frame = make_profile(db).mfu(peak_tflops=100)
    assert frame[["rank", "step", "flops", "mfu", "unknown_ns"]].values.tolist() == [[0, 1, 1e12, 0.1, 7 * MS]]
    assert frame.attrs["notes"][0] == "The peak is 100 TFLOP/s in bf16, as given."


def test_a_causal_mask_halves_attention(data):
    run = profnb.open(data / "faults" / "causal_flops")
    assert run.kernel_efficiency()["tflops"].tolist() == [pytest.approx(200, rel=1e-3)]
    assert run.mfu(peak_tflops=400)["mfu"].tolist() == [pytest.approx(0.5, rel=1e-3)]


def test_a_real_stage_has_the_flops_of_its_model(data):
    run = profnb.open(data / "qwen3")
    # Qwen3-0.6B's 14 layers on 2 microbatches of 4,096 tokens: 6 FLOPs a weight and token, and causal attention.
    weights, tokens = 1024 * (4096 + 2048 + 3 * 3072), 2 * 4096
    expected = 14 * tokens * (6 * weights + 3 * 2 * 4096 * 2048)
    first = run.mfu(ranks=0).iloc[0]
    assert first["flops"] == pytest.approx(expected, rel=0.01)
    assert first["mfu"] == pytest.approx(expected / 270.336e12 / 0.8102, rel=0.01) and first["unknown_ns"] == 0
    assert first["hardware_share"] > first["mfu"]  # the backward pass of attention repeats its scores
    assert "20 cube cores at 1,650 MHz" in text(run.view.mfu())


def test_decode_has_its_share_of_the_memory_bandwidth():
    frame = profnb.open(profnb.sample("serving")).mfu(ranks=0, peak_tflops=300, peak_gbps=1000)
    decode = frame["kind"] == "decode"
    assert (
        frame.loc[decode, "bandwidth_share"].between(0.1, 1).all()
        and frame.loc[~decode, "bandwidth_share"].isna().all()
    )
    assert (frame["unknown_ns"] > 0).all()  # the experts' shapes are buffers


def test_without_shapes_it_says_so(level0):
    frame = level0.mfu()
    assert frame["mfu"].isna().all() and "level 1" in frame.attrs["notes"][0]
