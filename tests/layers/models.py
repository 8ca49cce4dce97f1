"""Orders of kernels, written out with their right labels. The names are those that the real kernels have."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from profnb.formats.llm_names import kernel_role
from profnb.model.layers import BLOCKS, DIRECTIONS
from profnb.topics.layers.labels import label
from profnb.topics.layers.sequence import Sequence
from profnb.topics.layers.structure import Structure


class Kernel(NamedTuple):
    name: str
    block: str
    layer: int = -1
    direction: str | None = "forward"
    microbatch: int = 0


MM, NORM = "MatMulV2", "AddRmsNorm"
GEMM, CUDA_NORM = "nvjet_tst_64x8_64x16_4x1_v_bz_TNT", "flashinfer::norm::FusedAddRMSNormKernel<8u,half>"
ALL_REDUCE = "vllm::cross_device_reduce_1stage<half,8>"

GROUPED = f"{NORM} {MM} RmsNorm RmsNorm RotaryPositionEmbedding ScatterPaKvCache FusedInferAttentionScore {MM}"
DENSE = f"{NORM} {MM} SwiGlu {MM}"
EXPERTS = f"{NORM} {MM} MoeGatingTopK MoeDistributeDispatchV2 GroupedMatmul SwiGlu GroupedMatmul MoeDistributeCombineV2"
SHARED_LAST = f"{EXPERTS} {MM} SwiGlu {MM} {MM} Sigmoid Mul Add"
SPARSE_LATENT = (
    f"{NORM} {MM} KvRmsNormRopeCache {MM} RmsNorm {MM} InterleaveRope {MM} {MM} LayerNormV3 RotaryMul {MM} "
    f"LightningIndexer SparseFlashAttention TransposeBatchMatMul {MM}"
)
PROLOG = f"MlaPreprocess FusedInferAttentionScore TransposeBatchMatMul {MM}"
DELTA = f"{NORM} {MM} {MM} _causal_conv1d_update_kernel Swish RecurrentGatedDeltaRule layer_norm_fwd_kernel {MM}"
UNKNOWN_MIXER = f"{NORM} {MM} own_filter own_scan RmsNorm {MM}"
UNKNOWN_MLP = f"{NORM} {MM} own_gate {MM}"
SANDWICH = f"RmsNorm {MM} RotaryMul FlashAttentionScore {MM} RmsNorm Add", f"RmsNorm {MM} GeGluV2 {MM} RmsNorm Add"
CUDA_LATENT = (
    f"{CUDA_NORM} {GEMM} RMSNormKernel RMSNormKernel {GEMM} {GEMM} BatchQKApplyRotaryPosIdsCosSinCacheKernel "
    f"set_mla_kv_buffer_kernel flash_fwd_splitkv_mla_kernel flash_fwd_mla_combine_kernel {GEMM} {GEMM} {ALL_REDUCE}"
)
CUDA_EXPERTS = (
    f"{CUDA_NORM} {GEMM} moe_fused_gate_kernel moe_align_block_size_kernel fused_moe_kernel act_and_mul_kernel "
    f"fused_moe_kernel moe_sum_reduce_kernel {ALL_REDUCE}"
)
CUDA_DENSE = f"{CUDA_NORM} {GEMM} act_and_mul_kernel {GEMM} {ALL_REDUCE}"
COMPILED = (
    f"triton_red_fused_2 {GEMM} triton_poi_fused_3 reshape_and_cache_flash_kernel flash::FlashAttnFwdSm90 {GEMM}",
    f"triton_red_fused_0 {GEMM} triton_poi_fused_1 {GEMM}",
)
UNFUSED = (
    f"layer_norm_kernel {GEMM} {GEMM} {GEMM} copy {GEMM} softmax_warp_forward {GEMM} copy {GEMM} CUDAFunctor_add",
    f"layer_norm_kernel {GEMM} sigmoid mul {GEMM} CUDAFunctor_add",
)
PREPARATION, HEAD = "Fill Index Cast GatherV3 Sub", f"{NORM} Index {MM} Cast ArgMaxV2"

BACKWARD_ATTENTION = f"{MM} {MM} FlashAttentionScoreGrad RotaryMul {MM} {MM} RmsNormGrad"
BACKWARD_DENSE = f"{MM} {MM} SwiGluGrad {MM} {MM} RmsNormGrad"
BACKWARD_EXPERTS = (
    "MoeTokenUnpermuteGrad hcom_alltoall_ GroupedMatmul GroupedMatmul SwiGluGrad GroupedMatmul GroupedMatmul "
    f"hcom_alltoall_ MoeTokenPermuteGrad {MM} {MM} RmsNormGrad"
)
TRAINED_ATTENTION = f"RmsNorm {MM} RotaryMul FlashAttentionScore {MM} Add"
TRAINED_DENSE = f"RmsNorm {MM} SwiGlu {MM} Add"
TRAINED_EXPERTS = (
    f"RmsNorm {MM} SoftmaxV2 TopKV2 MoeTokenPermute hcom_alltoall_ GroupedMatmul SwiGlu GroupedMatmul hcom_alltoall_ "
    "MoeTokenUnpermute Add"
)


def kernels(names, block, layer=-1, direction="forward", microbatch=0):
    return [Kernel(name, block, layer, direction, microbatch) for name in names.split()]


def outside(names, block="other"):
    return kernels(names, block, -1, None, -1)


def layer_of(mixer, feed_forward, layer, direction="forward", microbatch=0):
    has_experts = "moe" in feed_forward.lower()
    blocks = [(mixer, "attention"), (feed_forward, "moe" if has_experts else "mlp")]
    ordered = blocks[::-1] if direction == "backward" else blocks
    return [kernel for names, block in ordered for kernel in kernels(names, block, layer, direction, microbatch)]


def serving_step(layers, drafts=0, head=HEAD):
    step = outside(PREPARATION) + kernels("GatherV2", "embedding")
    step += [kernel for number, layer in enumerate(layers) for kernel in layer_of(*layer, number)]
    step += kernels(head, "head")
    for _ in range(drafts):
        step += kernels("GatherV2", "embedding") + layer_of(*layers[-1], -1) + kernels(head, "head")
    return step


def training_step(schedule, layers=4, stage="first", experts=False, recomputed=0):
    """`schedule` is such as "FFBFBB". `recomputed` layers at a time run again before their backward kernels."""
    forward = TRAINED_ATTENTION, TRAINED_EXPERTS if experts else TRAINED_DENSE
    backward = BACKWARD_ATTENTION, BACKWARD_EXPERTS if experts else BACKWARD_DENSE
    is_first, is_last = stage in ("first", "only"), stage in ("last", "only")
    step = outside("ZerosLike")
    for place, letter in enumerate(schedule):
        microbatch = schedule[:place].count(letter)
        if letter == "F":
            step += (
                kernels("GatherV2", "embedding", -1, "forward", microbatch) if is_first else outside("hcom_receive_")
            )
            for layer in range(layers):
                step += layer_of(*forward, layer, "forward", microbatch)
            head = kernels(f"RmsNorm {MM} Cast Exp ReduceSum", "head", -1, "forward", microbatch)
            step += head if is_last else outside("hcom_send_")
            continue
        head = kernels(f"Fill Mul {MM} {MM} RmsNormGrad", "head", -1, "backward", microbatch)
        step += head if is_last else outside("hcom_receive_")
        for layer in reversed(range(layers)):
            if recomputed and (layer + 1) % recomputed == 0:
                for again in range(layer + 1 - recomputed, layer + 1):
                    step += layer_of(*forward, again, "recompute", microbatch)
            step += layer_of(*backward, layer, "backward", microbatch)
        embedding = kernels("EmbeddingDenseGrad", "embedding", -1, "backward", microbatch)
        step += embedding if is_first else outside("hcom_send_")
    return step + outside("LpNormV2 Mul LpNormV2 Mul ApplyAdamW ApplyAdamW ApplyAdamW", "optimizer")


def sequence_of(order):
    """The host pauses before each step's first kernel."""
    token, names = pd.factorize(np.array([kernel.name for kernel in order], object))
    role = np.array([kernel_role(name) for name in names], np.int32)[token]
    opens_step = [kernel.name in ("Fill", "ZerosLike") and kernel.block == "other" for kernel in order]
    return Sequence(token, role, np.where(opens_step, 1000, 1))


def labelled(order, steps=None):
    """The same kernels, with the labels that are found for them."""
    labels = label(Structure(sequence_of(order), np.zeros(len(order), int) if steps is None else np.array(steps)))
    blocks, directions = (*BLOCKS, None), (*DIRECTIONS, None)
    found = zip(order, labels.block, labels.layer.tolist(), labels.direction, labels.microbatch.tolist(), strict=True)
    return [Kernel(kernel.name, blocks[b], layer, directions[d], batch) for kernel, b, layer, d, batch in found]
