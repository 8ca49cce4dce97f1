"""The files beside a list of kernels, by their names: their columns, and the model tables that they fill."""

from profnb.formats.ascend_text.sheet import Layout

RECORDS = "memory_record.csv"
ALLOCATIONS = "operator_memory.csv"
MODULES = "npu_module_mem.csv"
STEPS = "step_trace_time.csv"
OPS = "communication.json"
LINKS = "communication_matrix.json"
MEMORY_FILES = (RECORDS, ALLOCATIONS, MODULES)
SUMMARY_FILES = (OPS, LINKS, STEPS)
TABLES = {
    RECORDS: ("memory", "reading"),
    ALLOCATIONS: ("allocation",),
    MODULES: ("reading",),
    STEPS: ("step_summary",),
    OPS: ("comm_summary", "transit_summary"),
    LINKS: ("link_summary",),
}

TOTALS = {
    "name": ("Component",),
    "time": ("Timestamp(us)",),
    "allocated": ("Total Allocated(MB)",),
    "reserved": ("Total Reserved(MB)",),
    "reserved_kb": ("Total Reserved(KB)",),
    "active": ("Total Active(MB)",),
}
LIFETIMES = {"name": ("Name",), "size": ("Size(KB)",), "time": ("Allocation Time(us)",), "end": ("Release Time(us)",)}
STEP_TIMES = {
    "compute": ("Computing",),
    "comm": ("Communication",),
    "overlap": ("Overlapped",),
    "exposed_comm": ("Communication(Not Overlapped)",),
    "free": ("Free",),
    "bubble": ("Bubble",),
    "preparing": ("Preparing",),
}
LAYOUTS = {
    RECORDS: Layout("a record of memory totals", TOTALS, ("name", "time")),
    MODULES: Layout("a record of memory by module", TOTALS, ("name", "time")),
    ALLOCATIONS: Layout("a list of allocations", LIFETIMES, ("name", "size")),
    STEPS: Layout("a list of steps", {"step": ("Step",), "device": ("Device_id",), **STEP_TIMES}, ("step", "compute")),
}
