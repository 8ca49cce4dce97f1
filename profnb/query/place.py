"""A place in the capture, passed whole from a table or a finding to the timeline."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

#: The model tables whose rows are slices, by the column that holds a row's id.
TABLE_OF_KEY = {"op_id": "comm_op", "task_id": "kernel", "call_id": "api_call", "host_op_id": "host_op"}


class Place(NamedTuple):
    """One row of a model table, which the timeline selects; or, without `table`, a stretch of a rank's time."""

    rank: int
    start_ns: int | None = None
    end_ns: int | None = None
    table: str | None = None  # such as `kernel`, `comm_op`, `api_call`, `host_op`, `mstx` or `step`
    row_id: int | None = None  # the value of that table's first column
    step: int | None = None

    @staticmethod
    def of(row: Mapping[str, Any]) -> Place:
        """The place of a result's row, which has `rank`, and may have times, a step and an id."""

        def number(name: str) -> int | None:
            return None if pd.isna(row.get(name)) else int(row[name])

        start, length = number("start_ns"), number("dur_ns")
        end = number("end_ns") if start is None or length is None else start + length
        key = next((key for key in TABLE_OF_KEY if number(key) is not None), None)
        if key is None:
            return Place(int(row["rank"]), start, end, step=number("step"))
        return Place(int(row["rank"]), start, end, TABLE_OF_KEY[key], number(key), number("step"))
