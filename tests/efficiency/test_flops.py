import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import profnb
from profnb.topics.kernels.flops import tensors, unblocked, work


def of(op_type, inputs, outputs, types="FLOAT16;FLOAT16;FLOAT16", formats="", out_types="", out_formats=""):
    return work(op_type, tensors(inputs, types, formats), tensors(outputs, out_types or types, out_formats), {})


MATMULS = {
    "plain": ("MatMulV2", "3,5;5,7", "3,7", 2 * 3 * 5 * 7),
    "right transposed, with bias": ("MatMulV2", "3,5;7,5;7", "3,7", 2 * 3 * 5 * 7),
    "left transposed": ("MatMulV3", "5,3;5,7", "3,7", 2 * 3 * 5 * 7),
    "batched": ("BatchMatMul", "4,3,5;4,5,7", "4,3,7", 2 * 4 * 3 * 5 * 7),
    "broadcast weights": ("BatchMatMulV2", "4,3,5;5,7", "4,3,7", 2 * 4 * 3 * 5 * 7),
    "batch folded into rows": ("QuantBatchMatmulV3", "4,3,5;5,7;7", "12,7", 2 * 12 * 5 * 7),
    "experts": ("GroupedMatmul", "100,5;8,5,7;;8", "100,7", 2 * 100 * 5 * 7),
    "experts' weight gradient": ("GroupedMatmul", "5,100;100,7", "8,5,7", 2 * 100 * 5 * 7),
    "lists of experts": ("GroupedMatmul", "10,5;20,5;5,7;5,7", "10,7;20,7", None),
    "shapes that do not fit": ("MatMul", "3,5;5,7", "90,80", None),
    "dynamic": ("MatMul", "-1,5;5,7", "-1,7", None),
    "fused with a collective": ("MatmulAllReduce", "3,5;5,7", "3,7", None),
}


@pytest.mark.parametrize("op_type, inputs, outputs, flops", MATMULS.values(), ids=MATMULS)
def test_matmul(op_type, inputs, outputs, flops):
    assert of(op_type, inputs, outputs).flops == flops


def test_blocked_matmul_bytes_and_alignment():
    blocked = of("MatMul", "8,512;64,32,16,16", "8,1024", formats="FORMAT_ND;FRACTAL_NZ")
    assert (blocked.flops, blocked.padded, blocked.misaligned) == (2 * 8 * 512 * 1024, True, None)
    assert blocked.moved_bytes == 2 * (8 * 512 + 512 * 1024 + 8 * 1024)
    assert "1000" in of("MatMul", "8,512;512,1000", "8,1000").misaligned


B, N, S, D = 2, 4, 512, 128
FORWARD = 4 * B * N * S * S * D
STATISTICS = f"{B},{N},{S},8;{B},{N},{S},8"
ATTENTION = {
    "BNSD": (f"{B},{N},{S},{D}", f"{B},{N},{S},{D}", STATISTICS, FORWARD),
    "BSND, shared keys": (f"{B},{S},{N},{D}", f"{B},{S},1,{D}", STATISTICS, FORWARD),
    "SBH": (f"{S},{B},{N * D}", f"{S},{B},{N * D}", STATISTICS, FORWARD),
    "BSH, longer keys": (f"{B},{S},{N * D}", f"{B},{3 * S},{N * D}", STATISTICS, 3 * FORWARD),
    "SBH, flat statistics": (f"{S},{B},{N * D}", f"{S},{B},{N * D}", str(B * N * S * 8), FORWARD),
    "BSND, no statistics": (f"{B},{S},{N},{D}", f"{B},{S},{N},{D}", "", FORWARD),
    "packed": (f"{S},{N},{D}", f"{S},{N},{D}", f"{S},{N},8", None),
    "packed, no statistics": (f"{S},{N},{D}", f"{S},{N},{D}", "", None),
    "layout cannot be told": ("2,16,32,128", "2,16,32,128", "", None),
}


