"""What the hardware counters say of each kernel."""

from profnb.model.device import TASK_ID
from profnb.model.schema import BOOL, REAL, Column, Table

PIPES = {
    "mac": "matrix arithmetic",
    "vec": "vector arithmetic",
    "scalar": "scalar instructions",
    "mte1": "loads from L1 into the cube",
    "mte2": "loads from memory",
    "mte3": "stores to memory",
    "fixpipe": "stores from the cube",
}

KERNEL_PIPES = Table(
    "kernel_pipes",
    "the part of a kernel's time in which each pipe was busy; on both kinds of core, the higher one",
    [
        TASK_ID,
        *(Column(f"{pipe}_ratio", REAL, meaning.capitalize()) for pipe, meaning in PIPES.items()),
        Column("impossible", BOOL, "A counter is out of range, and the ratios are left out"),
    ],
)
TABLES = [KERNEL_PIPES]
