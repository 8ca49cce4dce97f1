"""The device events of a rank database that reach no answer."""

from __future__ import annotations

from profnb.formats.ascend_db import kernels
from profnb.formats.ascend_db.fields import GLOBAL_TASK
from profnb.formats.ascend_db.identity import device_work
from profnb.formats.sqlite.rows import Db
from profnb.model.sqltext import literal


def left_out(db: Db) -> str:
    selects = [*_without_tasks(db), *_of_other_devices(db)]
    if db.is_filled(kernels.INFO):
        reason = "the file has their times, which are in the table task, but no names"
        selects.append(_counted("kernels", reason, kernels.undescribed_tasks(db)))
    return " UNION ALL ".join(selects) or "SELECT 0 AS rank WHERE false"


def _counted(what: str, reason: str, rows: str, is_fault: str = "true") -> str:
    return f"""SELECT rank, {literal(what)} AS what, {literal(reason)} AS reason, count(*) AS count,
        {is_fault} AS is_fault FROM {rows} GROUP BY rank"""


def _without_tasks(db: Db) -> list[str]:
    """A graph is described whole, also where only a part of it runs."""
    if db.own:  # these tables do not say whose a row is
        return []
    tasks = db.rows("TASK", {"global_task_id": GLOBAL_TASK})
    is_eager = "rank NOT IN (SELECT rank FROM task WHERE model_id NOT NULL)"
    selects = []
    for what, table in {"kernels": kernels.INFO, "transfers": "COMMUNICATION_TASK_INFO"}.items():
        described = db.rows(table, {"global_task_id": GLOBAL_TASK})
        rows = f"{described} ANTI JOIN {tasks} USING (rank, global_task_id)"
        selects.append(_counted(what, "the file describes them, but has no record that they ran", rows, is_eager))
    return selects


def _of_other_devices(db: Db) -> list[str]:
    """Counted once for each file, on the first of its ranks."""
    if not db.own:
        return []
    ((rank, member),) = db.members.items()
    devices = device_work(member.sqlite)
    if db.source.device != min(work.device or 0 for work in devices if work.is_rank):
        return []
    selects = []
    for work in devices:
        if not work.is_rank:
            place = (
                "no known device" if work.device is None else f"device {work.device}, which the process only touched"
            )
            for what, count, is_fault in (("kernels", work.kernels, True), ("tasks", work.tasks - work.kernels, False)):
                if count:
                    selects.append(f"""SELECT {rank} AS rank, '{what}' AS what, 'they ran on {place}' AS reason,
                        {count} AS count, {is_fault} AS is_fault""")
    return selects
