"""What links device work to its causes. The builders load numpy, so they are imported on first use."""

from __future__ import annotations

import importlib
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from profnb.store.job import Builder, Job


def _build(module: str, table: str, job: Job) -> Any:
    return getattr(importlib.import_module(f"profnb.topics.host.tables.{module}"), table)(job)


BUILDERS: dict[str, Builder] = {
    table: partial(_build, module, table)
    for table, module in {"attribution": "origins", "stall": "idle", "idle": "idle"}.items()
}
