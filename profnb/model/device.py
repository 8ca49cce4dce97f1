"""What ran on the device."""

from profnb.model.layers import PLACE_IN_MODEL
from profnb.model.schema import BOOL, DURATION, INT, REAL, START, TEXT, Column, Table

NPU_ACTIVITY = "activities=[ProfilerActivity.NPU]"
LEVEL_1 = "profiler_level=ProfilerLevel.Level1"

TASK_ID = Column("task_id", INT, "One execution of a task; unique within the rank")
STREAM = Column("stream", INT, "Hardware stream")
CONNECTION = Column("connection_id", INT, "Links host calls to the device work they launched; local to the rank")
GLOBAL_TASK = Column("global_task_id", INT, "The profiler's id; repeats when a graph is replayed")
GROUP = Column("group_name", TEXT, "Communicator")
DATA_TYPE = Column("data_type", TEXT, "Element type")
LAUNCH = [
    Column("step", INT, "The step that launched it or, without a launch, that it started in"),
    Column("launch_ns", INT, "Start of the host call that launched it"),
    Column("replayed", BOOL, "One of several executions of one launch (graph replay); these have no `launch_ns`"),
]
WAIT = [Column("wait_ns", INT, "Time since the preceding kernel or communication op ended")]
MODEL = Column("model_id", INT, "The graph that it belongs to, if any")
CALLS = [
    Column("first_ns", INT, "Start of the first, where it was read"),
    Column("last_ns", INT, "Start of the last, where it was read"),
    Column("calls", INT, "How many there were"),
]
ROLE = Column("role", TEXT, "`compute`, or `fused` if it also communicates and so is a `comm_op` too")
KERNEL_KIND = [
    Column("name", TEXT, "Kernel name"),
    Column("op_type", TEXT, "Operator type"),
    Column("core", TEXT, "Kind of core, such as AI_CORE or AI_VECTOR_CORE"),
    Column("inferred", BOOL, "Type or core was not recorded, and comes from the name or the task type"),
    Column("input_shapes", TEXT, "Dimensions separated by `,` and tensors by `;`"),
]
COMM_TASK = [
    TASK_ID,
    Column("op_id", INT, "Its `comm_op`"),
    Column("task_type", TEXT, "Such as Memcpy or Notify_Wait"),
    GROUP,
    Column("plane", INT, "Communication plane"),
    Column("src_rank", INT, "Sender, numbered within the group"),
    Column("dst_rank", INT, "Receiver, numbered within the group"),
    Column("transport", TEXT, "SDMA, RDMA or LOCAL"),
    Column("link", TEXT, "Such as HCCS, PCIE or ON_CHIP"),
    Column("rdma_type", TEXT, "RDMA operation"),
    DATA_TYPE,
    Column("bytes", INT, "Size"),
    Column("notify_id", TEXT, "Notification id"),
    STREAM,
    START,
    DURATION,
]

