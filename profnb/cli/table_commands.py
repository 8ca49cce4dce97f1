"""The commands that print one analysis. A new one is an entry in `TABLE_COMMANDS`, and a row in docs/cli.md."""

from __future__ import annotations

import argparse
from dataclasses import dataclass, field
from typing import Any


def count(text: str) -> int:
    if not int(text):
        raise argparse.ArgumentTypeError("0 keeps nothing. Give 1 or more, or leave it out")
    return int(text)


@dataclass(frozen=True)
class TableCommand:
    """Calls the method `analysis` of the profile with `ranks`, `steps` and `options`."""

    summary: str
    analysis: str
    columns: tuple[str, ...] = ()  # those that people see, where the frame has them; by default all
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # for each argument, what argparse needs
    compared_columns: tuple[str, ...] = ()  # with these it also takes a baseline, and then shows them


OP_KEYS = ("rank", "op_type", "name", "input_shapes", "group_name", "core")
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
                "type": str.lower,
                "default": "type",
                "help": "type (default), name, shape, core, comm, comm_name or api",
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
}
