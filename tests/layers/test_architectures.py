"""Layers and steps in the order of kernels, for kinds of model of which there is no real capture here."""

import random

import numpy as np
import pytest

from profnb.formats.llm_names import Role, kernel_role
from profnb.topics.layers.structure import Structure
from profnb.topics.steps.finding.numbering import first_number
from profnb.topics.steps.finding.repeats import model_steps, repeating_steps
from tests.layers import models as m

MODELS = {
    "dense": [(m.GROUPED, m.DENSE)] * 9,
    "two layers": [(m.GROUPED, m.DENSE)] * 2,
    "dense prefix": [(m.GROUPED, m.DENSE)] * 3 + [(m.GROUPED, m.EXPERTS)] * 8,
    "sparse latent attention, shared experts": [(m.SPARSE_LATENT, m.DENSE)] + [(m.SPARSE_LATENT, m.SHARED_LAST)] * 7,
    "fused prolog": [(m.PROLOG, m.DENSE)] + [(m.PROLOG, m.EXPERTS)] * 6,
    "delta rule hybrid": ([(m.DELTA, m.SHARED_LAST)] * 3 + [(m.GROUPED, m.SHARED_LAST)]) * 3,
    "unknown linear attention": ([(m.UNKNOWN_MIXER, m.EXPERTS)] * 3 + [(m.GROUPED, m.EXPERTS)]) * 3,
    "no named attention": [(m.UNKNOWN_MIXER, m.DENSE)] * 7,
    "no named activation": [(m.GROUPED, m.UNKNOWN_MLP)] * 7,
    "unnamed dense prefix": [(m.GROUPED, m.UNKNOWN_MLP)] * 3 + [(m.GROUPED, m.EXPERTS)] * 5,
    "norms on both sides": [m.SANDWICH] * 6,
    "latent attention on a GPU": [(m.CUDA_LATENT, m.CUDA_DENSE)] * 3 + [(m.CUDA_LATENT, m.CUDA_EXPERTS)] * 9,
    "quantised by maximum": [tuple(b.replace(m.MM, f"ArgMaxWithValue {m.MM}") for b in (m.GROUPED, m.DENSE))] * 5,
    "compiled": [m.COMPILED] * 8,
    "unfused": [m.UNFUSED] * 8,
}


def heavy(order):
    """A norm or an addition at the edge of a block may go either way."""
    return [k for k in order if kernel_role(k.name) & (Role.MATMUL | Role.MIXER | Role.FEED_FORWARD | Role.OPTIMIZER)]


def head_of(model):
    return f"triton_red_fused_4 {m.GEMM} ArgMaxOps" if model == "compiled" else m.HEAD


def steps_in(order):
    return model_steps(Structure(m.sequence_of(order), np.zeros(len(order), int))).tolist()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("drafts", [0, 1, 3])
def test_serving(model, drafts):
    step = m.serving_step(MODELS[model], drafts, head_of(model))
    assert heavy(m.labelled(step)) == heavy(step)
    assert steps_in(step * 4) == [len(step) * number for number in range(5)]
    assert heavy(m.labelled(step * 4, np.repeat(range(4), len(step)))) == heavy(step * 4)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("drafts", [0, 2])
def test_steps_that_the_capture_cuts_off_are_no_steps(model, drafts):
    step = m.serving_step(MODELS[model], drafts, head_of(model))
    layer_starts = [at for at, kernel in enumerate(step) if kernel.layer > step[at - 1].layer >= 0]
    for begin in range(layer_starts[0], len(step), 3):
        bounds = [len(step) * number - begin for number in range(1, 5)]
        assert steps_in((step * 4)[begin:]) == bounds, begin
    for end in range(len(m.PREPARATION.split()) + 12, layer_starts[-1], 3):
        assert steps_in(step * 3 + step[:end]) == [len(step) * number for number in range(4)], end


def test_a_pass_that_the_capture_begins_in_is_numbered_from_its_end():
    step = m.serving_step(MODELS["dense"])
    begin = next(at for at, kernel in enumerate(step) if kernel.layer == 6)
    order = step[begin:] + step
    assert [kernel.layer for kernel in heavy(m.labelled(order))] == [kernel.layer for kernel in heavy(order)]