@pytest.mark.parametrize("query, key, statistics, flops", ATTENTION.values(), ids=ATTENTION)
def test_attention(query, key, statistics, flops):
    forward = of("FlashAttentionScore", f"{query};{key};{key}", statistics, out_types="FLOAT;FLOAT")
    types = "DT_BF16;" * 4 + "FLOAT;FLOAT"
    backward = of("FlashAttentionScoreGrad", f"{query};{key};{key};{query};{statistics}", f"{query};{key};{key}", types)
    assert (forward.flops, backward.flops, forward.misaligned) == (flops, flops and flops * 2.5, None)


def test_decoding_is_not_counted_and_odd_heads_are_named():
    assert of("FusedInferAttentionScore", "8,32,1,128;8,32,4096,128;8,32,4096,128", "8,32,1,128").flops is None
    odd = of("PromptFlashAttention", ";".join(["1,8,1000,80"] * 3), "1,8,1000,80")
    assert odd.flops == 4 * 8 * 1000 * 1000 * 80
    assert "length 1000" in odd.misaligned and "size 80" in odd.misaligned


def test_a_blocked_shape_with_two_plain_forms_stays_padded():
    (blocked,), (three,), (four,) = (
        tensors(shape, "FLOAT", format)
        for shape, format in [("9,1,16,8", "FRACTAL_Z"), ("16,3,3,3", "NCHW"), ("16,4,3,3", "NCHW")]
    )
    assert unblocked([(three, blocked), (blocked, three)]) == {blocked: three}
    assert unblocked([(three, blocked), (four, blocked)]) == {}


SHAPES = st.lists(st.lists(st.sampled_from(["1", "8", "200", "0", "-1", "x"]), max_size=6).map(",".join), max_size=5)


@given(
    st.sampled_from(["MatMul", "GroupedMatmul", "Conv2D", "Conv3DBackpropFilter", "FlashAttentionScoreGrad"]),
    SHAPES,
    SHAPES,
    st.sampled_from(["", "NC1HWC0;FRACTAL_Z", "FRACTAL_NZ;NHWC"]),
)
def test_any_shapes_give_a_count_or_none(op_type, inputs, outputs, formats):
    flops = of(op_type, ";".join(inputs), ";".join(outputs), formats=formats, out_formats=formats).flops
    assert flops is None or flops > 0


@pytest.mark.parametrize("form", ["db", "text"])
def test_real_convolutions_are_those_of_alexnet(data, form):
    layers = [(3, 64, 11, 55), (64, 192, 5, 27), (192, 384, 3, 13), (384, 256, 3, 13), (256, 256, 3, 13)]
    expected = [2 * 32 * inputs * outputs * kernel**2 * side**2 for inputs, outputs, kernel, side in layers]
    kernels = profnb.open(data / form / "level1").kernel_efficiency("kernel", ranks=0).sort_values("start_ns")
    found = kernels.groupby("op_type")["flops"].agg(list)
    assert found["Conv2D"] == expected
    assert found["Conv2DBackpropFilter"] == expected[::-1]
    assert found["Conv2DBackpropInput"] == expected[:0:-1]
    linear = 2 * 32 * (9216 * 4096 + 4096 * 4096 + 4096 * 1000)
    assert kernels.loc[kernels["kind"] == "matmul", "flops"].sum() == 3 * linear
    assert not kernels["padded"].any()


def test_real_matmuls_agree_with_the_hardware_counters(data):
    path = data / "odd" / "2023" / "kernel_details.csv"
    recorded = pd.read_csv(path).query("Type == 'MatMul'").sort_values("Start Time(us)")
    found = profnb.open(path).kernel_efficiency("kernel", group={"op_type": "MatMul"}).sort_values("start_ns")
    assert found["flops"].tolist() == pytest.approx(recorded["aic_cube_fops"].tolist(), rel=0.04)
    # The counter is of the core's time, not the kernel's, and includes work on padding.
    busy = recorded["aic_mac_fp16_ratio"] * recorded["aicore_time(us)"] / recorded["Duration(us)"]
    useful = found["flops"].to_numpy() / recorded["aic_cube_fops"]
    assert found["peak_share"].tolist() == pytest.approx((busy * useful).tolist(), abs=0.002)


def test_real_attention(data):
    found = profnb.open(data / "odd" / "spreadsheet_saved").kernel_efficiency().iloc[0]
    assert (found["op_type"], found["flops"]) == ("FlashAttentionScore", 4 * 2 * 8192 * 8192 * 640)
