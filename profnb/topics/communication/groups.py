"""Communication groups: who is in them, who is missing, and what each kind of parallelism costs."""

from __future__ import annotations

import pandas as pd
import pyarrow as pa

from profnb.formats.communicating import GROUP, KERNEL_GROUPS
from profnb.query.analysis import analysis
from profnb.query.intervals import Intervals
from profnb.query.scope import Scope, among
from profnb.store import RankJob, Selection, Store, remembered, stacked
from profnb.store.engine import to_frame
from profnb.store.selection import spell
from profnb.topics.communication.tables import computing

#: Apart from the other columns, so that only questions about steps pay for reading launches.
OP_STEPS = "(SELECT rank, op_id, step FROM comm_op)"
_KERNEL_DIMENSION = " ".join(f"WHEN '{group}' THEN '{dimension}'" for dimension, group in KERNEL_GROUPS.items())
#: `comm_op` with `group_name` filled in and a `dimension`. A group of unknown kind is named by its three digits.
#: `known_size` may be too small; `exact_size` is NULL unless it is recorded.
DESCRIBED_OPS = rf"""(
    SELECT o.*, coalesce(g.dimension, CASE group_name {_KERNEL_DIMENSION} END,
            'group ' || coalesce(nullif(regexp_extract(name, '__(\d+)_', 1), ''), '?')) AS dimension,
        coalesce(len(g.members), o.group_size) AS exact_size, coalesce(exact_size, g.least_size) AS known_size
    FROM (SELECT rank, op_id, name, op_type, {GROUP} AS group_name, data_type, count, moved_bytes, group_size,
        start_ns, dur_ns FROM comm_op WHERE start_ns NOT NULL) o
    LEFT JOIN comm_group g USING (rank, group_name))"""


@analysis
@remembered
def comm_groups(profile: Store) -> pd.DataFrame:
    """The groups that communicated, one row each.

    Columns:
        group_name, dimension: the communicator, and its kind of parallelism where recorded.
        size: its members: as recorded, or at least as many as the capture shows.
        loaded, ranks: how many of them this profile has, and which.
        count: ops per rank.
    """
    frame = profile.query(f"""
        SELECT group_name, min(dimension) AS dimension, greatest(max(known_size), count(DISTINCT rank)) AS size,
            count(DISTINCT rank) AS loaded, list(DISTINCT rank) AS ranks, count(*) // loaded AS count
        FROM {DESCRIBED_OPS} GROUP BY group_name ORDER BY dimension, min(rank), group_name""")
    return frame.assign(ranks=[spell(ranks) for ranks in frame["ranks"]])


@analysis
@remembered
def missing_ranks(profile: Store) -> pd.DataFrame:
    """The ranks of the job that this profile lacks.

    `attrs` has `job_size`, the least that the capture shows, `is_recorded`: whether it records group sizes at all,
    and `is_exact`: whether it records the size of the job itself.

    Columns:
        rank: its number in the job.
    """

    query = """SELECT greatest((SELECT max(greatest(least_size, list_max(members) + 1)) FROM comm_group),
        (SELECT max(group_size) FROM comm_op)) AS size,
        EXISTS (FROM comm_group WHERE group_name IS NULL OR (dimension = 'default_group' AND members NOT NULL))"""
    recorded, is_exact = profile.arrow(query).to_pylist()[0].values()
    loaded = {
        rank.rank if rank.source.recorded_rank is None else rank.source.recorded_rank for rank in profile.registry
    }
    size = max(recorded or 0, max(loaded) + 1)
    frame = pd.DataFrame({"rank": sorted(set(range(size)) - loaded)}, dtype="int64")
    frame.attrs = {"job_size": size, "is_recorded": recorded is not None, "is_exact": is_exact}
    return frame


def missing_note(profile: Store) -> str:
    """A sentence on the ranks that are, or may be, missing; empty if the job is complete."""
    missing, effect = missing_ranks(profile), "Time spent waiting for them counts as transfer."
    size = missing.attrs["job_size"]
    if len(missing):
        of = f"{size - len(missing):,} of {'' if missing.attrs['is_exact'] else 'at least '}{size:,}"
        return f"Only {of} ranks are loaded; missing: {spell(missing['rank'].tolist())}. {effect}"
    if not missing.attrs["is_recorded"]:
        return f"The capture does not record the job's size, so ranks above {size - 1} may be missing. {effect}"
    return ""


@analysis
@remembered
def exposed_comm(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Communication by parallel dimension, one row per rank and dimension. Dimensions may overlap in time.

    Columns:
        rank, dimension: the key. Without `parallel_group_info`, each group is a dimension.
        count: ops.
        comm_ns, exposed_comm_ns: time in which one of them ran, and in which no kernel ran beside it.
        step_share: the exposed time over the time of the steps. Ops outside every step do not count in any column.
    """
    profile.need_times()
    scope = Scope.of(profile, ranks, steps).within_steps()
    found = profile.per_rank(_by_dimension, among("step", scope.steps), ranks=scope.ranks, label="Measuring overlap")
    return to_frame(stacked(found))


def _by_dimension(job: RankJob, in_steps: str) -> pa.Table:
    ops = job.shared(f"""SELECT rank, dimension, start_ns, dur_ns FROM {DESCRIBED_OPS}
        JOIN {OP_STEPS} USING (rank, op_id) WHERE {in_steps}""")
    steps = job.shared(f"SELECT rank, step_ns FROM step_time WHERE {in_steps}")
    compute, total, rows = computing(job), steps["step_ns"].to_numpy().sum(), []
    dimensions = ops["dimension"].to_numpy()
    for dimension in sorted(set(dimensions)):
        own = ops.filter(dimensions == dimension)
        busy = Intervals.of(own)
        exposed = (busy - compute).length
        rows.append((dimension, len(own), busy.length, exposed, exposed / total if total else None))
    types = {"dimension": "string", "count": "int64", "comm_ns": "int64", "exposed_comm_ns": "int64"}
    schema = pa.schema({**types, "step_share": "float64"})
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
