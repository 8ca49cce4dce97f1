"""The commands that print one analysis. A new one is an entry in `TABLE_COMMANDS`, and a row in docs/cli.md."""

from __future__ import annotations

import argparse
from dataclasses import dataclass, field
from typing import Any


def count(text: str) -> int:
    if not int(text):
        raise argparse.ArgumentTypeError("0 keeps nothing. Give 1 or more, or leave it out")
    return int(text)


def factors(text: str) -> float | dict[str, float]:
    """`0.5` for all, or `MatMulV3=0.5,head=0.4` by name."""
    try:
        if "=" not in text:
            return float(text)
        pairs = (item.rpartition("=") for item in text.split(","))
        return {name.strip(): float(factor) for name, _, factor in pairs}
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not understood. Write 0.5, or NAME=0.5,OTHER=0") from None


def grouping(text: str) -> str | list[str]:
    names = [name.strip() for name in text.lower().split(",")]
    return names if len(names) > 1 else names[0]


@dataclass(frozen=True)
class TableCommand:
    """Calls the method `analysis` of the profile with `ranks`, `steps` and `options`."""

    summary: str
    analysis: str
    columns: tuple[str, ...] = ()  # those that people see, where the frame has them; by default all
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # for each argument, what argparse needs
    compared_columns: tuple[str, ...] = ()  # with these it also takes a baseline, and then shows them
    takes_ranks: bool = True  # False where the answer is about all ranks together


BY_MODEL, BY_LAYOUT = ("microbatch", "direction", "layer", "block"), ("tp", "pp", "dp", "ep", "cp")
OP_KEYS = ("rank", "op_type", "name", "input_shapes", "group_name", "core", *BY_MODEL, *BY_LAYOUT)
STEP_PARTS = ("step_ns", "compute_ns", "comm_ns", "overlap_ns", "exposed_comm_ns", "free_ns", "preparing_ns")
OP_CHANGES = ("status", "count_base", "count", "total_ns_base", "total_ns", "total_ns_diff", "mean_ns_diff")

TABLE_COMMANDS = {
    "ops": TableCommand(
        "Operator statistics",
        "op_stats",
        columns=(*OP_KEYS, "count", "total_ns", "share", "mean_ns", "min_ns", "median_ns", "max_ns"),
        compared_columns=(*OP_KEYS, *OP_CHANGES),
        options={
            "by": {
                "type": grouping,
                "default": "type",
                "help": "type (default), name, shape, comm, comm_name, api, or columns such as block or pp,layer",
            },
            "per_rank": {"action": "store_true", "help": "a row for each rank"},
            "per_step": {"action": "store_true", "help": "divide counts and totals by the number of steps"},
            "search": {"default": "", "metavar": "TEXT", "help": "keep groups whose name contains it"},
            "sort": {"default": "total_ns", "metavar": "COLUMN", "help": "default: total_ns"},
            "ascending": {"action": "store_true", "help": "smallest first"},
            "top": {"type": count, "metavar": "K", "help": "keep K groups (default: all)"},
        },
    ),
    "steps": TableCommand(
        "Compute, communication and free time of each step",
        "step_breakdown",
        columns=("rank", "step", *STEP_PARTS, "remainder_ns"),
    ),
    "stragglers": TableCommand(
        "Which rank keeps the others waiting",
        "stragglers",
        columns=("rank", "delay_ns", "delay_share", "is_straggler", "cause", "wait_ns", "transfer_ns", "ops"),
    ),
    "serving": TableCommand("Latency and tokens per second, by kind of step and batch size", "serving"),
    "layers": TableCommand("Time by block of the model, in a mean step", "block_times"),
    "layout": TableCommand(
        "Each rank's place in the parallel layout, with a measure of its mean step",
        "layout",
        options={
            "measure": {"default": "compute_ns", "metavar": "COLUMN", "help": "of a step (default: compute_ns)"},
            "by": {"type": grouping, "help": "pool the ranks by tp, pp, dp, ep, cp or host"},
        },
    ),
    "mfu": TableCommand(
        "Model FLOPs utilisation of each rank and step",
        "mfu",
        options={
            "peak_tflops": {"type": float, "metavar": "TFLOPS", "help": "the chip's peak (default: from the capture)"},
            "peak_gbps": {"type": float, "metavar": "GBPS", "help": "its memory bandwidth"},
        },
    ),
    "critical-path": TableCommand(
        "What the step's length depends on",
        "critical_time",
        options={"by": {"type": str.lower, "default": "operator", "help": "operator (default), kind, block or rank"}},
        takes_ranks=False,
    ),
    "what-if": TableCommand(
        "The step that a change would give",
        "what_if",
        options={
            "ops": {"type": factors, "metavar": "FACTORS", "help": "on kernel time, as in MatMulV3=0.5,head=0.4"},
            "comm": {"type": factors, "metavar": "FACTORS", "help": "on transfer time, as in 0.5 or dp=0.5"},
            "idle": {"type": factors, "metavar": "FACTORS", "help": "on idle time, as in 0 or 'data loader=0'"},
            "even": {"nargs": "?", "const": True, "default": False, "metavar": "DIMENSION", "help": "balance the work"},
            "only": {"metavar": "RANKS", "help": "the ranks that change, as in 3 or pp=1"},
        },
        takes_ranks=False,
    ),
}
