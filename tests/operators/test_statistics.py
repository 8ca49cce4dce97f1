import io
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import profnb
from profnb import ProfnbError
from profnb.query.export import csv_text
from tests.support.tiny import Db, write_run

# "ab" + "c" and "a" + "bc" collide when concatenated; "N/A" is a missing core.
KERNELS = st.lists(
    st.tuples(st.sampled_from(["a", "ab", "b"]), st.sampled_from(["c", "bc", "N/A"]), st.integers(0, 120)), max_size=12
)


def db_of(kernels, rank=0):
    db = Db(rank, rank)
    for i, (name, core, dur) in enumerate(kernels):
        db.kernel(name, 1000 * i, dur, core=core, task_type=None)
    return db


def opened(folder, name, kernels):
    return profnb.open(write_run(Path(folder, name), db_of(kernels)))


@given(
    KERNELS, KERNELS, st.sampled_from(["count", "total_ns", "max_ns", "median_ns"]), st.booleans(), st.integers(1, 9)
)
def test_compare_agrees_with_brute_force(now, before, sort, ascending, top):
    measures = {"count": len, "total_ns": sum, "min_ns": min, "max_ns": max, "median_ns": statistics.median}
    groups = defaultdict(lambda: ([], []))
    # A core that only one side lacks is left out of the pairing, which has a test of its own.
    assume(not (now and before) or len({any(core == "N/A" for _, core, _ in side) for side in (now, before)}) == 1)
    for side, kernels in enumerate((now, before)):
        for name, core, dur in kernels:
            groups[name, core][side].append(dur)
    rows = []
    for key, sides in sorted(groups.items(), key=lambda item: (item[0][0], item[0][1] == "N/A", item[0][1])):
        row = {
            "op_type": key[0],
            "core": key[1],
            "status": "both" if all(sides) else "added" if sides[0] else "removed",
        }
        for name, measure in measures.items():
            a, b = (measure(side) if side else 0 for side in sides)
            row |= {name: a, f"{name}_base": b, f"{name}_diff": a - b}
        rows.append(row)
    rows.sort(key=lambda row: row[f"{sort}_diff"] * (1 if ascending else -1))
    with tempfile.TemporaryDirectory() as folder:
        run, base = opened(folder, "now", now), opened(folder, "before", before)
        ours = run.op_stats(baseline=base, sort=sort, ascending=ascending, top=top).fillna({"core": "N/A"})
    assert ours[list(rows[0]) if rows else []].to_dict("records") == rows[:top]


@given(KERNELS, KERNELS)
def test_calls_pair_by_occurrence(now, before):
    pairs = defaultdict(lambda: [None, None])
    for side, kernels in enumerate((now, before)):
        for i, (name, _, dur) in enumerate(kernels):
            pairs[name, sum(other[0] == name for other in kernels[:i])][side] = dur
    with tempfile.TemporaryDirectory() as folder:
        calls = opened(folder, "now", now).op_calls(baseline=opened(folder, "before", before))
    ours = [[None if pd.isna(v) else v for v in row] for row in calls[["name", "dur_ns", "dur_ns_base"]].values]
    assert sorted(ours, key=str) == sorted(([name, *durs] for (name, _), durs in pairs.items()), key=str)
    differences = sorted((a - b for a, b in pairs.values() if None not in (a, b)), reverse=True)
    assert calls["dur_ns_diff"].tolist()[: len(differences)] == differences


@pytest.fixture
def run(make_profile):
    """Two ranks, steps 7 and 8. The second Mul is launched in step 7 and runs during step 8."""
    dbs = [Db(rank, rank).step(7, 100, 99).step(8, 200, 99) for rank in (0, 1)]
    for scale, db in enumerate(dbs, 1):
        db.kernel("Mul", 110, 9 * scale, launch=105)
        db.kernel("Mul", 210, 11 * scale, launch=190)
        db.kernel("Add", 250, 100 * scale, launch=205, name="add_50%", core="AI_VECTOR_CORE")
        db.kernel("Cast", 600, 1, launch=500)
    return make_profile(*dbs)


def totals(frame):
    return dict(zip(frame["op_type"], frame["total_ns"], strict=True))


def test_work_belongs_to_the_step_that_launched_it(run):
    assert totals(run.op_stats(steps=7, ranks=0)) == {"Mul": 20}
    assert totals(run.op_stats(steps="7-8", ranks="1")) == {"Add": 200, "Mul": 40}
    assert totals(run.op_stats()) == {"Add": 300, "Mul": 60, "Cast": 2}
    assert run.api_stats(steps=7)["count"].item() == 4


def test_baseline_may_be_another_rank_or_other_steps(run):
    by_rank = run.op_stats(ranks=1, base_ranks=0, per_rank=True)
    assert by_rank[["rank", "total_ns_diff", "total_ns_ratio"]].values.tolist() == [[1, 100, 2], [1, 20, 2], [1, 0, 1]]
    by_step = run.op_stats(steps=8, base_steps=7)
    assert by_step[["status", "total_ns_diff"]].values.tolist() == [["added", 300], ["removed", -60]]


