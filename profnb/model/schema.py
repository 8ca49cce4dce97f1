"""How a model table is described."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

INT, REAL, TEXT, BOOL = "BIGINT", "DOUBLE", "VARCHAR", "BOOLEAN"


class Column(NamedTuple):
    name: str
    type: str
    meaning: str


RANK = Column("rank", INT, "The rank, as in `run.ranks`")
START = Column("start_ns", INT, "Start, in Unix nanoseconds")
DURATION = Column("dur_ns", INT, "Duration")


@dataclass(frozen=True, eq=False)
class Table:
    """A table of the model. Every table also has `rank`.

    Columns that need another scan are in `parts`, built only for queries that name them. A part's rows
    are matched to the table's on its first column. `recorded_by` names the profiler option that records
    a table read from the capture; a table without it is derived from other tables.
    """

    name: str
    row: str
    columns: list[Column]
    parts: dict[str, list[Column]] = field(default_factory=dict)
    recorded_by: str = ""
    counts: str = ""  # the table whose rows it counts by kind, read from the capture where that is quicker
    visible: str = "true"  # SQL for the stored rows that queries see

    @cached_property
    def all_columns(self) -> list[Column]:
        return [RANK, *self.columns, *(column for part in self.parts.values() for column in part)]

    @property
    def key(self) -> Column:
        return self.columns[0]

    @property
    def is_read(self) -> bool:
        """Whether its rows come from the capture's own files."""
        return bool(self.recorded_by or self.counts)

    @property
    def is_timed(self) -> bool:
        return DURATION in self.columns

    def parts_with(self, names: set[str]) -> frozenset[str]:
        return frozenset(part for part, columns in self.parts.items() if any(c.name in names for c in columns))
