"""One side of a comparison: what its steps spent on each operator, collective and cause of idleness."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from profnb.errors import ProfnbError
from profnb.model import TABLES
from profnb.model.diagnosis import CAUSES
from profnb.model.sqltext import literal
from profnb.query.scope import Scope
from profnb.store import RankJob, Selection, Store, remembered, stacked
from profnb.store.selection import choose
from profnb.topics.communication.tables import computing
from profnb.topics.compare.significance import Mix
from profnb.topics.host.attribution import UNATTRIBUTED
from profnb.topics.steps.breakdown import step_breakdown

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
    "layer": ("'layer ' || layer", "'layer ' || layer"),
    "block": ("block", "block"),
    "direction": ("direction", "direction"),
    "microbatch": ("'microbatch ' || microbatch", "'microbatch ' || microbatch"),
}
ATTRIBUTED = ("op", "module", "source", "phase")
NOT_RECORDED = "(not recorded)"
#: The name of the work that has no value at a level that is recorded.
UNNAMED = dict.fromkeys(ATTRIBUTED, UNATTRIBUTED) | {
    "layer": "(outside the layers)",
    "direction": "(outside the passes)",
    "microbatch": "(outside the passes)",
}
MOST_PLACES = 1000
#: More steps than this are taken in batches of neighbours, as a slow spell spans several steps.
MOST_BATCHES = 20


class Side(NamedTuple):
    """`rows` is the `step_breakdown` of the steps that count, each with its `batch` and its group of `like` steps."""

    store: Store
    rows: pd.DataFrame
    left_out: int
    timed: bool

    @staticmethod
    def of(store: Store, ranks: Selection, steps: Selection, *, timed: bool, groups: pd.Series | None = None) -> Side:
        """With `groups`, which gives the group of each step, only those steps count."""
        rows = step_breakdown(store, ranks, steps) if timed else _summed_steps(store, store.pick_ranks(ranks))
        if not timed and len(rows):
            rows = rows[rows["step"].isin(choose(steps, set(rows["step"]), "step"))]
        if groups is not None:
            rows = rows[rows["step"].isin(groups.index)]
        worked = rows["compute_ns"] + rows["exposed_comm_ns"] > 0
        if not worked.any():
            raise ProfnbError(f"{store.name} has no device work in the chosen ranks and steps. Choose others.")
        rows = rows[worked]
        like = pd.Series(0, rows.index) if groups is None else rows["step"].map(groups)
        place = rows["step"].groupby(like).rank(method="dense").astype("int64") - 1
        count = place.groupby(like).transform("max") + 1
        batch = rows.groupby([like.rename("like"), (place * count.clip(upper=MOST_BATCHES) // count).rename("part")])
        return Side(store, rows.assign(like=like, batch=batch.ngroup()), int((~worked).sum()), timed)

    def mix(self, model: Side) -> Mix:
        """What gives this side's groups of steps the proportions that they have in `model`."""
        own, wanted = (side.rows["like"].value_counts(normalize=True) for side in (self, model))
        wanted = wanted.reindex(own.index, fill_value=0)
        groups = self.rows.groupby("batch")["like"].first()
        return Mix(groups.to_numpy(), groups.map(wanted / wanted.sum() / own).to_numpy(float))

    @property
    def step_count(self) -> int:
        return self.rows["step"].nunique()

    def costs(self, levels: list[str], *, causes: bool) -> pd.DataFrame:
        """`part`, the levels, `batch`, `ns` and `count`. An idle row has its cause at the first level."""
        batches = dict(zip(self.rows["step"].tolist(), self.rows["batch"].tolist(), strict=True))
        return _costs(self.store, self.rows["rank"].unique().tolist(), batches, levels, causes, self.timed)


@remembered
def _summed_steps(store: Store, ranks: list[int]) -> pd.DataFrame:
    """Without start times, all that is known of a step is the sum of its durations."""
    query = """
        SELECT rank, step, sum(compute)::BIGINT AS compute_ns, sum(comm)::BIGINT AS exposed_comm_ns FROM (
            SELECT rank, step, dur_ns AS compute, 0 AS comm FROM kernel
            UNION ALL SELECT rank, step, 0, dur_ns FROM comm_op WHERE NOT is_fused)
        WHERE step NOT NULL GROUP BY ALL ORDER BY ALL"""
    return store.query(query, ranks=ranks, by_rank=True)


