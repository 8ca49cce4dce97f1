"""The slice that a place in the capture stands for."""

from __future__ import annotations

from profnb.query.place import Place
from profnb.store import Store
from profnb.store.job import RankJob
from profnb.topics.timeline.detail import Facts, rows_with_ids
from profnb.topics.timeline.tables.families import COMM_NUMBER, STEP_NUMBER, families_of

#: The kinds of lane in which a model table's rows can lie.
KINDS_OF_TABLE = {
    "kernel": ("stream",),
    "comm_kernel": ("stream",),
    "task": ("stream", "task"),
    "comm_task": ("plane", "stream", "task"),
    "comm_op": ("comm",),
    "api_call": ("cann",),
    "host_op": ("framework", "python"),
    "mstx": ("mstx",),
    "ccu": ("ccu",),
    "step": ("step",),
}
#: In other tables a slice's number is the row's id.
NUMBERS = {
    "comm_op": f"SELECT {COMM_NUMBER} FROM comm_op QUALIFY op_id = $id",
    "step": f"SELECT {STEP_NUMBER} FROM step QUALIFY step = $id",
}


def slices_at(profile: Store, place: Place) -> list[Facts]:
    """The place's slice, or nothing if no lane shows its row."""
    return profile.per_rank(_slices_at, place, ranks=place.rank, label="Finding the slice")[place.rank]


def _slices_at(job: RankJob, place: Place) -> list[Facts]:
    if place.table not in KINDS_OF_TABLE or place.row_id is None:
        return []
    numbers = [place.row_id]
    if place.table in NUMBERS:
        numbers = [number for (number,) in job.rows(NUMBERS[place.table], id=place.row_id)]
    families = {family.kind: family for family in families_of(job.rank.source)}
    for kind in KINDS_OF_TABLE[place.table]:
        if kind in families and numbers:
            ids = [families[kind].first_id(place.rank) + number for number in numbers]
            near = None if place.start_ns is None else (place.start_ns, place.end_ns or place.start_ns)
            # A result's times need not be its row's own, such as where it counts from a launch.
            if found := rows_with_ids(job, families[kind], ids, near) or rows_with_ids(job, families[kind], ids, None):
                return found
    return []
