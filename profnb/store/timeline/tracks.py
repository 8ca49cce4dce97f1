"""The lanes of a family, and the samples of counter lanes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from profnb.model.sqltext import literal
from profnb.model.timeline import COUNTER, TRACK
from profnb.store import engine
from profnb.store.timeline.families import FAMILIES, Family

if TYPE_CHECKING:
    from profnb.store.job import RankJob

#: Times below this are not Unix times. Among Unix times they are faults, which must not stretch a lane.
UNIX_CLOCK_NS = 10**17


def track_file(job: RankJob, family: Family, rows: str | None = None) -> Path:
    """`rows` is `family.sql(job)`, for a caller that has it."""

    def lanes() -> str:
        order = family.order or ", ".join(family.keys) or "1"
        return f"""
            SELECT {family.first_id(job.rank.rank)} + row_number() OVER (ORDER BY {order}) AS track_id,
                {family.lane_name} AS name, {literal(family.kind)} AS kind, {literal(family.section)} AS section,
                {family.derived} AS derived, lanes.*
            FROM (SELECT {"".join(f"{key}, " for key in family.keys)} count(start_ns) AS count,
                    coalesce(min(if(start_ns > {UNIX_CLOCK_NS}, start_ns, NULL)), min(start_ns)) AS start_ns,
                    max(start_ns + dur_ns) AS end_ns
                FROM ({rows or family.sql(job)}) GROUP BY ALL HAVING count(*) > 0) lanes
            ORDER BY track_id"""

    return job.save(f"track-{family.kind}", lanes, TRACK.columns)


def on_tracks(job: RankJob, family: Family, rows: str) -> str:
    """The family's rows as `r`, each beside its lane `t`."""
    same = [f"r.{key} IS NOT DISTINCT FROM t.{'name' if key == 'series' else key}" for key in family.keys]
    return f"({rows}) r JOIN {engine.scan([track_file(job, family, rows)])} t ON {' AND '.join(same) or 'true'}"


def counter_file(job: RankJob) -> Path:
    def samples() -> str:
        family = FAMILIES["counter"]
        return f"""SELECT track_id, r.start_ns AS ts_ns, value FROM {on_tracks(job, family, family.sql(job))}
            WHERE ts_ns NOT NULL ORDER BY ALL"""

    return job.save("counter", samples, COUNTER.columns)
