"""Lanes and what is drawn on them. Each table is the files of its families, which the timeline builds one by one."""

from __future__ import annotations

from pathlib import Path

from profnb.store.job import RankBuilder, RankJob
from profnb.topics.timeline.tables.families import families_of
from profnb.topics.timeline.tables.flows import flow_file
from profnb.topics.timeline.tables.samples import counter_file
from profnb.topics.timeline.tables.stacking import slice_file
from profnb.topics.timeline.tables.tracks import track_file


def track(job: RankJob) -> list[Path]:
    return [track_file(job, family) for family in families_of(job.rank.source)]


def slice_(job: RankJob) -> list[Path]:
    return [slice_file(job, family) for family in families_of(job.rank.source) if family.has_slices]


def counter(job: RankJob) -> list[Path]:
    return [counter_file(job)]


def flow(job: RankJob) -> list[Path]:
    return [flow_file(job)]


BUILDERS: dict[str, RankBuilder] = {
    "track": track,
    "slice": slice_,
    "counter": counter,
    "flow": flow,
}
