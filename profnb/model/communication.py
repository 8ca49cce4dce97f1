"""Communication groups and per-step totals."""

from profnb.model.device import GROUP, LAUNCH
from profnb.model.schema import INT, START, TEXT, Column, Table

TABLES = [
    Table(
        "comm_group",
        "a communicator that the rank belongs to; a row without a name gives the size of the job",
        [
            GROUP,
            Column("dimension", TEXT, "The kind of parallelism, such as `tp` or `dp`"),
            Column("members", f"{INT}[]", "Global ranks, in the group's own order, where recorded"),
            Column("position", INT, "This rank's number within the group"),
            Column("least_size", INT, "The number of members, or the most that its transfers show"),
        ],
        recorded_by="parallel_group_info in the profiler's metadata",
    ),
    Table(
        "comm_arrival",
        "what a rank had done when one of its communication ops began",
        [
            Column("op_id", INT, "The `comm_op`"),
            Column("step", INT, "The step that launched it"),
            LAUNCH[1],
            Column("compute_before_ns", INT, "Time in which a kernel ran, since the capture began"),
            Column("exposed_before_ns", INT, "Time in which only communication ran, since the capture began"),
        ],
    ),
    Table(
        "step_time",
        "where the time of a step went",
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
            Column("unrecorded_ns", INT, "Gaps in which work ran whose times are lost"),
            Column("bubble_ns", INT, "The part of `exposed_comm_ns` in which only sends and receives ran"),
            Column("backlog_ns", INT, "The part of `preparing_ns` before the device had finished earlier steps"),
        ],
    ),
]
