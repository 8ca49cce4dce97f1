"""One side of a comparison: what its steps spent on each operator, collective and cause of idleness."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from profnb.errors import ProfnbError
from profnb.model.diagnosis import CAUSES
from profnb.store import Job, Selection, Store, remembered
from profnb.store.selection import choose
from profnb.topics.communication.tables import kernel_times, kernels, step_of
from profnb.topics.steps.breakdown import step_breakdown

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

COMPUTE, COMMUNICATION, IDLE = "compute", "exposed communication", "idle"
#: What each level is for a kernel and for a communication op. Nothing here differs between runs of one job.
LEVELS = {
    "type": ("op_type", "op_type"),
    "name": ("name", "op_type"),
    "shape": ("input_shapes", "count || ' × ' || data_type"),
    "op": ("op", "op"),
    "module": ("module", "module"),
    "source": ("source", "source"),
    "phase": ("phase", "phase"),
}
ATTRIBUTED = ("op", "module", "source", "phase")
#: More steps than this are taken in batches of neighbours, as a slow spell spans several steps.
MOST_BATCHES = 20


class Side(NamedTuple):
    """`rows` is the `step_breakdown` of the steps that count, each with its `batch`."""

    store: Store
    rows: pd.DataFrame
    left_out: int
    timed: bool

    @staticmethod
    def of(store: Store, ranks: Selection, steps: Selection, *, timed: bool) -> Side:
        rows = step_breakdown(store, ranks, steps) if timed else _summed_steps(store, store.pick_ranks(ranks))
        if not timed and len(rows):
            rows = rows[rows["step"].isin(choose(steps, set(rows["step"]), "step"))]
        worked = rows["compute_ns"] + rows["exposed_comm_ns"] > 0
        if not worked.any():
            raise ProfnbError(f"{store.name} has no device work in the chosen ranks and steps. Choose others.")
        rows = rows[worked]
        place = rows["step"].rank(method="dense").astype("int64") - 1
        count = int(place.max()) + 1
        return Side(store, rows.assign(batch=place * min(count, MOST_BATCHES) // count), int((~worked).sum()), timed)

    @property
    def step_count(self) -> int:
        return self.rows["step"].nunique()

    def costs(self, levels: list[str], *, causes: bool) -> pd.DataFrame:
        """`part`, the levels, `batch`, `ns` and `count`. An idle row has its cause at the first level."""
        batches = dict(zip(self.rows["step"].tolist(), self.rows["batch"].tolist(), strict=True))
        return _costs(self.store, self.rows["rank"].unique().tolist(), batches, levels, causes, self.timed)


def _step(job: Job, timed: bool) -> str:
    return step_of(job) if timed else "step" if job.rows("SELECT 1 FROM kernel WHERE step NOT NULL LIMIT 1") else "0"


def _summed(job: Job) -> pa.Table:
    step = _step(job, timed=False)
    return job.arrow(f"""
        SELECT rank, in_step AS step, sum(a)::BIGINT AS compute_ns, sum(b)::BIGINT AS exposed_comm_ns FROM (
            SELECT rank, {step}::BIGINT AS in_step, dur_ns AS a, 0 AS b {kernels(job)}
            UNION ALL SELECT rank, {step}, 0, dur_ns FROM comm_op)
        WHERE in_step NOT NULL GROUP BY ALL ORDER BY ALL""")


@remembered
def _summed_steps(store: Store, ranks: list[int]) -> pd.DataFrame:
    """Without start times, all that is known of a step is the sum of its durations."""
    return store.gather(_summed, ranks=ranks).to_pandas()


@remembered
def _costs(
    store: Store, ranks: list[int], batches: dict[int, int], levels: list[str], causes: bool, timed: bool
) -> pd.DataFrame:
    found = store.gather(_rank_costs, batches, levels, causes, timed, ranks=ranks, label="Comparing")
    query = """SELECT * EXCLUDE (rank, ns, count), sum(ns)::BIGINT AS ns, sum(count)::BIGINT AS count FROM found
        GROUP BY ALL"""
    return store.query(query, tables={"found": found})


def _rank_costs(job: Job, batches: dict[int, int], levels: list[str], causes: bool, timed: bool) -> pa.Table:
    import pyarrow as pa

    step = _step(job, timed)
    job.connection.register("batches", pa.table({"in_step": list(batches), "batch": list(batches.values())}))
    traced = ", ".join(level for level in levels if level in ATTRIBUTED)

    def listed(side: int, kind: str, key: str, rows: str, more: str = "") -> str:
        origins = f"""LEFT JOIN (SELECT rank, id AS {key}, {traced} FROM attribution WHERE kind = '{kind}')
            USING (rank, {key})"""
        cells = ", ".join(f"{LEVELS[level][side]} AS level{i}" for i, level in enumerate(levels))
        return f"SELECT rank, {cells}, {step} AS in_step, dur_ns {more} FROM ({rows}) {origins if traced else ''}"

    own = f"SELECT rank, task_id, name, op_type, input_shapes, step, dur_ns {kernels(job)}"
    comm_ops = "SELECT rank, op_id, op_type, count, data_type, step, start_ns, dur_ns FROM comm_op"
    comm = listed(1, "comm_op", "op_id", comm_ops, ", start_ns, dur_ns AS ns")
    job.connection.register("comm", job.by_rank(_exposed, comm, kernel_times(job)) if timed else job.arrow(comm))
    keys = ", ".join(f"level{i}" for i in range(len(levels)))
    computed = listed(0, "kernel", "task_id", own)
    selects = [
        f"SELECT rank, '{COMPUTE}' AS part, {keys}, in_step, dur_ns AS ns, 1 AS count FROM ({computed})",
        f"SELECT rank, '{COMMUNICATION}' AS part, {keys}, in_step, ns, 1 AS count FROM comm",
    ]
    if causes:
        sums = ", ".join(f'sum({column}) AS "{cause}"' for cause, column in CAUSES.items())
        selects.append(f"""SELECT rank, '{IDLE}' AS part, level0, in_step, ns::BIGINT AS ns, 0 AS count FROM (
            UNPIVOT (SELECT rank, {step} AS in_step, {sums} FROM idle GROUP BY 1, 2)
            ON COLUMNS(* EXCLUDE (rank, in_step)) INTO NAME level0 VALUE ns)
            SEMI JOIN (SELECT rank, step AS in_step FROM step_time WHERE compute_ns + comm_ns > 0) USING (rank, in_step)
            WHERE ns > 0""")
    return job.arrow(f"""SELECT rank, part, {keys}, batch, sum(ns)::BIGINT AS ns, sum(count)::BIGINT AS count
        FROM ({" UNION ALL BY NAME ".join(selects)}) JOIN batches USING (in_step) GROUP BY ALL""")


def _exposed(comm: pa.Table, computed: pa.Table) -> pa.Table:
    """The communication ops, with `ns` as their time in which no kernel ran."""
    from profnb.query.intervals import Intervals

    starts, durations = (comm[name].fill_null(0).to_numpy() for name in ("start_ns", "dur_ns"))
    exposed = durations - Intervals.of(computed).covered(starts, starts + durations)
    return comm.drop_columns("ns").append_column("ns", [exposed])
