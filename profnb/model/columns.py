"""How a result's column is labelled, and what unit it has. Its name decides, in every view, command and frame."""

from __future__ import annotations

from typing import Literal

Unit = Literal["instant", "duration", "size", "share", "rate", "id", ""]
INSTANTS = {
    *("start_ns", "end_ns", "ts_ns", "launch_ns", "allocated_ns", "released_ns", "aligned_ns"),
    *("send_start_ns", "receive_start_ns"),
}
IDS = ("rank", "step", "stream", "pid", "tid", "device", "capture", "layer", "microbatch", "_id")
#: For these, more is better; for all other quantities, less.
HIGHER_IS_BETTER = ("gbps", "mhz", "tflops", "mfu", "per_s")
#: The labels that are not simply the column's name in words.
LABELS = {
    "op_type": "Type",
    "dur_ns": "Duration",
    "std_ns": "Std dev",
    "block_num": "Blocks",
    "step_ns": "Step time",
    "comm_ns": "Communication",
    "exposed_comm_ns": "Exposed comm",
    "wait_ns": "Waiting",
    "delay_ns": "Delay caused",
    "delay_share": "Of the run",
    "late_count": "Came last",
    "caused_wait_ns": "Others waited",
    "inherited_ns": "Passed on",
    "src_rank": "From",
    "dst_rank": "To",
    "bytes": "Size",
    "total_bytes": "Total size",
    "peer_ns": "On the peer",
    "bandwidth_gbps": "GB/s",
    "typical_gbps": "Typical GB/s",
    "best_gbps": "Best GB/s",
    "bus_gbps": "Bus GB/s",
    "step_share": "Of the step",
    "bubble_share": "Of the step",
    "is_small": "Small",
    "nominal_mhz": "Nominal MHz",
    "mean_mhz": "Mean MHz",
    "min_mhz": "Lowest MHz",
    "is_throttled": "Throttled",
    "send_wait_ns": "Sender waited",
    "receive_wait_ns": "Receiver waited",
    "p50_ns": "Median",
    "p99_ns": "99th percentile",
    "tokens_per_s": "Tokens/s",
    "tflops": "TFLOP/s",
    "flops": "FLOPs",
    "mfu": "MFU",
}


def stem(name: str) -> str:
    """The column that `X_base` or `X_diff` is about."""
    return name.removesuffix("_base").removesuffix("_diff")


def unit(name: str) -> Unit:
    own = stem(name)
    if own in INSTANTS and not name.endswith("_diff"):
        return "instant"
    if own.endswith("_ns"):
        return "duration"
    if own.endswith("bytes"):
        return "size"
    if own.endswith(("share", "mfu")):
        return "share"
    if own.endswith("gbps"):
        return "rate"
    return "id" if own.endswith(IDS) else ""


def label(name: str) -> str:
    own = stem(name)
    words = LABELS.get(own) or own.removesuffix("_ns").removesuffix("_bytes").replace("_", " ").capitalize()
    within = words if words[1:2].isupper() else words[:1].lower() + words[1:]
    if name.endswith("_diff"):
        return f"Δ {within}"
    return f"Base {within}" if name.endswith("_base") else words


def higher_is_better(name: str) -> bool:
    return stem(name).endswith(HIGHER_IS_BETTER)
