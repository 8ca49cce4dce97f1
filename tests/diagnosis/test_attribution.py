import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import profnb
from profnb.store import pieces
from profnb.synthetic import synthesize
from profnb.topics.host.tables import enclosing as scopes
from profnb.topics.host.tables.origins import at_times
from tests.support.hosted import HostDb
from tests.support.tiny import write_run

TORCH = "/env/lib/python3.10/site-packages/torch/nn/modules/linear.py(114): forward"


def cells(frame, *columns):
    return [[None if pd.isna(cell) else cell for cell in row] for row in frame[list(columns)].to_numpy().tolist()]


@pytest.mark.parametrize("level", ["level0", "level1"])
def test_every_real_kernel_and_collective_has_the_one_op_that_holds_its_launch(level, request):
    run = request.getfixturevalue(level)
    work = run.attribution()
    assert work.groupby(["rank", "kind"]).size().tolist() == [4, 187, 4, 187]
    assert not work.duplicated(["rank", "kind", "id"]).any()
    assert set(work.loc[work["kind"] == "comm_op", "op"]) == {"c10d::allreduce_"}
    ops = run.raw_sql("""SELECT startNs, endNs, globalTid, value, c.connectionId FROM PYTORCH_API p
        JOIN STRING_IDS s ON s.id = name LEFT JOIN CONNECTION_IDS c ON c.id = p.connectionId WHERE type = 50001""")
    links = run.sql("""SELECT rank, 'kernel' AS kind, task_id AS id, connection_id FROM kernel
        UNION ALL SELECT rank, 'comm_op', op_id, connection_id FROM comm_op""")
    for row in work.merge(links).itertuples():
        mine = ops[ops["rank"] == row.rank]
        (link,) = mine[mine["connectionId"] == row.connection_id].itertuples()
        around = mine[(mine.globalTid == link.globalTid) & (mine.startNs <= link.startNs) & (mine.endNs >= link.endNs)]
        named = [name for name in around.sort_values("startNs")["value"] if re.match("(aten|npu|c10d)::", name)]
        assert (row.op, row.inner_op) == (named[0], named[-1])


def test_real_backward_kernels_have_the_module_and_line_of_their_forward_op(level1):
    work = level1.attribution(ranks=0)
    convolutions = work[work["op_type"] == "Conv2D"]["module"].tolist()
    assert convolutions == [f"Conv2d_{i}" for i in range(5)]
    gradients = work[work["op_type"] == "Conv2DBackpropFilter"]
    assert gradients["module"].tolist() == convolutions[::-1]
    assert cells(gradients.drop_duplicates("source"), "source", "phase") == [
        ["torchvision/models/alexnet.py(48): forward", "backward"]
    ]
    assert set(work.loc[work["kind"] == "comm_op", "source"]) == {"main.py(365): train"}


@pytest.mark.parametrize("by", ["op", "call", "module", "source", "mstx", "phase"])
def test_trees_add_up_to_the_device_time(level1, by):
    tree = level1.device_tree(by)
    total = level1.sql("SELECT (SELECT sum(dur_ns) FROM kernel) + (SELECT sum(dur_ns) FROM comm_op)").iloc[0, 0]
    below = tree.groupby("parent")["total_ns"].sum()
    assert below.pop(-1) == total
    assert below.tolist() == tree.loc[tree["children"] > 0, "total_ns"].tolist()
    assert (tree["parent"] < tree["node"]).all()
    assert level1.plot.flame(by).data[0].values[0] == total


