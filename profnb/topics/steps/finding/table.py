"""The table `step`: the profiler's steps, or else those that are found, or else the whole capture."""

from __future__ import annotations

from contextlib import closing

import numpy as np
import pyarrow as pa

from profnb.model.schema import RANK
from profnb.model.sqltext import integers, no_rows
from profnb.model.steps import PROFILER, STEP_COLUMNS, WHOLE_CAPTURE
from profnb.store import Job, RankJob, stacked
from profnb.store.failures import Unreadable
from profnb.store.pieces import stage
from profnb.topics.layers.sequence import Ints
from profnb.topics.steps.finding.numbering import first_number


def step(job: Job) -> str:
    recorded = job.reader.select("step") if job.has("step") and job.settings.step is None else None
    rows = job.with_rank(recorded or no_rows([RANK, *STEP_COLUMNS]), STEP_COLUMNS)
    stage(job, "marked_steps", f"SELECT * REPLACE ('{PROFILER}' AS found_by) FROM ({rows})")
    if job.settings.step is not False and (undivided := _undivided(job)):
        job.connection.register("found_steps", stacked(job.each(_numbered, _reference(job))))
        job.connection.execute(f"""INSERT INTO marked_steps BY NAME
            FROM ({job.with_rank("FROM found_steps", STEP_COLUMNS)}) WHERE rank IN ({integers(undivided)})""")
    if undivided := _undivided(job):
        return f"FROM marked_steps UNION ALL BY NAME {_whole_captures(job, undivided)}"
    return "FROM marked_steps"


def _undivided(job: Job) -> list[int]:
    divided = {rank for (rank,) in job.rows("SELECT DISTINCT rank FROM marked_steps WHERE dur_ns NOT NULL")}
    return [rank.rank for rank in job.ranks if rank.rank not in divided]


def _numbered(job: RankJob, reference_ns: Ints) -> pa.Table:
    rows = job.shared("FROM found_step ORDER BY start_ns")
    if not len(rows) or rows["is_numbered"][0].as_py():
        return rows
    ends_ns = rows["start_ns"].to_numpy() + rows["dur_ns"].to_numpy()
    numbers = first_number(ends_ns, reference_ns) + np.arange(len(rows))
    return rows.drop_columns("step").append_column("step", [numbers])


def _reference(job: Job) -> Ints:
    """When the steps that were found on the profile's first rank end."""
    pack = job.settings.first_pack
    if pack is None or not job.is_numbered_by_first_rank:
        return np.zeros(0, np.int64)
    query = f"SELECT start_ns + dur_ns FROM found_step WHERE rank = {pack.ranks[0].rank} ORDER BY start_ns"
    if pack.key == job.pack.key:
        return job.arrow(query)[0].to_numpy()
    try:
        with closing(Job.of(pack, pack.ranks, job.settings)) as first:
            return first.arrow(query)[0].to_numpy()
    except Unreadable:  # that rank's own job reports it
        return np.zeros(0, np.int64)


def _whole_captures(job: Job, ranks: list[int]) -> str:
    spans = [
        f"({rank.rank}, {rank.source.start_ns or 'NULL'}::BIGINT, {rank.source.end_ns or 'NULL'}::BIGINT)"
        for rank in job.ranks
        if rank.rank in ranks
    ]
    return f"""
        SELECT rank, 0 AS step, '{WHOLE_CAPTURE}' AS found_by, if(sum_ns IS NULL, begun_ns, first_ns) AS start_ns,
            coalesce(last_ns - first_ns, sum_ns, ended_ns - begun_ns, 0) AS dur_ns
        FROM (VALUES {", ".join(spans)}) spans(rank, begun_ns, ended_ns)
        LEFT JOIN (SELECT rank, min(start_ns) AS first_ns, max(start_ns + dur_ns) AS last_ns, sum(dur_ns) AS sum_ns
            FROM (SELECT rank, start_ns, dur_ns FROM kernel UNION ALL SELECT rank, start_ns, dur_ns FROM comm_op)
            GROUP BY rank) USING (rank)"""