def test_per_step_evens_out_runs_of_different_length(run):
    assert totals(run.op_stats(per_step=True)) == {"Add": 150, "Mul": 30}
    assert run.op_stats(per_step=True, base_steps=7).set_index("op_type")["total_ns_diff"]["Mul"] == -30


def test_filters_come_before_top_and_are_literal(run):
    assert totals(run.op_stats(search="mUL", top=1)) == {"Mul": 60}
    assert totals(run.op_stats(filters={"name": "50%", "core": "vector"})) == {"Add": 300}
    assert run.op_stats("name", search="a_d").empty and run.op_calls(search="%d").empty


def test_top_keeps_the_costliest_then_sorts(run):
    assert run.op_stats(top=2, sort="op_type")["op_type"].tolist() == ["Mul", "Add"]
    assert run.op_calls(top=3, ascending=True)["dur_ns"].tolist() == [22, 100, 200]
    assert len(run.op_calls(top=1)) == 1 and len(run.op_stats(top=-1)) == 3


def test_pages_clamp_and_say_which_was_served(run):
    for frame, last in ((run.op_stats(page=9, page_size=2), 2), (run.op_calls(page=9, page_size=3), 3)):
        assert (frame.attrs["page"], frame.attrs["pages"], frame["op_type"].iloc[-1]) == (last, last, "Cast")


def test_every_page_of_a_long_list(make_profile):
    run = make_profile(db_of([("a", "c", dur) for dur in range(45)]))
    pages = [run.op_calls(page=page, page_size=2)["dur_ns"].tolist() for page in (1, 20, 21, 23)]
    assert pages == [[44, 43], [6, 5], [4, 3], [0]]


def test_a_row_drills_down_to_its_calls(run):
    row = run.op_stats("shape", per_rank=True).query("rank == 1 and name == 'Mul'").iloc[0]
    assert run.op_calls("shape", row)[["rank", "dur_ns", "step"]].values.tolist() == [[1, 22, 7], [1, 18, 7]]


def test_changing_a_result_does_not_change_the_next(run):
    frame = run.op_stats()
    frame["total_ns"] = 0
    assert run.op_stats()["total_ns"].sum() == 362


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"by": "kind"}, "by='kind' is unknown"),
        ({"sort": "total"}, "sort='total' is unknown.*total_ns"),
        ({"steps": 9}, "no step 9.*steps 7-8"),
        ({"steps": "8-7"}, "not understood"),
        ({"ranks": [0, 5]}, "no rank 5"),
        ({"ranks": []}, "ranks is empty"),
        ({"ranks": 1.5}, "not understood"),
        ({"top": 0}, "top=0"),
        ({"top": -2}, "top=-2"),
        ({"page_size": 1001}, "page_size=1001"),
        ({"filters": {"x; DROP": "a"}}, "filter column"),
        ({"baseline": "monday"}, "not a profile"),
        ({"base_steps": 3}, "In the baseline: There is no step 3"),
    ],
)
def test_bad_arguments_are_named(run, arguments, message):
    with pytest.raises(ProfnbError, match=message):
        run.op_stats(**arguments)


@pytest.mark.parametrize(
    "name, op_type",
    [
        ("aclnnMm_MatMulCommon_MatMulV2", "MatMulV2"),
        ("MatMulV2", "MatMulV2"),
        ("MatMulV217", "MatMulV2"),
        ("Conv2D12", "Conv2D"),
        ("trans_TransData_7", "TransData"),
        ("Default/network/Add-op12", "Add"),
        ("Add_41dadce325b0f810d03359af2a38990b_high_performance_223000000", "Add"),
    ],
)
def test_type_is_recovered_from_the_name(make_profile, name, op_type):
    db = Db()
    db.kernel("N/A", 0, 5, name=name, core="N/A", task_type="KERNEL_AIVEC")
    stats = make_profile(db).op_stats()
    assert stats[["op_type", "core", "inferred"]].values.tolist() == [[op_type, "AI_VECTOR_CORE", True]]


def test_csv_quotes_cells_and_disarms_formulas():
    frame = pd.DataFrame({"name": ["=cmd()", 'a,"b"', " @x"], "=diff": [-1, 2, 3]})
    read = pd.read_csv(io.StringIO(csv_text(frame)))
    assert read.to_dict("list") == {"name": ["\\=cmd()", 'a,"b"', "\\ @x"], "\\=diff": [-1, 2, 3]}


def test_charts_add_up(run):
    assert sum(run.plot.ops(top=1).data[0].x) == 362
    assert list(run.plot.ops(ranks=1, base_ranks=0).data[0].x) == [100, 20, 0]
    assert sum(run.plot.op_durations(group="Mul").data[0].y) == 4
    assert run.plot.op_spread().data[0].upperfence == (200, 22, 1)
