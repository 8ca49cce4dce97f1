"""Adding rebuilt ops to a rank database."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

from profnb.formats.ascend_db.mstx2commop.rebuild import Op, data_types
from profnb.formats.sqlite import files

INVALID_TYPE = 65535
COPY_MARK = int.from_bytes(b"pnb1", "big")  # the `application_id` of a converted copy
CREATE = """CREATE TABLE COMMUNICATION_OP (opId INTEGER PRIMARY KEY, opName INTEGER, startNs INTEGER, endNs INTEGER,
    connectionId INTEGER, groupName INTEGER, relay INTEGER, retry INTEGER, dataType INTEGER, algType INTEGER,
    count NUMERIC, opType INTEGER)"""


def add_table(path: Path, ops: list[Op], *, mark: bool = False) -> None:
    """Write COMMUNICATION_OP and its strings in one transaction. The file may have the table, but no rows in it."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.text_factory = partial(str, errors="replace")
        db.execute("BEGIN IMMEDIATE")
        types = data_types(db)
        invalid = types.get("INVALID_TYPE", INVALID_TYPE)
        ids = dict(db.execute("SELECT value, id FROM STRING_IDS ORDER BY id DESC"))
        texts = [*(op.message.op_type for op in ops), *(op.name for op in ops), *(op.message.group for op in ops)]
        (first,) = db.execute("SELECT max(id) + 1 FROM STRING_IDS").fetchone()
        new = list(enumerate((text for text in dict.fromkeys(texts) if text not in ids), first))
        ids.update((text, number) for number, text in new)
        db.executemany("INSERT INTO STRING_IDS (id, value) VALUES (?, ?)", new)
        db.execute("DROP TABLE IF EXISTS COMMUNICATION_OP")
        db.execute(CREATE)
        rows = []
        for number, (name, start, end, connection, _, message) in enumerate(ops):
            data_type = types.get(message.data_type.upper(), invalid)
            what = (ids[message.group], data_type, message.elements, ids[message.op_type])
            rows.append((number, ids[name], start, end, connection, *what))
        db.executemany("INSERT INTO COMMUNICATION_OP VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, ?, NULL, ?, ?)", rows)
        if mark:
            db.execute(f"PRAGMA application_id = {COPY_MARK}")
        db.execute("COMMIT")


def write_copy(path: Path, copy: Path, ops: list[Op]) -> None:
    files.snapshot(path, copy)
    add_table(copy, ops, mark=True)


def step_ranges(db: sqlite3.Connection) -> dict[int, tuple[int, int]]:
    """Each step's start and end."""
    rows = db.execute("SELECT id, startNs, endNs FROM STEP_TIME") if "STEP_TIME" in files.table_names(db) else ()
    return {step: (start, end) for step, start, end in rows if isinstance(start, int) and isinstance(end, int)}
