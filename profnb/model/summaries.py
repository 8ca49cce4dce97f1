"""Totals that the profiler worked out itself. They answer for ranks whose kernels or transfers are not at hand."""

from profnb.model.device import GROUP, LEVEL_1, NPU_ACTIVITY
from profnb.model.schema import INT, REAL, START, TEXT, Column, Table

STEP = Column("step", INT, "Step number; NULL if the capture has no steps")
OP_NAME = Column("name", TEXT, "As in `comm_op`")
LINK = Column("link", TEXT, "Such as HCCS, PCIE, SIO or RDMA")
BYTES = Column("bytes", INT, "Data that crossed the link")
TRANSIT = Column("transit_ns", INT, "Time spent moving it, without waits")

TABLES = [
    Table(
        "step_summary",
        "where the time of a step went, as the profiler summed it",
        [
            STEP,
            Column("compute_ns", INT, "A kernel ran"),
            Column("comm_ns", INT, "A communication op ran"),
            Column("overlap_ns", INT, "Both ran"),
            Column("exposed_comm_ns", INT, "Only communication ran"),
            Column("free_ns", INT, "Neither ran, between the step's first and last device work"),
            Column("bubble_ns", INT, "A receive ran"),
            Column("preparing_ns", INT, "From the step's start to its first device work"),
        ],
        recorded_by=NPU_ACTIVITY,
    ),
    Table(
        "comm_summary",
        "where the time of a communication op went, as the profiler summed it",
        [
            OP_NAME,
            GROUP,
            STEP,
            START,
            Column("elapsed_ns", INT, "From its start to its end"),
            Column("transit_ns", INT, "Time spent moving data; 0 where the profiler could not tell"),
            Column("wait_ns", INT, "Time spent waiting for other ranks; 0 where the profiler could not tell"),
        ],
        recorded_by=LEVEL_1,
    ),
    Table(
        "transit_summary",
        "what one communication op moved over one kind of link; copies within the device have no row",
        [
            OP_NAME,
            GROUP,
            STEP,
            LINK,
            BYTES,
            TRANSIT,
            Column("packets", INT, "Number of transfers"),
            Column("large_packet_ratio", REAL, "Share of the transfers that are large enough to fill the link"),
        ],
        recorded_by=LEVEL_1,
    ),
    Table(
        "link_summary",
        "what one step's ops of one type moved between two members of a group",
        [
            GROUP,
            STEP,
            Column("op_type", TEXT, "The profiler's word, such as `allreduce`"),
            Column("src_rank", INT, "Sender, numbered within the group"),
            Column("dst_rank", INT, "Receiver, numbered within the group"),
            Column("link", TEXT, "Such as HCCS, PCIE or RDMA; LOCAL within the device"),
            BYTES,
            TRANSIT,
        ],
        recorded_by=LEVEL_1,
    ),
]