def test_origins_worked_out_on_paper(make_profile):
    db = HostDb().step(1, 100, 9000)
    forward, backward = db.kernel("MatMul", 5000, 10, launch=400), db.kernel("MatMul", 5100, 20, launch=2400)
    graph = db.kernel("Add", 6000, 1, launch=3100)
    db.add("TASK", **{**graph, "startNs": 7000, "endNs": 7002})
    db.op("ProfilerStep#1", 100, 9100).range("train", 150, 4000).range("backward", 2000, 2900)
    db.range("other thread", 100, 4000, tid=3).range('{"count": 1}', 300, 500)
    db.op("nn.Module: Net_0", 200, 900, kind="python").op("nn.Module: Linear_0", 210, 800, kind="python")
    stack = [TORCH, "/home/me/v2/net.py(7): forward", "/home/me/v2/train.py(3): main"]
    db.op("aten::linear", 300, 700, sequence=5, stack=stack).op("aten::addmm", 310, 600, stack=stack)
    db.op("aclnnAddmm", 320, 330, [forward])
    db.op("autograd::engine::evaluate_function: AddmmBackward0", 2100, 2800, tid=2)
    db.op("AddmmBackward0", 2110, 2700, tid=2, sequence=5, backward=True).op("aten::mm", 2200, 2600, tid=2)
    db.op("aclnnMm", 2300, 2310, [backward], tid=2).op("aten::add", 3000, 3200, [graph])
    run = make_profile(db)
    assert cells(run.attribution(), "op", "inner_op", "module", "source", "mstx", "phase", "launch_delay_ns") == [
        ["aten::linear", "aten::addmm", "Linear_0", "net.py(7): forward", "train", "forward", 4600],
        ["aten::mm", "aten::mm", "Linear_0", "net.py(7): forward", "backward", "backward", 2700],
        *[[None] * 7] * 2,
    ]
    assert cells(run.device_time("module_path"), "module_path", "count", "total_ns") == [
        ["Net_0 › Linear_0", 2, 30],
        ["(unattributed)", 2, 3],
    ]
    assert run.device_time("mstx_path")["mstx_path"].tolist() == ["train › backward", "train", "(unattributed)"]
    at = run._store.per_rank(at_times, [2250, 50, 305], ranks=0)[0].to_pandas()
    assert cells(at, "op", "source") == [["aten::mm", stack[1][12:]], [None, None], ["aten::linear", stack[1][12:]]]


def test_a_launch_with_several_links_counts_once_for_the_innermost_op(make_profile):
    db = HostDb()
    kernel = db.kernel("MatMul", 100, 5, launch=40)
    db.op("aten::linear", 10, 90, [kernel]).op("aten::mm", 30, 60, [kernel]).op("aten::matmul", 30, 80, [kernel])
    assert cells(make_profile(db).attribution(), "op", "inner_op") == [["aten::linear", "aten::mm"]]


def test_python_calls_give_the_line_without_stacks_and_ranges_the_module(make_profile):
    db = HostDb()
    db.op("net.py(5): forward", 10, 90, kind="python").op(TORCH.split("packages/")[1], 20, 80, kind="python")
    db.op("aten::relu", 30, 70, [db.kernel("Relu", 100, 5, launch=40)]).range("Block", 5, 95, domain="Module")
    assert cells(make_profile(db).attribution(), "source", "module", "mstx") == [["net.py(5): forward", "Block", None]]


def test_ranges_without_framework_ops_go_by_the_launch_or_the_device(make_profile):
    db = HostDb().range("prefill", 10, 50).range("decode", 60, 70, link=4_000_000_001)
    db.kernel("MatMul", 100, 5, launch=20)
    db.task(200, 50, "MsTx", connectionId=4_000_000_001)
    db.kernel("Add", 210, 7, connectionId=-1)
    db.kernel("Add", 300, 1, connectionId=-1)
    assert cells(make_profile(db).attribution(), "mstx", "op") == [["prefill", None], ["decode", None], [None, None]]


