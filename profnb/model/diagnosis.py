"""What links device work to its causes."""

from profnb.model.device import LAUNCH, STREAM
from profnb.model.schema import BOOL, DURATION, INT, START, TEXT, Column, Table

#: Joins the levels of a path, outermost first.
PATH_SEPARATOR = " › "

ORIGIN = [
    Column("op", TEXT, "The outermost framework operator, such as `aten::linear`: the same on any device"),
    Column("inner_op", TEXT, "The innermost framework operator, such as `aten::addmm`"),
    Column("module", TEXT, "The innermost module; for backward work, that of the forward op"),
    Column("source", TEXT, "The innermost source line outside PyTorch; for backward work, that of the forward op"),
    Column("mstx", TEXT, "The innermost MSTX range"),
    Column("phase", TEXT, "`forward`, `recompute`, `backward`, `optimizer` or `other`"),
    Column("op_path", TEXT, f"All enclosing host ops, outermost first, joined by `{PATH_SEPARATOR}`"),
    Column("module_path", TEXT, "All enclosing modules"),
    Column("source_path", TEXT, "The call stack outside PyTorch"),
    Column("mstx_path", TEXT, "All enclosing MSTX ranges"),
]

#: Why a device is idle, and the column of `idle` that holds the time for it.
CAUSES = {
    "data loader": "loader_ns",
    "garbage collection": "gc_ns",
    "compilation": "compilation_ns",
    "synchronisation": "sync_ns",
    "allocation": "allocation_ns",
    "copy": "copy_ns",
    "launch-bound host": "launch_bound_ns",
    "unknown": "unknown_ns",
}

TABLES = [
    Table(
        "attribution",
        "a kernel or communication op, with the code that launched it (NULL where there is no link)",
        [
            Column("id", INT, "The `task_id` of a kernel, or the `op_id` of a communication op"),
            Column("kind", TEXT, "`kernel` or `comm_op`"),
            Column("name", TEXT, "Its name"),
            Column("op_type", TEXT, "Its type"),
            STREAM,
            START,
            DURATION,
            *LAUNCH,
            Column("host_op_id", INT, "The `host_op` that launched it"),
            *ORIGIN,
        ],
    ),
    Table(
        "stall",
        "a host call or copy task of a kind that can keep the device idle",
        [
            Column("cause", TEXT, "As in `idle`"),
            Column("found_in", TEXT, "The table that it comes from"),
            Column("name", TEXT, "Its name there"),
            Column("step", INT, "The step that it began in"),
            START,
            DURATION,
        ],
    ),
    Table(
        "idle",
        "a time in which no kernel and no communication op runs, cut where a step starts or ends",
        [
            START,
            DURATION,
            Column("step", INT, "The step that it lies in"),
            Column("position", TEXT, "`before` a step's first work, `between` work, or `after` all work"),
            Column("split_from_ns", INT, "The start of the whole gap, if this is only a piece of it"),
            Column("has_launch", BOOL, "Whether the work that ends the gap has a recorded launch"),
            *(Column(column, INT, f"The part put down to: {cause}") for cause, column in CAUSES.items()),
        ],
    ),
    Table(
        "idle_total",
        "the parts of one cause in a step's rows of `idle`; quicker to read",
        [
            Column("step", INT, "The step"),
            Column("split_from_ns", INT, "As in `idle`: the pieces of each cut gap are summed apart"),
            Column("cause", TEXT, "Such as `data loader`"),
            Column("total_ns", INT, "Their sum"),
            Column("gaps", INT, "How many there are"),
            Column("max_ns", INT, "The largest"),
        ],
    ),
]