@pytest.mark.parametrize("model", MODELS)
def test_kernels_of_another_stream_change_nothing(model):
    order = m.serving_step(MODELS[model], 0, head_of(model)) * 3
    rng = random.Random(1)
    for _ in range(len(order) // 25):
        order.insert(rng.randrange(len(order)), m.outside(rng.choice(["Neg", "copy", "hcom_allGather_"]))[0])
    found, right = heavy(m.labelled(order)), heavy(order)
    assert [kernel[:3] for kernel in found] == [kernel[:3] for kernel in right]


def test_passes_are_parted_by_what_does_not_repeat_even_without_a_telling_name():
    step = m.serving_step(MODELS["compiled"] * 2, head=f"n {m.GEMM} p q r s")
    step = [kernel._replace(name="lookup") if "Gather" in kernel.name else kernel for kernel in step]
    assert [kernel[:3] for kernel in heavy(m.labelled(step * 3))] == [kernel[:3] for kernel in heavy(step * 3)]


@pytest.mark.parametrize(
    "stage, schedule", [("only", "FBFB"), ("first", "FFFBFBBB"), ("middle", "FFBFBB"), ("last", "FBFB")]
)
@pytest.mark.parametrize("experts", [False, True])
@pytest.mark.parametrize("recomputed", [0, 1, 2, 4])
def test_training(stage, schedule, experts, recomputed):
    step = m.training_step(schedule, 4, stage, experts, recomputed)
    assert heavy(m.labelled(step)) == heavy(step)
    assert heavy(m.labelled(step * 3, np.repeat(range(3), len(step)))) == heavy(step * 3)
    assert steps_in(step * 3) == [len(step) * number for number in range(4)]
    begin = len(step) // 2
    assert steps_in((step * 4)[begin:-20]) == [len(step) * number - begin for number in (1, 2, 3)]


def test_a_recomputation_that_stops_before_its_last_projection():
    step = m.training_step("FB", stage="only", recomputed=1)
    ends = [at for at, kernel in enumerate(step) if (kernel.name, kernel.direction) == ("SwiGlu", "recompute")]
    step = [kernel for at, kernel in enumerate(step) if at - 1 not in ends and at - 2 not in ends]
    assert heavy(m.labelled(step)) == heavy(step)


@pytest.mark.parametrize(
    "name, role",
    [
        ("aclnnMatmul_TransData_TransData", 0),
        ("aclnnMatmul_MatMulCommon_MatMulV2", Role.MATMUL),
        ("triton_poi_fused_addmm_gelu_view_3", Role.ACTIVATION),
        ("void cutlass::device_kernel<flash::enable_sm90<flash::FlashAttnFwdSm90<Gemm>>>(Params)", Role.ATTENTION),
        ("void paged_attention_v1_kernel<half, (vllm::Fp8KVCacheDataType)0>(half*)", Role.ATTENTION | Role.DECODE),
        ("void at::native::upsample_nearest2d_out_frame<float>(float*)", 0),
        ("LpNormV2", 0),
    ],
)
def test_a_name_that_mentions_other_things(name, role):
    assert kernel_role(name) == role


def test_selective_recomputation():
    step = []
    for kernel in m.training_step("FBFB", stage="only"):
        if kernel.name == "FlashAttentionScoreGrad":
            step.append(kernel._replace(name="FlashAttentionScore", direction="recompute"))
        step.append(kernel)
    assert heavy(m.labelled(step)) == heavy(step)


@pytest.mark.parametrize(
    "names",
    [
        f"{m.MM} Gelu " * 20,
        f"LayerNormV3 {m.MM} Gelu {m.MM} Add " * 12,
        "FlashAttentionScore " * 30,
        "Conv2D BatchNorm Relu Conv2D BatchNorm Add Relu " * 16 + f"{m.MM} SoftmaxV2",
    ],
)
def test_no_layers_are_invented(names):
    assert {kernel.block for kernel in m.labelled(m.outside(names))} == {None}


@pytest.mark.parametrize(
    "names, bounds",
    [
        ("a b c b d " * 4, [0, 5, 10, 15, 20]),
        ("a b a b a b a " * 3, [0, 7, 14, 21]),
        ("b d " + "Fill b c b d " * 4 + "Fill", [2, 7, 12, 17, 22]),
        (("a b c d " * 3 + "ApplyAdamW ") * 3, [0, 13, 26, 39]),
        ("a " * 40, None),
        ("a b " * 40, None),
        ("in " + "a b c d " * 12 + "out", None),
        ("a b c d " * 8 + "ApplyAdamW", None),
    ],
    ids=["plain", "no single kernel", "cut off", "microbatches", "one kernel", "two kernels", "layers", "one update"],
)
def test_steps_of_other_models(names, bounds):
    found = repeating_steps(m.sequence_of(m.outside(names)))
    assert (found if found is None else found.tolist()) == bounds


@pytest.mark.parametrize("skew_ns", [0, 3_000, 83 * 10**9])
@pytest.mark.parametrize("first", [-2, 0, 3])
def test_steps_are_numbered_as_on_the_reference_rank(skew_ns, first):
    rng = np.random.default_rng(0)
    ends = np.cumsum(rng.integers(900, 1100, 40))
    own = ends[5 + first : 30] + skew_ns + rng.integers(0, 5, 25 - first)
    assert first_number(own, ends[5:32]) == first
