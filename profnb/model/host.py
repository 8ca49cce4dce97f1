"""What ran on the host, and the memory that the framework held."""

from profnb.model.device import CALLS, CONNECTION, NPU_ACTIVITY
from profnb.model.schema import DURATION, INT, START, TEXT, Column, Table

CPU_ACTIVITY = "activities=[ProfilerActivity.CPU]"

THREAD = [Column("pid", INT, "Process"), Column("tid", INT, "Thread")]
HOST_OP_ID = Column("host_op_id", INT, "A `host_op`; unique within the rank")
STACK_ID = Column("stack_id", INT, "A call stack in `stack_frame`")
BEGUN_IN = [Column("step", INT, "The step that it began in")]
MEMORY_SAMPLE = [
    Column("component", TEXT, "`PTA`, `GE`, `WORKSPACE`, or a total such as `PTA+GE`: never add them all up"),
    Column("ts_ns", INT, "Time, in Unix nanoseconds"),
    Column("allocated_bytes", INT, "Held by tensors"),
    Column("reserved_bytes", INT, "Taken from the device"),
    Column("active_bytes", INT, "Held by tensors or still in use by a stream"),
]

TABLES = [
    Table(
        "host_op",
        "a framework op, task-queue entry or Python call",
        [
            HOST_OP_ID,
            Column("name", TEXT, "Such as `aten::mm`"),
            Column("kind", TEXT, "`op`, `queue`, `python` or `mstx`"),
            *THREAD,
            START,
            DURATION,
        ],
        parts={
            "inputs": [
                Column("input_shapes", TEXT, "Dimensions separated by `,` and arguments by `;`"),
                Column("input_types", TEXT, "Types of the arguments"),
            ],
            "detail": [
                Column("sequence_number", INT, "Autograd's number, shared by a forward op and its backward op"),
                Column("fwd_thread_id", INT, "Autograd's id of the forward thread"),
                STACK_ID,
            ],
            "step": BEGUN_IN,
        },
        recorded_by=CPU_ACTIVITY,
    ),
    Table(
        "host_link",
        "a link from a host op to device work, or to another host op with the same `connection_id`",
        [HOST_OP_ID, CONNECTION],
        recorded_by=CPU_ACTIVITY,
    ),
    Table(
        "stack_frame",
        "a frame of a call stack",
        [STACK_ID, Column("depth", INT, "0 is the innermost"), Column("frame", TEXT, "`file(line): function`")],
        recorded_by="with_stack=True",
    ),
    Table(
        "api_call",
        "a CANN call",
        [
            Column("call_id", INT, "Unique within the rank"),
            Column("name", TEXT, "Such as `aclrtSynchronizeStream`"),
            Column("level", TEXT, "`acl`, `model`, `node`, `hccl` (or `communication`) or `runtime`"),
            *THREAD,
            START,
            DURATION,
            CONNECTION,
        ],
        parts={"step": BEGUN_IN},
        recorded_by=NPU_ACTIVITY,
    ),
    Table(
        "api_cost",
        "the CANN calls of one name and duration; quicker to read",
        [Column("name", TEXT, "As in `api_call`"), DURATION, *CALLS],
        counts="api_call",
    ),
    Table(
        "launch",
        "the start of a CANN call: the two columns of `api_call` that place device work in a step",
        [CONNECTION, START],
        recorded_by=NPU_ACTIVITY,
    ),
    Table(
        "mstx",
        "an MSTX marker or range on the host",
        [
            Column("event_id", INT, "Unique within the rank"),
            Column("name", TEXT, "The message"),
            Column("domain", TEXT, "MSTX domain"),
            Column("kind", TEXT, "`marker`, `push/pop`, `start/end` or `marker_ex`"),
            *THREAD,
            START,
            DURATION,
            CONNECTION,
        ],
        parts={"step": BEGUN_IN},
        recorded_by="mstx=True",
    ),
    Table(
        "host_event",
        "a Python garbage collection or an operating system call",
        [
            Column("event_id", INT, "Unique within the rank and kind"),
            Column("name", TEXT, "`Python GC`, or the call"),
            Column("kind", TEXT, "`gc` or `os`"),
            *THREAD,
            START,
            DURATION,
        ],
        recorded_by="gc_detect_threshold=1",
    ),
    Table(
        "memory",
        "a sample of an allocator's totals",
        MEMORY_SAMPLE,
        recorded_by="profile_memory=True",
    ),
    Table(
        "allocation",
        "a tensor's memory",
        [
            Column("allocation_id", INT, "Unique within the rank"),
            Column("name", TEXT, "The op that allocated it"),
            Column("bytes", INT, "Size"),
            Column("allocated_ns", INT, "When it was allocated; NULL if before the capture"),
            Column("released_ns", INT, "When it was freed; NULL if after the capture"),
        ],
        parts={"step": [Column("step", INT, "The step that allocated it")]},
        recorded_by="profile_memory=True",
    ),
]
