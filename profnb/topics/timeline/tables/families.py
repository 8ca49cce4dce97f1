"""The kinds of lane: which model rows each shows, and how ids are made."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from profnb.store.job import RankJob
    from profnb.store.registry import Rank
    from profnb.store.settings import Settings

# An id is rank, family and a number, in 17 + 4 + 32 bits: exact in JavaScript, and independent of other families.
NUMBER_BITS, FAMILY_BITS = 32, 4
OVERLAP_LANES = ("Computing", "Communication", "Communication(Not Overlapped)", "Free")
OUTSIDE_SPAN = """('PROFILING_ENABLE', 'PROFILING_DISABLE', 'FFTS_PLUS', 'KERNEL_AICORE', 'KERNEL_AIVEC',
    'KERNEL_MIX_AIC', 'KERNEL_MIX_AIV')"""
CANN_LEVELS = "['acl', 'model', 'node', 'hccl', 'communication', 'runtime']"
#: The profiler's op ids and step numbers need not fit in 32 bits.
COMM_NUMBER = "row_number() OVER (ORDER BY op_id, start_ns) - 1"
STEP_NUMBER = "row_number() OVER (ORDER BY step) - 1"


@dataclass(frozen=True)
class Family:
    """`rows` is SQL with `n` (unique in the family), `name`, `start_ns`, `dur_ns` and the `keys` of a lane."""

    kind: str
    section: str
    tables: tuple[str, ...]  # a rank has the family if it recorded any of these
    rows: str | Callable[[RankJob], str]
    keys: tuple[str, ...]
    lane_name: str  # SQL over the keys
    order: str = ""  # SQL over the keys, where their own order is not the lanes'
    derived: bool = False
    searched: bool = True
    open_end: bool = False  # a slice that ends where a window starts is outside it

    @property
    def has_slices(self) -> bool:
        return self.kind != "counter"

    def first_id(self, rank: int) -> int:
        return ((rank << FAMILY_BITS) + list(FAMILIES).index(self.kind)) << NUMBER_BITS

    def sql(self, job: RankJob) -> str:
        return self.rows if isinstance(self.rows, str) else self.rows(job)


def split_id(id_: int) -> tuple[int, Family | None, int]:
    """The rank, family and number in a track's or slice's id."""
    rest, number = divmod(id_, 1 << NUMBER_BITS)
    rank, code = divmod(rest, 1 << FAMILY_BITS)
    return rank, dict(enumerate(FAMILIES.values())).get(code), number


def families_of(rank: Rank, settings: Settings) -> list[Family]:
    """Those for which the rank recorded something. Nothing is read."""
    recorded = rank.source.tables | ({"step"} if settings.step else set())
    return [family for family in FAMILIES.values() if recorded.intersection(family.tables)]


def _tasks(job: RankJob) -> str:
    """One row for each task. Of markers that share an id, a task takes the last one before it, else the first."""
    recorded = job.rank.source.tables
    if "task" not in recorded:
        return "SELECT task_id AS n, name, start_ns, dur_ns, stream, NULL::VARCHAR AS label FROM kernel"
    marks = """(SELECT connection_id, name, coalesce(domain, '') AS domain,
            if(start_ns = min(start_ns) OVER (PARTITION BY connection_id), -1, start_ns) AS since_ns
        FROM (SELECT connection_id, name, domain, start_ns FROM mstx WHERE connection_id NOT NULL
            QUALIFY row_number() OVER (PARTITION BY connection_id, start_ns ORDER BY event_id) = 1))"""
    marked = f"ASOF LEFT JOIN {marks} m ON m.connection_id = t.connection_id AND t.start_ns >= m.since_ns"
    if "mstx" not in recorded:
        marked = ", (SELECT NULL::VARCHAR AS name, NULL::VARCHAR AS domain) m"
    return f"""SELECT t.task_id AS n, coalesce(k.name, m.name, t.schedule_name, t.task_type) AS name,
            t.start_ns, t.dur_ns, t.stream, m.domain AS label
        FROM task t LEFT JOIN {job.stored("kernel")} k ON k.task_id = t.task_id {marked}"""


def _overlap(job: RankJob) -> str:
    import numpy as np
    import pyarrow as pa

    from profnb.query.intervals import Intervals

    compute, comm = (
        Intervals.of(job.arrow(f"SELECT start_ns, dur_ns FROM {table} WHERE start_ns NOT NULL"))
        for table in ("kernel", "comm_op")
    )
    busy = free = compute | comm
    if len(busy.starts):
        span = f"""SELECT least(min(start_ns), $first), greatest(max(start_ns + dur_ns), $last) FROM task
            WHERE coalesce(task_type, '') NOT IN {OUTSIDE_SPAN}"""
        free = busy.gaps(*job.rows(span, first=int(busy.starts[0]), last=int(busy.ends[-1]))[0])
    lanes = compute, comm, comm - compute, free
    starts, ends = (np.concatenate(times) for times in zip(*lanes, strict=True))
    lane = np.repeat(np.arange(1, 5), [len(intervals.starts) for intervals in lanes])
    rows = pa.table({"n": np.arange(len(starts)), "lane": lane, "start_ns": starts, "dur_ns": ends - starts})
    job.connection.register("overlap_rows", rows)
    # A row without times keeps a lane that has no slices.
    return f"""SELECT n, {list(OVERLAP_LANES)}[lane] AS name, name AS label, start_ns, dur_ns
        FROM (FROM overlap_rows UNION ALL BY NAME FROM range(1, {5 if len(starts) else 1}) t(lane))"""


def _host(table: str, number: str, label: str = "NULL", where: str = "true") -> str:
    return f"SELECT {number} AS n, name, start_ns, dur_ns, pid, tid, {label} AS label FROM {table} WHERE {where}"


THREAD = ("pid", "tid")
SAMPLES = """
    SELECT family AS label, series, unit, ts_ns AS start_ns, 0 AS dur_ns, value FROM reading WHERE isfinite(value)
    UNION ALL SELECT 'Framework memory', concat_ws(' ', component, total), 'B', ts_ns, 0, value
    FROM (SELECT component, ts_ns, allocated_bytes AS allocated, reserved_bytes AS reserved, active_bytes AS active
        FROM memory) UNPIVOT (value FOR total IN (allocated, reserved, active))"""

_ALL = [
    Family(
        "step",
        "Steps",
        ("step",),
        f"SELECT {STEP_NUMBER} AS n, 'Step ' || step AS name, start_ns, dur_ns FROM step",
        (),
        "'Steps'",
        derived=True,
        searched=False,
    ),
    Family(
        "stream",
        "Ascend Hardware",
        ("task", "kernel"),
        _tasks,
        ("stream", "label"),
        """concat_ws(' ', coalesce('Stream ' || stream, 'Kernels'), if(label NOT NULL, 'MSTX', NULL),
            'domain ' || nullif(label, ''))""",
    ),
    Family(
        "comm",
        "Communication",
        ("comm_op",),
        f"SELECT {COMM_NUMBER} AS n, name, start_ns, dur_ns, group_name AS label FROM comm_op",
        ("label",),
        "concat_ws(' ', 'Group ' || label, 'Communication')",
        open_end=True,
    ),
    Family(
        "plane",
        "Communication",
        ("comm_task",),
        """SELECT task_id AS n, task_type AS name, start_ns, dur_ns, group_name AS label, plane
            FROM comm_task WHERE plane NOT NULL""",
        ("label", "plane"),
        "'Plane ' || plane",
        derived=True,
        open_end=True,
    ),
    Family("ccu", "Communication", ("ccu",), "SELECT event_id AS n, name, start_ns, dur_ns FROM ccu", (), "'CCU'"),
    Family(
        "overlap",
        "Overlap Analysis",
        ("kernel", "comm_op"),
        _overlap,
        ("label",),
        "label",
        order=f"list_position({list(OVERLAP_LANES)}, label)",
        derived=True,
        searched=False,
    ),
    Family(
        "framework",
        "Host",
        ("host_op",),
        _host("host_op", "host_op_id", where="kind IS DISTINCT FROM 'python'"),
        THREAD,
        "'PyTorch'",
    ),
    Family(
        "python",
        "Host",
        ("host_op",),
        _host("host_op", "host_op_id", where="kind = 'python'"),
        THREAD,
        "'Python Stack'",
    ),
    Family(
        "cann",
        "Host",
        ("api_call",),
        _host("api_call", "call_id", "level"),
        (*THREAD, "label"),
        "concat_ws(' ', 'CANN', label)",
        order=f"pid, tid, list_position({CANN_LEVELS}, label), label",
    ),
    Family(
        "mstx",
        "Host",
        ("mstx",),
        _host("mstx", "event_id", "coalesce(domain, '')"),
        (*THREAD, "label"),
        "concat_ws(' ', 'MSTX', 'domain ' || nullif(label, ''))",
    ),
    Family(
        "system",
        "Host",
        ("host_event",),
        _host("host_event", "event_id * 2 + (kind = 'gc')::INT", "kind"),
        (*THREAD, "label"),
        "if(label = 'gc', 'Python GC', 'OS Runtime API')",
    ),
    Family(
        "counter",
        "Counters",
        ("reading", "memory"),
        SAMPLES,
        ("label", "series", "unit"),
        "series",
        order=r"label, try_cast(regexp_extract(series, '\d+') AS BIGINT), series, unit",
        searched=False,
    ),
]
#: Their order is part of every id: add new ones at the end.
FAMILIES = {family.kind: family for family in _ALL}
