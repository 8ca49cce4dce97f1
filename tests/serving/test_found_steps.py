"""Steps of captures for which the profiler recorded none, and the step of each kernel."""

import re
import shutil

import pandas as pd
import pytest

import profnb
from profnb.synthetic import synthesize_serving

MS = 1_000_000


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return synthesize_serving(tmp_path_factory.mktemp("serving") / "run", ranks=2, steps=10, layers=3, seed=1)


@pytest.mark.parametrize(
    "name, compute_ns",
    [
        ("faults/replay", [10 * MS] * 4),
        ("faults/launched_before_capture", [80_000] * 2),
        ("faults/msmonitor/finished", [15 * MS] * 3),
        ("gpu/tracelens/resnet_checkpoint", [6.43 * MS, 6.35 * MS, 6.45 * MS]),
    ],
)
def test_work_belongs_to_the_step_that_launched_it(data, name, compute_ns):
    assert profnb.open(data / name).step_breakdown()["compute_ns"].tolist() == pytest.approx(compute_ns, rel=0.002)


def test_the_ranges_of_an_engine(data):
    run = profnb.open(data / "faults/serving_steps")
    assert set(run.steps["found_by"]) == {"SGLang ranges"}
    assert run.serving()[["kind", "batch", "count", "p50_ns", "gap_ns"]].values.tolist() == [
        ["decode", 8, 5, 1_050_000, 50_000],
        ["decode", 10, 2, 1_050_000, 50_000],
        ["prefill", 1, 1, 5_050_000, 50_000],
        ["prefill", 2, 1, 5_050_000, 50_000],
    ]
    assert run.serving()["tokens_per_s"][0] == pytest.approx(8 / 1.1e-3)
    assert run.op_stats(steps="decode")["total_ns"].sum() == 7 * MS


def test_a_real_list_without_its_step_numbers(data, tmp_path):
    rows = pd.read_csv(next((data / "five_steps").rglob("kernel_details.csv")), dtype=str)
    rows.drop(columns="Step Id").to_csv(tmp_path / "kernel_details.csv", index=False)
    run = profnb.open(tmp_path / "kernel_details.csv")
    assert run.sql("SELECT step FROM kernel ORDER BY start_ns")["step"].tolist() == [
        int(n) - 3 for n in rows["Step Id"]
    ]
    assert set(run.steps["found_by"]) == {"repeating kernels"}


def test_microbatches_and_layers_are_no_steps(data, tmp_path):
    rows = pd.read_csv(next((data / "qwen3/rank_0_ascend_pt").rglob("kernel_details.csv")), dtype=str)
    rows.drop(columns="Step Id").to_csv(tmp_path / "kernel_details.csv", index=False)
    assert profnb.open(tmp_path / "kernel_details.csv").steps["found_by"].tolist() == ["whole capture"]


@pytest.mark.parametrize(
    "step, count", [(r"step\[DECODE", 7), (re.compile("extend", re.I), 2), ("aten::mm", 9), (False, 1)]
)
def test_the_user_chooses_ranges(data, step, count):
    assert len(profnb.open(data / "faults/serving_steps", step=step).steps) == count


def test_false_overrules_the_profiler(data):
    run = profnb.open(data / "qwen3/rank_0_ascend_pt", step=False)
    assert run.sql("SELECT DISTINCT step FROM kernel")["step"].tolist() == [0]


def test_the_user_chooses_a_kernel(job):
    found = profnb.open(job.path, step="ArgMaxV2").sql("SELECT step FROM kernel WHERE rank = 1 ORDER BY start_ns")
    computes = [not kernel.waits_for_ranks for kernel in job.timetable.kernels]
    assert found["step"].tolist() == job.timetable.step[computes].tolist()


@pytest.mark.parametrize("step", ["nothing like it", "(", 3])
def test_a_step_that_names_nothing(job, step):
    with pytest.raises(profnb.ProfnbError, match="step="):
        profnb.open(job.path, step=step)


@pytest.mark.parametrize("late_rank", [0, 1])
def test_ranks_that_begin_at_different_steps_number_them_alike(job, tmp_path, late_rank):
    copy = shutil.copytree(job.path, tmp_path / "run")
    file = copy / job.files[late_rank].relative_to(job.path)
    header, *lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join([header, *lines[(job.timetable.step < 2).sum() - 30 :]]))
    starts = profnb.open(copy).steps.pivot(index="step", columns="rank", values="start_ns")
    assert len(starts) == 10 and len(starts.dropna()) == 8
    assert (starts[0] - starts[1]).abs().max() < 0.2 * MS


@pytest.mark.parametrize("rank", [0, 2])
def test_real_training_steps_end_with_the_update(data, tmp_path, rank):
    """The real step four times over, of which the capture misses the beginning and the end."""
    step = pd.read_csv(next((data / f"qwen3/rank_{rank}_ascend_pt").rglob("kernel_details.csv")), dtype=str)
    start_us = step["Start Time(us)"].str.split(".").str[0].astype(int)
    rows = pd.concat(step.assign(**{"Start Time(us)": start_us + copy * 1_000_000}) for copy in range(4))
    rows.drop(columns="Step Id")[700:-900].to_csv(tmp_path / "kernel_details.csv", index=False)
    run = profnb.open(tmp_path / "kernel_details.csv")
    assert run.steps[["kind", "tokens", "dur_ns"]].values.tolist() == [["train", 8192, pytest.approx(1000 * MS)]] * 2
    assert run.steps["start_ns"][0] == (start_us.min() + 1_000_000) * 1000
    assert run.layers().dropna(subset="layer").groupby(["step", "microbatch"]).size().tolist() == [14 * 2 * 2] * 4
