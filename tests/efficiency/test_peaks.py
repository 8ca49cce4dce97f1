"""The chip's limits, and the counters and rates that they rule out."""

import pytest

import profnb
from tests.support.tiny import T0, Db


@pytest.mark.parametrize("name, tflops", [("peaks_910A", 262), ("peaks_310P_text", 71)])
def test_peaks_follow_from_the_noted_chip_and_no_bandwidth_is_guessed(data, name, tflops):
    peaks = profnb.open(data / "faults" / name).chip_peaks()
    assert (round(peaks["tflops"]["fp16"]), peaks["gbps"]) == (tflops, None)


def test_the_clock_comes_back_from_the_metrics(data):
    """The trace of this run records 1,800 MHz; its kernel list alone does not."""
    listed = next((data / "five_steps").glob("*/*/kernel_details.csv"))
    assert profnb.open(listed).chip_peaks()["basis"] == "16 cube cores at 1,800 MHz"


def test_hf32_has_its_own_peak(data):
    efficiency = profnb.open(data / "faults/peaks_hf32").kernel_efficiency()
    assert efficiency["precision"].tolist() == ["hf32"]
    assert efficiency["peak_share"].round(2).tolist() == [0.8]


def test_no_rate_is_above_the_peak(level1, make_profile):
    assert level1.kernel_efficiency()["roof_share"].max() == 1
    db = Db()
    db.kernel("MatMulV2", T0, 1000, shapes="4096,4096;4096,4096")
    db.rows["COMPUTE_TASK_INFO"][0] |= {
        "blockDim": 24,
        "inputDataTypes": "FLOAT16;FLOAT16",
        "outputShapes": "4096,4096",
    }
    efficiency = make_profile(db).kernel_efficiency()
    assert efficiency["flops"].tolist() == [2 * 4096**3]
    assert efficiency[["tflops", "peak_share"]].isna().all(axis=None)
    assert "above the chip's peak" in efficiency.attrs["notes"][0]


def test_a_pipe_that_is_busy_for_longer_than_its_kernel_is_not_believed(make_profile):
    db = Db()
    for place, (op_type, busy_ns) in enumerate([("Add", 90_000), ("Mul", 300_000)]):
        task = db.kernel(op_type, T0 + 10**6 * place, 100_000)["globalTaskId"]
        db.add("TASK_PMU_INFO", globalTaskId=task, name="aiv_mte2_time", value=busy_ns)
        db.add("TASK_PMU_INFO", globalTaskId=task, name="aiv_mte2_ratio", value=0.9)
    efficiency = make_profile(db).kernel_efficiency("type").set_index("op_type")
    assert efficiency["impossible"].to_dict() == {"Add": 0, "Mul": 1}
    assert efficiency["mte2_ratio"].isna().to_dict() == {"Add": False, "Mul": True}