def test_small_windows_give_the_same_answers(tmp_path, monkeypatch):
    path = synthesize(tmp_path / "run", ranks=1, steps=3).path
    answers = []
    for rows in (scopes.WINDOW_ROWS, 64):
        monkeypatch.setenv("PROFNB_CACHE", str(tmp_path / f"cache{rows}"))
        monkeypatch.setattr(scopes, "WINDOW_ROWS", rows)
        monkeypatch.setattr(scopes, "TICK_NS", rows)
        monkeypatch.setattr(pieces, "PIECE_ROWS", rows)
        run = profnb.open(path)
        host = [run.sql("FROM attribution ORDER BY kind, id"), run.host_ops(), run.host_ops(steps=2)]
        answers.append([*host, run.launch_queue(bins=7), run.memory_curves(points=40), run.peak_tensors("tensor")])
        answers[-1].append(run.memory_growth())
    for whole, windowed in zip(*answers, strict=True):
        pd.testing.assert_frame_equal(whole, windowed)
    assert set(answers[0][0]["mstx"].dropna()) == {"forward", "backward", "optimizer"}


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 25)), min_size=1, max_size=9), st.sampled_from([2, 99]))
def test_the_innermost_range_is_the_latest_that_is_open_even_if_ranges_cross(tmp_path_factory, ranges, window_rows):
    ranges, db = sorted(ranges, key=lambda r: (r[0], -r[1])), HostDb().op("aten::add", 1, 70)
    for i, (start, length) in enumerate(ranges):
        db.range(str(i), start, start + length)
    run, times = profnb.open(write_run(tmp_path_factory.mktemp("run"), db)), range(1, 70)
    with mock.patch.object(scopes, "WINDOW_ROWS", window_rows):
        found = run._store.per_rank(at_times, times, ranks=0)[0]["mstx"].to_pylist()
    open_at = [[str(i) for i, (start, length) in enumerate(ranges) if 0 <= time - start <= length] for time in times]
    assert found == [names[-1] if names else None for names in open_at]


def test_host_ops_have_total_and_self_time(make_profile):
    db = HostDb().step(1, 10, 100).step(2, 200, 100)
    db.op("ProfilerStep#1", 10, 110).op("a", 20, 80).op("b", 30, 40).op("b", 50, 75).op("b", 25, 45, tid=2)
    db.op("ProfilerStep#2", 200, 300).op("f.py(1): f", 205, 290, kind="python").op("a", 210, 220)
    run = make_profile(db)
    assert cells(run.host_ops(), "name", "count", "total_ns", "self_ns") == [
        ["ProfilerStep", 2, 200, 130],
        ["b", 3, 55, 55],
        ["a", 2, 70, 35],
    ]
    assert cells(run.host_ops(steps=2, search="A"), "name", "self_ns") == [["a", 10]]
    assert cells(run.host_ops(kind="python"), "name", "self_ns") == [["f.py(1): f", 85]]


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 30)), min_size=1, max_size=12), st.integers(1, 9))
def test_queue_equals_counting_at_every_nanosecond(tmp_path_factory, launches, bins):
    db = HostDb()
    for launch, delay in launches:
        db.kernel("Add", launch + delay, 1, launch=launch)
    queue = profnb.open(write_run(tmp_path_factory.mktemp("run"), db)).launch_queue(bins=bins)
    assert len(queue) <= bins and queue["launches"].sum() == len(launches)
    for row in queue.itertuples():
        times = range(row.start_ns, row.start_ns + row.dur_ns)
        depths = [sum(at <= time < at + delay for at, delay in launches) for time in times]
        assert (row.max_depth, row.mean_depth) == (max(depths), pytest.approx(np.mean(depths)))
        if delays := [delay for at, delay in launches if at in times]:
            assert (row.max_delay_ns, row.mean_delay_ns) == (max(delays), pytest.approx(np.mean(delays)))


@pytest.mark.parametrize(
    "call", [lambda r: r.device_time("line"), lambda r: r.device_tree(["op"]), lambda r: r.host_ops(kind="aten")]
)
def test_unknown_choices_are_refused_with_the_known_ones(level1, call):
    with pytest.raises(profnb.ProfnbError, match="Use one of: op, "):
        call(level1)
