"""Lanes and what is drawn on them. Each table is the files of its families, which the timeline builds one by one."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from profnb.topics.timeline.tables import flows, tracks
from profnb.topics.timeline.tables.families import families_of

if TYPE_CHECKING:
    from profnb.store.job import RankBuilder, RankJob


def track(job: RankJob) -> list[Path]:
    return [tracks.track_file(job, family) for family in families_of(job.rank, job.settings)]


def slice_(job: RankJob) -> list[Path]:
    from profnb.topics.timeline.tables.stacking import slice_file

    return [slice_file(job, family) for family in families_of(job.rank, job.settings) if family.has_slices]


def counter(job: RankJob) -> list[Path]:
    from profnb.topics.timeline.tables.samples import counter_file

    return [counter_file(job)]


BUILDERS: dict[str, RankBuilder] = {
    "track": track,
    "slice": slice_,
    "counter": counter,
    "flow": lambda job: [flows.flow_file(job)],
}
