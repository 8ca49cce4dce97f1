"""The lanes of real captures: layers, other platforms, kernels that communicate, and a list beside a large trace."""

import json
import shutil

import pytest

import profnb
from profnb.formats.ascend_text import trace_contents
from profnb.formats.ascend_text.export import Export
from profnb.query.place import Place
from tests.timeline.driving import ask, drag_range, settled, texts, words


def lane(run, name, rank=0):
    return run.slices(run.tracks(rank).query("name == @name and derived"))


def test_passes_layers_and_blocks_have_a_lane_each(data):
    run = profnb.open(data / "qwen3")
    passes, layers, blocks = (lane(run, name) for name in ("Passes", "Layers", "Blocks"))
    assert passes["name"].tolist() == ["Forward 0", "Forward 1", "Backward 0", "Backward 1"]
    forward = [f"Layer {number}" for number in range(14)]
    assert layers["name"].tolist() == forward * 2 + forward[::-1] * 2
    assert (blocks["name"] == "attention").sum() >= 56 and not blocks["depth"].any()
    assert run.slice_detail(layers["slice_id"][17]).items() >= {"layer": 3, "microbatch": 1}.items()
    assert {"Passes", "Backward 1"} <= set(texts(settled(run.view.timeline())))


def test_a_model_without_layers_has_no_such_lane(level1):
    assert level1.tracks(kinds="layer").empty


def test_a_gpu_trace_has_its_own_words_and_arrows_from_ops(data):
    run = profnb.open(data / "gpu/hta/alexnet")
    kernel = run.sql("SELECT * FROM kernel WHERE name LIKE '%cudnn%' ORDER BY start_ns").iloc[0]
    view = run.view.timeline()
    view.reveal([Place.of(kernel)])
    assert view.frame["lane"].tolist() == ["PyTorch", "CUDA runtime", f"Stream {kernel['stream']}"]
    assert view.frame["name"][0] == "aten::cudnn_convolution"
    drag_range(view, ["0"])
    view.settle()
    labels = []
    json.loads(json.dumps(ask(view, "tree", version=[0, 0]).data), object_hook=labels.append)
    shown = " ".join([words(view), *(f"{node['label']} {node.get('note')}" for node in labels if "label" in node)])
    shown += run.tracks().to_csv()
    assert "CUDA" in shown and not [word for word in ("Ascend", "NPU", "CANN", "MSTX") if word in shown]


@pytest.mark.parametrize("capture", ["aiv_kernel", "moe_comm_as_compute/npu", "moe_comm_as_compute/gpu"])
def test_kernels_that_communicate_are_communication_once(data, capture):
    run = profnb.open(data / "faults" / capture)
    steps = run.step_breakdown(ranks=0)
    assert lane(run, "Communication")["dur_ns"].sum() == steps["comm_ns"].sum() > 0
    assert lane(run, "Computing")["dur_ns"].sum() == steps["compute_ns"].sum()
    assert len(run.slices(ranks=0, kinds="comm")) == len(run.sql("FROM comm_op WHERE rank = 0"))


def test_beside_a_large_trace_the_picture_needs_only_the_list(data, tmp_path, monkeypatch):
    whole = profnb.open(data / "five_steps")
    expected = sorted(whole.slices(kinds="stream")[["name", "start_ns"]].to_numpy().tolist())
    monkeypatch.setattr(trace_contents, "LARGE_BYTES", 1000)
    run = profnb.open(shutil.copytree(data / "five_steps", tmp_path / "large"))
    with monkeypatch.context() as patch:
        patch.setattr(Export, "trace", property(lambda _: pytest.fail("the trace was parsed")))
        view = run.view.timeline(search="aclnn")
        view.settle()
        view.next_hit()
        assert settled(view).detail["input_shapes"] and not view.scene.errors
        assert "Host and tasks" in texts(view) and "Host lanes are not searched" in words(view)

    view.expanded = {"0/Trace": True}
    assert "PyTorch" in texts(settled(view)) and "Host and tasks" not in texts(view)
    both = run.slices(kinds=["stream", "task"])
    assert sorted(both[["name", "start_ns"]].to_numpy().tolist()) == expected
    assert set(run.flows()["to_slice_id"]) <= set(run.slices()["slice_id"])
