"""The `counter` table's file, written a stretch of time at a time so that memory stays bounded."""

from __future__ import annotations

from pathlib import Path

import pyarrow as pa

from profnb.query import nesting
from profnb.store.job import RankJob
from profnb.topics.timeline.tables.families import FAMILIES
from profnb.topics.timeline.tables.stacking import stretches, writer
from profnb.topics.timeline.tables.tracks import on_tracks

SORTED_ROWS = 4_000_000
SCHEMA = pa.schema({"rank": pa.int64(), "track_id": pa.int64(), "ts_ns": pa.int64(), "value": pa.float64()})


def counter_file(job: RankJob) -> Path:
    """Each row group holds one lane, and a lane's samples are in order of time."""

    def write(draft: Path) -> None:
        family = FAMILIES["counter"]
        rows = family.sql(job)
        query = f"""SELECT track_id, r.start_ns AS ts_ns, value FROM {on_tracks(job, family, rows)}
            WHERE r.start_ns >= $first AND r.start_ns < $until ORDER BY ALL"""
        with writer(draft, SCHEMA) as file:
            for first, until in stretches(job, rows, SORTED_ROWS):
                samples = job.arrow(query, first=first, until=until)
                samples = samples.add_column(0, "rank", pa.repeat(job.rank.rank, len(samples))).cast(SCHEMA)
                for lane in filter(len, nesting.groups(samples["track_id"].to_numpy())):
                    file.write_table(samples[lane[0] : lane[-1] + 1])

    return job.settings.cache.publish(job.path("counter"), write)
