"""The lean form of `kernel`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.ascend.db import device
from profnb.ascend.db.attached import AttachedDb

if TYPE_CHECKING:
    from profnb.store.job import Builder, RankJob


def kernel_cost(job: RankJob) -> str:
    """From the capture where that saves time, and from `kernel` where that is built or costs the same."""
    if job.ready("kernel") is None and isinstance(job.reader, AttachedDb):
        return device.kernel(job.reader, ids=False)
    return "SELECT name, op_type, core, inferred, input_shapes, dur_ns FROM kernel"


BUILDERS: dict[str, Builder] = {"kernel_cost": kernel_cost}
