"""Lanes and what is drawn on them."""

from profnb.model.schema import BOOL, DURATION, INT, REAL, START, TEXT, Column, Table

TRACK_ID = Column("track_id", INT, "A `track`; unique within the profile, and the same each time it is opened")

TRACK = Table(
    "track",
    "a timeline lane",
    [
        TRACK_ID,
        Column("name", TEXT, "Such as `Stream 2` or `CANN acl`"),
        Column(
            "kind",
            TEXT,
            "`step`, `layer`, `stream`, `task`, `comm`, `plane`, `ccu`, `overlap`, `framework`, `python`, `cann`,"
            " `mstx`, `system` or `counter`",
        ),
        Column("section", TEXT, "Its group in the view, such as `Ascend Hardware`, `Communication` or `Host`"),
        Column("pid", INT, "Process of a host lane"),
        Column("tid", INT, "Thread of a host lane"),
        Column("stream", INT, "Hardware stream"),
        Column("label", TEXT, "Runtime level, marker domain (empty if unnamed), communicator, or family of a counter"),
        Column("plane", INT, "Communication plane"),
        Column("unit", TEXT, "Unit of a counter"),
        Column("derived", BOOL, "Shows time that other lanes show too: never add it to theirs"),
        Column("count", INT, "Slices or samples"),
        Column("start_ns", INT, "Start of the first, in Unix nanoseconds"),
        Column("end_ns", INT, "End of the last"),
    ],
)
SLICE = Table(
    "slice",
    "anything drawn as a bar",
    [
        Column("slice_id", INT, "Unique within the profile, and the same each time it is opened"),
        TRACK_ID,
        Column("name", TEXT, "The bar's label"),
        Column("depth", INT, "Row in the lane; 0 is the top"),
        START,
        DURATION,
        Column("self_ns", INT, "Duration less that of the slices one row down that lie wholly inside"),
    ],
)
COUNTER = Table(
    "counter",
    "a sample on a counter lane",
    [TRACK_ID, Column("ts_ns", INT, "Time, in Unix nanoseconds"), Column("value", REAL, "In the track's `unit`")],
)
FLOW = Table(
    "flow",
    "an arrow from one slice to another",
    [
        Column("kind", TEXT, "`async_npu`, `HostToDevice`, `async_task_queue`, `fwdbwd`, `MsTx` or `HostToTask`"),
        Column("from_slice_id", INT, "The `slice` that it leaves"),
        Column("to_slice_id", INT, "The `slice` that it reaches"),
        Column("from_ns", INT, "Start of the former"),
        Column("to_ns", INT, "Start of the latter"),
        Column("connection_id", INT, "Shared by the arrows of one launch; local to the rank"),
    ],
)
CCU = Table(
    "ccu",
    "an event of the collective communication unit",
    [Column("event_id", INT, "Unique within the rank"), Column("name", TEXT, "What the unit did"), START, DURATION],
    recorded_by="a chip that has the unit",
)

TABLES = [TRACK, SLICE, COUNTER, FLOW, CCU]
