"""The kinds of lane: which model rows each shows, and how ids are made."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from profnb.formats.source import Source
from profnb.model.steps import WHOLE_CAPTURE
from profnb.store.job import RankJob
from profnb.topics.timeline.tables import rows
from profnb.topics.timeline.words import DEVICE_SECTION

# An id is rank, family and a number, in 17 + 4 + 32 bits: exact in JavaScript, and independent of other families.
NUMBER_BITS, FAMILY_BITS = 32, 4
RUNTIME_LEVELS = "['acl', 'model', 'node', 'hccl', 'communication', 'runtime']"
#: The profiler's op ids and step numbers need not fit in 32 bits.
COMM_NUMBER = "row_number() OVER (ORDER BY op_id, start_ns) - 1"
STEP_NUMBER = "row_number() OVER (ORDER BY step) - 1"
THREAD = ("pid", "tid")
MARKER_LANE = "if(label NOT NULL, '{markers}', NULL), 'domain ' || nullif(label, '')"


@dataclass(frozen=True, kw_only=True)
class Family:
    """The lanes of one kind."""

    kind: str
    section: str
    #: A rank has the family if it recorded any of these.
    tables: tuple[str, ...]
    #: SQL with `n` (unique in the family), `name`, `start_ns`, `dur_ns` and the `keys`.
    rows: str | Callable[[RankJob], str]
    #: The columns that tell its lanes apart.
    keys: tuple[str, ...] = ()
    #: SQL over the keys, for `words.worded`.
    lane_name: str
    #: SQL over the keys, where their own order is not the lanes'.
    order: str = ""
    derived: bool = False
    searched: bool = True
    #: A slice that ends where a window starts is outside it.
    open_end: bool = False

    @property
    def has_slices(self) -> bool:
        return self.kind != "counter"

    def first_id(self, rank: int) -> int:
        return ((rank << FAMILY_BITS) + list(FAMILIES).index(self.kind)) << NUMBER_BITS

    def sql(self, job: RankJob) -> str:
        return self.rows if isinstance(self.rows, str) else self.rows(job)

    def is_slow(self, source: Source) -> bool:
        """Whether it needs a large file parsed that the kernels do not."""
        return source.tables.intersection(self.tables).issubset(source.slow_tables)


def split_id(id_: int) -> tuple[int, Family | None, int]:
    """The rank, family and number in a track's or slice's id."""
    rest, number = divmod(id_, 1 << NUMBER_BITS)
    rank, code = divmod(rest, 1 << FAMILY_BITS)
    return rank, _ALL[code] if code < len(_ALL) else None, number


def families_of(source: Source) -> list[Family]:
    """Those for which a rank may have recorded something. Nothing is read."""
    found = [family for family in _ALL if source.tables.intersection(family.tables)]
    return [family for family in found if family.kind != "task" or rows.has_tasks_apart(source)]


#: Their order is part of every id: add new ones at the end.
_ALL = [
    Family(
        kind="step",
        section="Steps",
        tables=("step", "kernel", "comm_op", "task", "host_op", "mstx", "api_call"),
        rows=f"""SELECT {STEP_NUMBER} AS n, 'Step ' || step AS name, start_ns, dur_ns FROM step
            QUALIFY start_ns NOT NULL AND found_by IS DISTINCT FROM '{WHOLE_CAPTURE}'""",
        lane_name="'Steps'",
        derived=True,
        searched=False,
    ),
    Family(
        kind="stream",
        section=DEVICE_SECTION,
        tables=("task", "kernel"),
        rows=rows.streams,
        keys=("stream", "label"),
        lane_name=f"concat_ws(' ', coalesce('Stream ' || stream, 'Kernels'), {MARKER_LANE})",
    ),
    Family(
        kind="comm",
        section="Communication",
        tables=("comm_op", "kernel"),
        rows=f"SELECT {COMM_NUMBER} AS n, name, start_ns, dur_ns, group_name AS label FROM comm_op",
        keys=("label",),
        lane_name="concat_ws(' ', 'Group ' || label, 'Communication')",
        open_end=True,
    ),
    Family(
        kind="plane",
        section="Communication",
        tables=("comm_task",),
        rows="""SELECT task_id AS n, task_type AS name, start_ns, dur_ns, group_name AS label, plane
            FROM comm_task WHERE plane NOT NULL""",
        keys=("label", "plane"),
        lane_name="'Plane ' || plane",
        derived=True,
        open_end=True,
    ),
    Family(
        kind="ccu",
        section="Communication",
        tables=("ccu",),
        rows="SELECT event_id AS n, name, start_ns, dur_ns FROM ccu",
        lane_name="'CCU'",
    ),
    Family(
        kind="overlap",
        section="Overlap Analysis",
        tables=("kernel",),
        rows=rows.overlap,
        keys=("label",),
        lane_name="label",
        order=f"list_position({list(rows.OVERLAP_LANES)}, label)",
        derived=True,
        searched=False,
    ),
    Family(
        kind="framework",
        section="Host",
        tables=("host_op",),
        rows=rows.host("host_op", "host_op_id", where="kind IS DISTINCT FROM 'python'"),
        keys=THREAD,
        lane_name="'PyTorch'",
    ),
    Family(
        kind="python",
        section="Host",
        tables=("host_op",),
        rows=rows.host("host_op", "host_op_id", where="kind = 'python'"),
        keys=THREAD,
        lane_name="'Python Stack'",
    ),
    Family(
        kind="cann",
        section="Host",
        tables=("api_call",),
        rows=rows.host("api_call", "call_id", label="level"),
        keys=(*THREAD, "label"),
        lane_name="concat_ws(' ', '{runtime}', label)",
        order=f"pid, tid, list_position({RUNTIME_LEVELS}, label), label",
    ),
    Family(
        kind="mstx",
        section="Host",
        tables=("mstx",),
        rows=rows.host("mstx", "event_id", label="coalesce(domain, '')"),
        keys=(*THREAD, "label"),
        lane_name=f"concat_ws(' ', {MARKER_LANE})",
    ),
    Family(
        kind="system",
        section="Host",
        tables=("host_event",),
        rows=rows.host("host_event", "event_id * 2 + (kind = 'gc')::INT", label="kind"),
        keys=(*THREAD, "label"),
        lane_name="if(label = 'gc', 'Python GC', 'OS Runtime API')",
    ),
    Family(
        kind="counter",
        section="Counters",
        tables=("reading", "memory"),
        rows=rows.SAMPLES,
        keys=("label", "series", "unit"),
        lane_name="series",
        order=r"label, try_cast(regexp_extract(series, '\d+') AS BIGINT), series, unit",
        searched=False,
    ),
    Family(
        kind="task",
        section=DEVICE_SECTION,
        tables=("task",),
        rows=rows.other_tasks,
        keys=("stream", "label"),
        lane_name=f"concat_ws(' ', 'Stream ' || stream, if(label IS NULL, 'other tasks', NULL), {MARKER_LANE})",
    ),
    Family(
        kind="layer",
        section="Layers",
        tables=("kernel",),
        rows=rows.layers,
        keys=("label",),
        lane_name="label",
        order=f"list_position({list(rows.LAYER_LANES)}, label)",
        derived=True,
        searched=False,
        open_end=True,
    ),
]
FAMILIES = {family.kind: family for family in _ALL}
