import pandas as pd
import pytest

import profnb
from profnb import ProfnbError
from profnb.synthetic import MemoryLeak, synthesize
from profnb.topics.memory.usage import CURVES, EARLIER
from tests.support.tiny import T0, Db

MIB = 2**20


def allocator(resident, *tensors, steps=3):
    """Steps of 100 ns, and tensors as (op, bytes, allocated, released)."""
    db, total = Db(), resident
    db.kernel("Add", T0, 1)
    for step in range(steps):
        db.step(step, T0 + 100 * step, 99)
    changes = [(born, size) for _, size, born, _ in tensors] + [(end, -size) for _, size, _, end in tensors if end]
    for time, change in sorted(changes):
        total += change
        totals = {"totalAllocated": total, "totalReserved": 5000, "totalActive": total}
        db.add("MEMORY_RECORD", component="PTA", timestamp=T0 + time, **totals)
    for op, size, born, end in tensors:
        db.add("OP_MEMORY", name=op, size=size, allocationTime=T0 + born, releaseTime=end and T0 + end)
    return db


def test_peak_and_growth_on_paper(make_profile):
    tensors = [
        ("mm", 300, 10, 50),
        ("add", 20, 20, 30),
        ("add", 40, 35, 60),
        ("state", 7, 70, None),
        ("mm", 100, 210, 220),
    ]
    run = make_profile(allocator(1000, *tensors))
    alive = run.peak_tensors()
    assert alive[["op", "bytes"]].values.tolist() == [[EARLIER, 1000], ["mm", 300], ["add", 40]]
    assert alive.attrs.items() >= {"rank": 0, "ts_ns": T0 + 35, "peak_bytes": 1340}.items()
    assert run.peak_tensors(steps=2)[["op", "bytes"]].values.tolist() == [[EARLIER, 1000], ["mm", 100], ["state", 7]]
    assert run.peak_tensors("source")["source"].tolist() == [EARLIER, "(unattributed)"]
    growth = run.memory_growth()[["peak_bytes", "allocated_bytes", "growth_bytes"]]
    assert growth.fillna(-1).values.tolist() == [[1340, 1007, -1], [1007, 1007, 0], [1107, 1007, 0]]
    assert not run.memory_trend()["is_growing"].any()

    base = make_profile(allocator(1000, ("mm", 200, 10, 50), ("relu", 5, 20, 30), steps=1))
    changes = run.peak_tensors(baseline=base, steps=0)[["op", "bytes_diff", "status"]].values.tolist()
    assert changes == [["mm", 100, "both"], ["add", 40, "added"], [EARLIER, 0, "both"], ["relu", -5, "removed"]]
    assert run.memory_peaks(baseline=base)["allocated_bytes_diff"].tolist() == [135]


def test_a_tensor_made_once_is_no_leak(make_profile):
    run = make_profile(allocator(0, ("a", 1, 1, 2), ("state", 500, 110, None), steps=4))
    assert run.memory_trend()[["grew", "growth_bytes", "is_growing"]].values.tolist() == [[1, 0, False]]


def test_a_planted_leak_is_found_and_named(tmp_path):
    run = profnb.open(synthesize(tmp_path / "run", steps=5, layers=1, faults=[MemoryLeak(8 * MIB, ranks=1)]).path)
    assert run.memory_trend()[["rank", "growth_bytes", "is_growing"]].values.tolist() == [
        [1, 8 * MIB, True],
        [0, 0, False],
    ]
    kept = run.kept_tensors()
    assert kept[["rank", "op", "steps", "growth_bytes"]].values.tolist() == [[1, "aten::clone", 4, 8 * MIB]]
    assert "aten::clone" in run.view.memory()._repr_html_().split("Never freed")[1]


def test_real_peaks_equal_the_export(data):
    folder = data / "text" / "level1" / "rank0_ascend_pt"
    recorded = pd.read_csv(folder / "ASCEND_PROFILER_OUTPUT" / "memory_record.csv")
    expected = recorded.groupby("Component")["Total Allocated(MB)"].max().dropna() * MIB
    found = profnb.open(folder).memory_peaks().set_index("component")["allocated_bytes"].dropna()
    assert found.to_dict() == pytest.approx(expected.to_dict(), abs=1)


def test_real_tensors_add_up_and_have_source_lines(level1):
    alive = level1.peak_tensors(["op", "source"], ranks=0).set_index(["op", "source"])
    assert alive["bytes"].sum() == level1.raw_sql("SELECT max(totalAllocated) AS peak FROM MEMORY_RECORD")["peak"][0]
    # The gradients of AlexNet's three linear layers, each rounded up by the allocator.
    gradients = 4 * (9216 * 4096 + 4096 * 4096 + 4096 * 1000)
    assert alive.loc[("aten::mm", "torchvision/models/alexnet.py(51): forward"), "bytes"] == pytest.approx(
        gradients, rel=1e-4
    )


def test_reduced_curves_are_real_samples_with_every_peak(level1):
    every, few = level1.memory_curves(points=None), level1.memory_curves(points=40)
    assert len(every) == few.attrs["samples"] == level1.raw_sql("SELECT count(*) AS n FROM MEMORY_RECORD")["n"].sum()
    assert few.groupby(["rank", "component"]).size().max() <= 50
    assert set(few.itertuples(index=False)) <= set(every.itertuples(index=False))
    assert few.groupby(["rank", "component"])[CURVES].max().equals(every.groupby(["rank", "component"])[CURVES].max())


def test_without_memory_and_with_bad_options(make_profile, level1):
    db = Db()
    db.kernel("Add", T0, 1)
    run = make_profile(db)
    assert all(
        f().empty for f in (run.memory_curves, run.memory_peaks, run.peak_tensors, run.memory_trend, run.kept_tensors)
    )
    assert "profile_memory=True" in run.view.memory()._repr_html_()
    assert "baseline has no samples of memory" in level1.view.memory(baseline=run)._repr_html_()
    with pytest.raises(ProfnbError, match=r"component='HBM'.*PTA"):
        level1.plot.memory(component="HBM")
    with pytest.raises(ProfnbError, match="by='line'"):
        level1.peak_tensors("line")


def test_workspaces_count_towards_the_peak_and_are_not_taken_from_the_weights(data):
    alive = profnb.open(data / "faults/workspace").peak_tensors()
    assert alive.attrs["peak_bytes"] == 15 * 10**9
    assert (alive["bytes"] / 10**9).tolist() == [10, 3, 2]
