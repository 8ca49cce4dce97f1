"""What each cause of idle time is called, and what to do about it on each kind of device."""

from __future__ import annotations

from typing import NamedTuple


class Stall(NamedTuple):
    """`advice` holds anywhere; the text for the capture's kind of device follows it."""

    title: str
    advice: str
    ascend: str = ""
    gpu: str = ""


STALLS = {
    "data loader": Stall(
        "The device waits for the data loader",
        "Raise num_workers and prefetch_factor, set pin_memory=True and persistent_workers=True, and keep the data"
        " on a local disk, decoded ahead of time.",
    ),
    "garbage collection": Stall(
        "Python's garbage collector stops the host",
        "Call gc.freeze() after setup, or gc.disable() and then gc.collect() at the same step on every rank.",
    ),
    "compilation": Stall(
        "Operators are compiled or looked up while the job runs",
        "Keep shapes fixed, and profile after warm-up.",
        ascend="Use precompiled operators: torch_npu.npu.set_compile_mode(jit_compile=False) and"
        " torch_npu.npu.config.allow_internal_format = False.",
        gpu="TORCH_LOGS=recompiles shows why torch.compile compiles again.",
    ),
    "synchronisation": Stall(
        "Synchronisation empties the device's queue",
        "Remove .item(), .cpu(), printing of tensors and synchronize() from the step, or read values once every"
        " few steps.",
        ascend="Check that ASCEND_LAUNCH_BLOCKING is unset.",
        gpu='torch.cuda.set_sync_debug_mode("warn") names the calls.',
    ),
    "allocation": Stall(
        "The allocator asks the driver for memory",
        "Profile after warm-up, do not call empty_cache() in the step, and lower the peak if memory is nearly full.",
        ascend="Set PYTORCH_NPU_ALLOC_CONF=expandable_segments:True.",
        gpu="Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    ),
    "copy": Stall(
        "The device waits for copies",
        "Copy from pinned memory with non_blocking=True, fetch the next batch on a second stream, and keep"
        " results on the device.",
    ),
    "launch-bound host": Stall(
        "The host launches work slower than the device runs it",
        "Give each kernel more work (larger batches, fused operators), and profile without with_stack=True, which"
        " slows the host.",
        # torch_npu refuses to capture a graph under TASK_QUEUE_ENABLE=2, so the advice names only one of them.
        ascend="Bind CPU cores with CPU_AFFINITY_CONF=1. With fixed shapes, capture the step with torch.npu.graph.",
        gpu="With fixed shapes, capture the step with torch.cuda.graph.",
    ),
    "host pause": Stall(
        "Long pauses in which no work reaches the device",
        "See in the timeline what the host does there: checkpoints, logging and evaluation can run in the background.",
        ascend="If it shows nothing, profile with gc_detect_threshold=1 and with_stack=True.",
        gpu="If it shows nothing, profile with with_stack=True.",
    ),
    "unexplained idle": Stall(
        "The device is idle for no recorded reason",
        "Look in the timeline for waits between streams. Fewer, larger kernels leave fewer gaps.",
    ),
}
#: For a launch-bound host whose kernels already run from a graph.
AROUND_THE_GRAPH = (
    "The kernels already run from a graph, so the time goes into the host's work around it. Prepare the next step's"
    " inputs while the device runs (in vLLM, --async-scheduling), and profile without with_stack=True."
)