TABLES = [
    Table(
        "kernel",
        "a compute task's execution",
        [
            TASK_ID,
            *KERNEL_KIND,
            STREAM,
            START,
            DURATION,
            CONNECTION,
            GLOBAL_TASK,
            MODEL,
            ROLE,
        ],
        visible="role <> 'communication'",
        parts={
            "launch": LAUNCH,
            "wait": WAIT,
            "layer": PLACE_IN_MODEL,
            "detail": [
                Column("block_num", INT, "Cores used"),
                Column("mix_block_num", INT, "Cores of the second kind used by a mixed kernel"),
                Column("input_types", TEXT, "Element types of the inputs"),
                Column("input_formats", TEXT, "Memory formats of the inputs"),
                Column("output_shapes", TEXT, "Shapes of the outputs"),
                Column("output_types", TEXT, "Element types of the outputs"),
                Column("output_formats", TEXT, "Memory formats of the outputs"),
                Column("attributes", TEXT, "Operator attributes"),
                Column("op_state", TEXT, "`static` or `dynamic` shape"),
                Column("hf32", BOOL, "Computes fp32 in the shortened HF32 format, at twice the rate"),
                Column("simt_grid", TEXT, "Grid dimensions of a SIMT kernel"),
                Column("simt_block", TEXT, "Block dimensions of a SIMT kernel"),
            ],
        },
        recorded_by=NPU_ACTIVITY,
    ),
    Table(
        "kernel_cost",
        "the kernels of one kind and duration; quicker to read",
        [*KERNEL_KIND, DURATION, *CALLS],
        counts="kernel",
    ),
    Table(
        "comm_kernel",
        "a kernel that communicates; it is a `comm_op` too, unless the profiler recorded the op that it carries",
        [
            TASK_ID,
            *KERNEL_KIND,
            STREAM,
            START,
            DURATION,
            CONNECTION,
            ROLE._replace(meaning="`communication`, or `fused` if it also computes and so is in `kernel` too"),
        ],
    ),
    Table(
        "frequency",
        "a sample of the AI cores' frequency; quicker to read than `reading`",
        [
            Column("series", TEXT, "The die"),
            Column("ts_ns", INT, "Time, in Unix nanoseconds"),
            Column("value", REAL, "In MHz"),
        ],
    ),
    Table(
        "task",
        "any task on a stream: kernels, their wrappers, copies, events and transfers",
        [
            TASK_ID,
            Column("task_type", TEXT, "The runtime's task type"),
            Column("schedule_name", TEXT, "Name of a communication scheduling task"),
            STREAM,
            START,
            DURATION,
            CONNECTION,
            GLOBAL_TASK,
            Column("stream_task_id", INT, "The runtime's task id on the stream"),
            Column("context_id", INT, "Sub-task number"),
            MODEL,
        ],
        recorded_by=NPU_ACTIVITY,
    ),
    Table(
        "comm_op",
        "a collective or point-to-point op",
        [
            Column("op_id", INT, "Unique within the rank"),
            Column("name", TEXT, "Type, three digits of the group's hash, and a counter"),
            Column("op_type", TEXT, "Such as `hcom_allReduce_`"),
            Column("inferred", BOOL, "The type was not recorded, and comes from the name"),
            GROUP,
            DATA_TYPE,
            Column("count", INT, "Number of elements"),
            Column("moved_bytes", INT, "Data that this rank moved over links, where the profiler summed it"),
            Column("algorithm", TEXT, "HCCL algorithm"),
            Column("relay", BOOL, "Whether another device relayed the data"),
            Column("retry", BOOL, "Whether the op was retried"),
            Column("group_size", INT, "Ranks in the communicator, where recorded"),
            Column("peer", INT, "The other end of a send or receive, numbered within the group, where recorded"),
            START,
            DURATION,
            CONNECTION,
            Column("task_id", INT, "The kernel's task, if the op is a kernel that communicates"),
            Column("is_fused", BOOL, "That kernel also computes, and is in `kernel` too"),
        ],
        parts={"launch": LAUNCH, "wait": WAIT, "layer": PLACE_IN_MODEL},
        recorded_by=f"{NPU_ACTIVITY} in a distributed job, or mstx=True",
    ),
    Table(
        "comm_task",
        "a transfer or notification within a communication op",
        COMM_TASK,
        recorded_by=LEVEL_1,
    ),
    Table(
        "transfer",
        "a row of `comm_task` that carries data; quicker to read",
        [column for column in COMM_TASK if column.name not in ("task_id", "plane", "data_type", "notify_id", "stream")],
    ),
    Table(
        "memcpy",
        "a copy task's direction and size",
        [TASK_ID, Column("direction", TEXT, "Such as `host to device`"), Column("bytes", INT, "Size")],
        recorded_by="profiler_level=ProfilerLevel.Level2",
    ),
    Table(
        "sync",
        "a wait of the host or of a stream on a GPU",
        [
            Column("sync_id", INT, "Unique within the rank"),
            Column("kind", TEXT, "`stream wait` for an event, or the host's wait for an `event`, `stream` or `device`"),
            Column("stream", INT, "The stream that waits, or that the host waits for"),
            Column("event_stream", INT, "Where the awaited event was recorded"),
            Column("event_connection_id", INT, "The call that recorded it"),
            Column("connection_id", INT, "The call that waits"),
            START,
            DURATION,
        ],
        recorded_by="enable_cuda_sync_events=True, on a GPU",
    ),
    Table(
        "pmu",
        "a hardware metric of one kernel execution",
        [
            TASK_ID,
            Column("metric", TEXT, "Such as `aic_mac_ratio`"),
            Column("value", REAL, "Times in nanoseconds, ratios from 0 to 1"),
        ],
        recorded_by=f"aic_metrics=AiCMetrics.PipeUtilization with {LEVEL_1}",
    ),
    Table(
        "reading",
        "a sample of a device or host counter",
        [
            Column("family", TEXT, "Such as `AI Core frequency` or `HBM`"),
            Column("series", TEXT, "The curve within its family"),
            Column("unit", TEXT, "Unit of `value`"),
            Column("ts_ns", INT, "Time, in Unix nanoseconds"),
            Column("value", REAL, "The sample"),
        ],
        recorded_by="sys_io, sys_interconnection or host_sys",
    ),
    Table(
        "chip",
        "the rank's device",
        [
            Column("ai_cores", INT, "Cores that multiply matrices"),
            Column("vector_cores", INT, "Separate vector cores"),
            Column("frequency_mhz", REAL, "Rated frequency of the AI cores"),
        ],
        recorded_by="the PROF_* folder that the profiler writes beside its export",
    ),
    Table(
        "left_out",
        "a kind of device event that is in the capture's files but in no other table",
        [
            Column("what", TEXT, "The events, such as `kernels`"),
            Column("reason", TEXT, "Why they are left out, such as `they have no start time`"),
            Column("count", INT, "How many there are"),
            Column("is_fault", BOOL, "Answers lack them; false where they are no work or are counted elsewhere"),
        ],
        recorded_by=NPU_ACTIVITY,
    ),
]
