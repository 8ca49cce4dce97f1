"""Conditions by which SQLite itself picks out the tasks and calls of a few stretches of time."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from profnb.formats.sqlite.files import read
from profnb.model.sqltext import integers

#: Time is cut into slots, of which a stretch of mean length covers about this many.
SLOTS = 8
OF_HOST = ("CANN_API", "PYTORCH_API")
OF_TASKS = ("TASK_PMU_INFO", "COMMUNICATION_TASK_INFO")
#: Has a row if TASK has an index that begins with its start, as a number.
TASKS_BY_START = """SELECT 1 FROM pragma_index_list('TASK') i, pragma_index_info(i.name) c, pragma_table_info('TASK') t
    WHERE c.seqno = 0 AND c.name = 'startNs' AND t.name = c.name AND upper(t.type) = 'INTEGER'"""

Stretches = Sequence[tuple[int, int]]


def conditions(db: sqlite3.Connection, stretches: Stretches) -> dict[str, str]:
    """By table."""
    tasks = _by_index(stretches) if stretches and read(db, TASKS_BY_START) else _by_slot(stretches)
    described = f"globalTaskId IN (SELECT globalTaskId FROM TASK WHERE {tasks})"
    return {"TASK": tasks} | dict.fromkeys(OF_HOST, _by_slot(stretches)) | dict.fromkeys(OF_TASKS, described)


def _by_index(stretches: Stretches) -> str:
    values = ", ".join(f"({start}, {end})" for start, end in stretches)
    return f"rowid IN (SELECT t.rowid FROM (VALUES {values}) CROSS JOIN TASK t ON startNs BETWEEN column1 AND column2)"


def _by_slot(stretches: Stretches) -> str:
    """Looking up a row's slot takes the same time however many stretches there are."""
    width = sum(end - start for start, end in stretches) // (SLOTS * max(len(stretches), 1)) + 1
    slots = {slot for start, end in stretches for slot in range(start // width, end // width + 1)}
    return f"CAST(startNs AS INTEGER) / {width} IN ({integers(sorted(slots))})"
