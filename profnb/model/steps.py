"""Steps, and the time in them of which the records are lost."""

from profnb.model.host import MEMORY_SAMPLE
from profnb.model.schema import DURATION, INT, START, TEXT, Column, Table

#: The `found_by` of a rank's only step where nothing marks or repeats.
WHOLE_CAPTURE = "whole capture"

TABLES = [
    Table(
        "step",
        "a step, as the host saw it; every rank has at least one",
        [
            Column("step", INT, "Step number"),
            START,
            DURATION,
            Column("found_by", TEXT, f"What marks it, such as `profiler`, or `{WHOLE_CAPTURE}` if nothing does"),
            Column("kind", TEXT, "`train`, `prefill`, `decode` or `mixed`, where known"),
            Column("batch", INT, "Requests or samples, where known"),
            Column("tokens", INT, "Tokens, where known"),
        ],
        recorded_by="schedule=... and a call of prof.step() in each step",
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
