"""Collects rows for all ranks at once, then hands each rank its own."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from profnb.synthetic.schema import COLUMNS, FIRST_STRING_ID, HOST_ONLY

NULL = np.iinfo(np.int64).min


class Recording:
    """A cell is one value for all ranks, or an array with a value for each."""

    def __init__(self, ranks: int, omitted: Collection[str]) -> None:
        self.ranks = ranks
        self.omitted = omitted
        self.rows: dict[str, list[tuple]] = defaultdict(list)

    def add(self, table: str, present: np.ndarray | bool, cells: tuple) -> None:
        if table not in self.omitted:
            self.rows[table].append((present, *cells))


class Tables:
    """A finished recording, by column. Takes over the recording's rows."""

    def __init__(self, recording: Recording) -> None:
        self._ranks = recording.ranks
        self._codes: dict[str, int] = {}
        self._tables = {}
        for table in list(recording.rows):
            present, *columns = zip(*recording.rows.pop(table), strict=True)
            self._tables[table] = (
                self._matrix(present, bool),
                [
                    (kind, self._column(kind, cells))
                    for kind, cells in zip(COLUMNS[table].values(), columns, strict=True)
                ],
            )
        self._texts = np.array(list(self._codes), object)

    def _column(self, kind: str, cells: Sequence) -> np.ndarray:
        if kind in FIRST_STRING_ID:
            cells = [self._encode(cell) for cell in cells]
        return self._matrix([NULL if cell is None else cell for cell in cells], float if kind == "real" else np.int64)

    def _encode(self, cell: Any) -> Any:
        if isinstance(cell, str):
            return self._codes.setdefault(cell, len(self._codes))
        return None if cell is None else np.array([self._encode(text) for text in cell])

    def _matrix(self, cells: Sequence, dtype: type) -> np.ndarray:
        """Ranks by rows; a column that is the same on all ranks is stored once."""
        if not any(isinstance(cell, np.ndarray) for cell in cells):
            return np.broadcast_to(np.array(cells, dtype), (self._ranks, len(cells)))
        matrix: np.ndarray = np.empty((self._ranks, len(cells)), dtype)
        for row, cell in enumerate(cells):
            matrix[:, row] = cell
        return matrix

    def of_rank(self, rank: int, origin_ns: int, pid: int) -> dict[str, Iterable[tuple]]:
        """The rank's tables that have rows. String ids and connections differ between ranks, as in real files."""
        tables = {
            table: [(kind, matrix[rank][present[rank]]) for kind, matrix in columns]
            for table, (present, columns) in self._tables.items()
            if present[rank].any()
        }
        strings: list[tuple] = []
        string_ids = {}
        for space, first in FIRST_STRING_ID.items():
            codes = [values for columns in tables.values() for kind, values in columns if kind == space]
            used = np.unique(np.concatenate([[NULL], *codes]))[1:]
            used = np.roll(used, rank)
            string_ids[space] = np.zeros(len(self._texts), np.int64)
            string_ids[space][used] = np.arange(first, first + len(used))
            strings += enumerate(self._texts[used], first)

        def localize(kind: str, values: np.ndarray) -> list:
            missing = values == NULL
            if kind in string_ids:
                values = string_ids[kind][np.maximum(values, 0)]
            elif kind.endswith("time"):
                values = values + origin_ns
            elif kind.endswith("link"):
                values = np.where(values < HOST_ONLY, values + 13 * (rank % 64), values)
            elif kind == "thread":
                values = (pid << 32) + pid + values
            return (np.where(missing, np.array(None), values) if missing.any() else values).tolist()

        rows = {
            table: zip(*(localize(*column) for column in columns), strict=True) for table, columns in tables.items()
        }
        return {**rows, "STRING_IDS": strings}
