"""Durations counted by kind, which is all that statistics need."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from profnb.formats.ascend_db import device, host
from profnb.formats.ascend_db.rows import Db
from profnb.model import TABLES
from profnb.store.shortcuts import unbuilt

if TYPE_CHECKING:
    from profnb.store.job import Builder, Job

#: The counted form of each table that has one.
COUNTED = {"kernel": "kernel_cost", "api_call": "api_cost"}


def counted(job: Job, table: str, from_db: Callable[[Db], str]) -> str:
    """From the capture where that saves time, and from the whole table where that is built or costs the same."""
    if db := unbuilt(job, table):
        return from_db(db)
    kind = ", ".join(column.name for column in TABLES[COUNTED[table]].columns[:-1])
    return f"SELECT rank, {kind}, count(*) AS calls FROM {table} GROUP BY ALL"


BUILDERS: dict[str, Builder] = {
    "kernel_cost": partial(counted, table="kernel", from_db=partial(device.kernel, counted=True)),
    "api_cost": partial(counted, table="api_call", from_db=host.api_cost),
}
