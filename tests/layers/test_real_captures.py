"""Layers of real captures. The figures for qwen3 were added up by hand from its kernel lists."""

import pytest

from profnb import ProfnbError
from tests.support.views import click, text

MS = 1e6


@pytest.fixture(scope="module")
def qwen3(real):
    return real("qwen3")


def test_each_stage_has_its_layers_and_microbatches(qwen3):
    rows = qwen3.layers().dropna(subset="layer")
    passes = rows.groupby(["rank", "microbatch", "direction"])["layer"].agg(lambda layers: list(layers.unique()))
    assert passes.to_dict() == {
        (rank, microbatch, direction): list(range(14))[::order]
        for rank in (0, 2)
        for microbatch in (0, 1)
        for direction, order in (("forward", 1), ("backward", -1))
    }
    assert qwen3.steps.query("rank == 0")[["kind", "tokens"]].values.tolist() == [["train", 2 * 4096]]


def test_block_times(qwen3):
    middle = qwen3.layers(ranks=0).query("layer == 7").groupby(["direction", "block"])
    right = {("forward", "attention"): 1.59, ("forward", "mlp"): 0.5, ("backward", "attention"): 3.55}
    right["backward", "mlp"] = 1.35
    assert (middle["kernel_ns"].mean() / MS).to_dict() == pytest.approx(right, rel=0.05)
    assert qwen3.layer_times(ranks=0)["wall_ns"].median() == pytest.approx(5 * MS, rel=0.05)


def test_the_head_is_on_the_last_stage(qwen3):
    by_block = qwen3.op_stats(by="block", per_rank=True).set_index(["block", "rank"])["total_ns"]
    assert (by_block["head"] / MS).to_dict() == pytest.approx({2: 178}, rel=0.02)
    assert list(by_block["embedding"].index) == [0]


@pytest.mark.parametrize("name, layers, feed_forward", [("sglang_decode", 36, "mlp"), ("vllm_decode", 24, "moe")])
def test_a_decode_step_under_graph_replay(real, name, layers, feed_forward):
    run = real(f"gpu/tracelens/{name}")
    rows = run.layers()
    assert run.steps[["kind", "batch", "tokens"]].values.tolist() == [["decode", 32, 32]]
    in_order = [[layer, block] for layer in range(layers) for block in ("attention", feed_forward)]
    assert rows.dropna(subset="layer")[["layer", "block"]].values.tolist() == in_order
    total_ns = run.sql("SELECT sum(dur_ns)::BIGINT FROM kernel").iloc[0, 0]
    assert rows["kernel_ns"].sum() == total_ns
    assert rows.query("block != 'other'")["kernel_ns"].sum() >= 0.95 * total_ns
    by_block = run.device_time(by="block").set_index("block")["kernel_ns"]
    assert by_block.to_dict() == rows.groupby("block")["kernel_ns"].sum().to_dict()


@pytest.mark.parametrize(
    "name, activation", [("odd/2023", "FastGelu"), ("gpu/nsight/two_gpus.sqlite", "GeluCUDAKernelImpl")]
)
def test_unfused_attention_and_cross_attention(real, name, activation):
    """Each layer of these runs its activation once. The first has two layers; the second is a diffusion model."""
    query = "SELECT layer, block FROM kernel WHERE rank = (SELECT min(rank) FROM kernel) AND contains(name, $name)"
    found = real(name).sql(f"{query} ORDER BY start_ns", name=activation).values.tolist()
    assert len(found) >= 2 and found == [[layer, "mlp"] for layer in range(len(found))]


@pytest.mark.parametrize("name", ["db/level1", "gpu/hta/five_steps", "gpu/tracelens/resnet_checkpoint", "five_steps"])
def test_other_models_have_no_layers(real, name):
    run = real(name)
    assert run.layers().empty and "No transformer layers" in run.layers().attrs["notes"][0]
    assert run.sql("SELECT count(layer) + count(block) FROM kernel").iloc[0, 0] == 0
    assert "No transformer layers" in text(run.view.layers())


@pytest.mark.parametrize("by", ["direction", "phase"])
def test_recomputation_is_not_backward_time(real, by):
    times = real("faults/recompute").device_time(by=by).set_index(by)["total_ns"]
    assert (times["backward"], times["recompute"]) == (2 * MS, 1 * MS)


def test_a_typical_layer(qwen3):
    kernels = qwen3.typical_layer(direction="backward", layer=3)
    assert kernels["op_type"].value_counts()[["FlashAttentionScoreGrad", "SwiGluGrad"]].tolist() == [1, 1]
    ends = kernels["start_ns"] + kernels["dur_ns"]
    assert kernels["gap_ns"][1:].tolist() == (kernels["start_ns"].values[1:] - ends.values[:-1]).clip(0).tolist()
    with pytest.raises(ProfnbError, match="no forward pass through layer 14"):
        qwen3.typical_layer(layer=14)


def test_the_view_opens_a_layer(qwen3):
    view = qwen3.view.layers()
    assert "Layers on a rank 14" in text(view) and len(view.frame) == 8
    click(view, "layers.row", 5)
    assert (view.rank, view.layer) == (0, 5)
    view.direction = "backward"
    assert view.layer is None and "A backward layer" in text(view)
