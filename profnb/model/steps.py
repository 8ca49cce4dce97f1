"""Steps, and the time in them of which the records are lost."""

from profnb.model.host import MEMORY_SAMPLE
from profnb.model.schema import BOOL, DURATION, INT, START, TEXT, Column, Table

#: The `found_by` of a rank's only step where nothing marks or repeats.
WHOLE_CAPTURE = "whole capture"
PROFILER, GRAPH_LAUNCHES = "profiler", "graph launches"
MODEL_PASSES, REPEATING_KERNELS, CHOSEN_KERNEL = "passes of the model", "repeating kernels", "chosen kernel"
#: Steps that are found in these ways are stretches of the device's time, not of the host's.
ON_DEVICE = (MODEL_PASSES, REPEATING_KERNELS, CHOSEN_KERNEL)

STEP_COLUMNS = [
    Column("step", INT, "Step number"),
    START,
    DURATION,
    Column("found_by", TEXT, f"What marks it, such as `{PROFILER}`, or `{WHOLE_CAPTURE}` if nothing does"),
]

TABLES = [
    Table(
        "step",
        "a step, as the host saw it or as the kernels show it; every rank has at least one",
        STEP_COLUMNS,
        parts={
            "load": [
                Column("kind", TEXT, "`train`, `prefill`, `decode` or `mixed`, where known"),
                Column("batch", INT, "Requests, where known"),
                Column("tokens", INT, "Tokens, where known"),
            ]
        },
        recorded_by="schedule=... and a call of prof.step() in each step",
    ),
    Table(
        "found_step",
        "a step that the profiler did not mark, before it is numbered like those of the other ranks",
        [*STEP_COLUMNS, Column("is_numbered", BOOL, "The capture gives its number")],
    ),
    Table(
        "lost_work",
        "a gap between recorded device work in which other work ran, whose times or records are lost",
        [
            Column("kind", TEXT, "`kernel` or `comm_op` without usable times, or a `step` without device records"),
            Column("step", INT, "The step that it lies in"),
            START,
            DURATION,
        ],
    ),
    Table(
        "step_memory",
        "a row of `memory` with its step",
        [*MEMORY_SAMPLE, Column("step", INT, "The step that it lies in")],
    ),
]
