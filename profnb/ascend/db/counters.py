"""The counter tables of the SQLite export, declared once and read into `reading`."""

from __future__ import annotations

from typing import NamedTuple

from profnb.ascend.db.attached import AttachedDb
from profnb.model.sqltext import identifier, literal


class Counter(NamedTuple):
    family: str
    values: dict[str, str]  # column: unit
    keys: tuple[str, ...] = ()  # columns that tell series apart, as `AttachedDb.rows` spells them


COUNTERS = {
    "AICORE_FREQ": Counter("AI Core frequency", {"freq": "MHz"}, ("dieId?",)),
    "HBM": Counter("HBM", {"bandwidth": "B/s"}, ("hbmId", "type$")),
}


def reading(db: AttachedDb) -> str | None:
    selects = []
    for table, counter in COUNTERS.items():
        keys = [identifier(key.split("@")[0].rstrip("$?")) for key in counter.keys]
        for column, unit in counter.values.items():
            if db.has(table, column):
                rows = db.rows(table, f"timestampNs {column}:real {' '.join(counter.keys)}")
                selects.append(f"""SELECT {literal(counter.family)} AS family, {literal(unit)} AS unit,
                    concat_ws(' ', {", ".join([*keys, literal(column)])}) AS series,
                    timestampNs AS ts_ns, {identifier(column)} AS value FROM {rows} WHERE timestampNs > 0""")
    return " UNION ALL ".join(selects) or None
