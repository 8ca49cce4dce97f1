"""Communication groups and per-step totals."""

from profnb.model.schema import INT, START, Column, Table

TABLES = [
    Table(
        "step_time",
        "where the time of a step went; a rank without steps has one, numbered 0",
        [
            Column("step", INT, "Step number"),
            START,
            Column("step_ns", INT, "Length on the host; without steps, from the first to the last device work"),
            Column("compute_ns", INT, "A kernel of this step ran"),
            Column("comm_ns", INT, "A communication op of this step ran"),
            Column("overlap_ns", INT, "Both ran"),
            Column("exposed_comm_ns", INT, "Only communication ran"),
            Column("free_ns", INT, "Neither ran, between the step's first and last device work"),
            Column("preparing_ns", INT, "From the step's start to its first device work"),
            Column("remainder_ns", INT, "From its last device work to its end; negative if the device finished later"),
            Column("bubble_ns", INT, "The part of `exposed_comm_ns` in which only a receive ran"),
            Column("backlog_ns", INT, "The part of `preparing_ns` before the device had finished earlier steps"),
        ],
    ),
]
