"""The lanes of a family."""

from __future__ import annotations

from pathlib import Path

from profnb.formats.source import UNIX_CLOCK_NS
from profnb.model.sqltext import literal
from profnb.model.timeline import TRACK
from profnb.store import engine
from profnb.store.job import RankJob
from profnb.topics.timeline.tables.families import Family
from profnb.topics.timeline.words import worded


def track_file(job: RankJob, family: Family, rows: str | None = None) -> Path:
    """`rows` is `family.sql(job)`, for a caller that has it."""

    def lanes() -> str:
        platform = job.rank.source.platform
        order = family.order or ", ".join(family.keys) or "1"
        section = worded(family.section, platform)
        keys = "".join(f"{key}, " for key in family.keys)
        # Among Unix times, smaller ones are faults, which must not stretch a lane.
        return f"""
            SELECT {family.first_id(job.rank.rank)} + row_number() OVER (ORDER BY {order}) AS track_id,
                {worded(family.lane_name, platform)} AS name, {literal(family.kind)} AS kind,
                {literal(section)} AS section, {family.derived} AS derived, lanes.*
            FROM (SELECT {keys} count(start_ns) AS count,
                    coalesce(min(if(start_ns > {UNIX_CLOCK_NS}, start_ns, NULL)), min(start_ns)) AS start_ns,
                    max(start_ns + dur_ns) AS end_ns
                FROM ({rows or family.sql(job)}) GROUP BY ALL HAVING count(*) > 0) lanes
            ORDER BY track_id"""

    return job.save(f"track-{family.kind}", lanes, TRACK.columns)


def on_tracks(job: RankJob, family: Family, rows: str) -> str:
    """The family's rows as `r`, each beside its lane `t`."""
    same = [f"r.{key} IS NOT DISTINCT FROM t.{'name' if key == 'series' else key}" for key in family.keys]
    return f"({rows}) r JOIN {engine.scan([track_file(job, family, rows)])} t ON {' AND '.join(same) or 'true'}"