@remembered
def _costs(
    store: Store, ranks: list[int], batches: dict[int, int], levels: list[str], causes: bool, timed: bool
) -> pd.DataFrame:
    keys = ", ".join(f"level{i}" for i in range(len(levels)))
    steps = pa.table({"step": list(batches), "batch": list(batches.values())})
    comm_rows = _by_levels("comm_op", levels)
    comm = stacked(store.per_rank(_comm_costs, comm_rows, timed, ranks=ranks, label="Comparing"))
    selects = [
        f"""SELECT rank, '{COMPUTE}' AS part, {keys}, step, dur_ns AS ns, 1 AS count
        FROM ({_by_levels("kernel", levels)})"""
    ]
    if causes:
        sums = ", ".join(f'sum({column}) AS "{cause}"' for cause, column in CAUSES.items())
        selects.append(f"""SELECT rank, '{IDLE}' AS part, level0, step, ns::BIGINT AS ns, 0 AS count FROM (
            UNPIVOT (SELECT rank, step, {sums} FROM idle GROUP BY 1, 2)
            ON COLUMNS(* EXCLUDE (rank, step)) INTO NAME level0 VALUE ns)
            SEMI JOIN (SELECT rank, step FROM step_time WHERE compute_ns + comm_ns > 0) USING (rank, step)
            WHERE ns > 0""")
    totals = "batch, sum(ns)::BIGINT AS ns, sum(count)::BIGINT AS count"
    found = store.arrow(
        f"""SELECT rank, part, {keys}, {totals}
        FROM ({" UNION ALL BY NAME ".join(selects)}) JOIN batches USING (step) GROUP BY ALL""",
        ranks=ranks,
        tables={"batches": steps},
        by_rank=True,
    )
    return store.query(
        f"""SELECT part, {keys}, {totals} FROM (FROM found UNION ALL BY NAME
            SELECT '{COMMUNICATION}' AS part, {keys}, batch, ns, 1 AS count FROM comm JOIN batches USING (step))
        GROUP BY ALL""",
        tables={"found": found, "comm": comm, "batches": steps},
    )


def _by_levels(table: str, levels: list[str]) -> str:
    """SQL for the rows of `kernel` or `comm_op`, with a column for each level."""
    key, side = TABLES[table].key.name, int(table == "comm_op")
    cells = ", ".join(f"{LEVELS[level][side]} AS level{i}" for i, level in enumerate(levels))
    origins = ""
    if traced := ", ".join(level for level in levels if level in ATTRIBUTED):
        origins = f"""LEFT JOIN (SELECT rank, id AS {key}, {traced} FROM attribution WHERE kind = '{table}')
            USING (rank, {key})"""
    return f"SELECT rank, {key}, {cells}, step, start_ns, dur_ns FROM {table} {origins}"


def longest_work(scope: Scope, part: str, names: dict[str, str]) -> pd.DataFrame:
    """The longest kernels, or communication ops, that have these names at these levels."""
    names = {level: name for level, name in names.items() if name != NOT_RECORDED} or {"type": NOT_RECORDED}
    blanks = [UNNAMED.get(level, NOT_RECORDED) for level in names]
    tests = " AND ".join(f"coalesce(level{i}, {literal(blank)}) = $name{i}" for i, blank in enumerate(blanks))
    rows = _by_levels("kernel" if part == COMPUTE else "comm_op", list(names))
    return scope.store.query(
        f"SELECT * {scope.rows(f'({rows})')} AND {tests} ORDER BY dur_ns DESC, rank, start_ns LIMIT {MOST_PLACES}",
        {f"name{i}": name for i, name in enumerate(names.values())},
        ranks=scope.ranks,
    )


def _comm_costs(job: RankJob, query: str, timed: bool) -> pa.Table:
    """The communication ops, with `ns` as their time in which no kernel ran."""
    ops = job.shared(query)
    starts, durations = (ops[name].fill_null(0).to_numpy() for name in ("start_ns", "dur_ns"))
    hidden = computing(job).covered(starts, starts + durations) if timed and len(ops) else 0
    return ops.append_column("ns", [durations - hidden])
