"""Any frame, in the table that the views use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.errors import ProfnbError
from profnb.model.columns import INSTANTS
from profnb.query.arguments import one_of
from profnb.query.paging import matching
from profnb.ui.base import View
from profnb.ui.blocks import SEARCH, Controls, Heading
from profnb.ui.cells import is_missing
from profnb.ui.page import Block, TableState
from profnb.ui.table import Table

#: What `infer_dtype` calls a column of Python objects that can be sorted as they are.
SORTABLE = ("string", "empty", "boolean", "date", "datetime", "time", "timedelta")
NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


class FrameView(View):
    """A frame as a table that can be sorted, searched and saved. Its `frame` is the page on screen."""

    search = traitlets.Unicode()
    sort = traitlets.Unicode(None, allow_none=True)
    ascending = traitlets.Bool(False)
    page = traitlets.Int(1)
    page_size = traitlets.Int(15)

    def __init__(
        self,
        frame: pd.DataFrame | pd.Series,
        *,
        title: str = "",
        search: str = "",
        sort: str | None = None,
        ascending: bool = False,
        page_size: int = 15,
        **options: Any,
    ) -> None:
        """Show any DataFrame or Series in a table that can be sorted, searched and saved.

        Columns that end in `_ns`, `bytes` or `share` show with units. An index with a name or with labels shows as
        columns.

        Args:
            title: a heading above the table.
            search: keep the rows in which a column of text contains this, in any letter case.
            sort, ascending: the column to order by. By default the rows keep their order.
            page_size: rows on a page.
        """
        if not isinstance(frame, (pd.DataFrame, pd.Series)):
            raise ProfnbError(f"A table shows a pandas DataFrame or Series, not a {type(frame).__name__}.")
        self._rows = _flat(frame)
        self._title = title
        super().__init__(search=search, sort=sort, ascending=ascending, page_size=page_size, **options)

    def table_state(self, key: str) -> TableState:
        return TableState(self.sort, self.ascending, self.page)

    def set_table_state(self, key: str, state: TableState) -> None:
        with self.batch():
            self.sort, self.ascending, self.page = state

    @traitlets.observe("search")
    def _turn_to_first_page(self, _change: object) -> None:
        if self.shown:
            with self.quietly():
                self.page = 1

    def blocks(self) -> Iterator[Block | None]:
        rows = self._rows
        if self._title:
            yield Heading(self._title)
        yield Controls(SEARCH)
        if self.sort is not None:
            one_of(self.sort, list(rows), "sort")
        found = self.memo("found", self.search, self._found)
        yield Table("table", found, page_size=self.page_size, origin_ns=self.memo("origin", None, self._origin))

    def _found(self) -> pd.DataFrame:
        """A frame of numbers alone is searched in those."""
        rows = self._rows
        texts = [name for name in rows if not pd.api.types.is_numeric_dtype(rows[name])]
        return matching(rows, self.search.strip(), texts or list(rows)) if rows.size else rows

    def _origin(self) -> int:
        """Instants show as the time since the capture's start or, where the frame does not say, since its first."""
        rows = self._rows
        firsts = [rows[name].min() for name in rows.select_dtypes("number") if name in INSTANTS]
        earliest = min((first for first in firsts if not is_missing(first)), default=0)
        return int(rows.attrs.get("origin_ns", earliest))


def _flat(data: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """With the index as columns, a name of its own for each column, and only values that can be sorted."""
    frame = data.to_frame("value" if data.name is None else data.name) if isinstance(data, pd.Series) else data
    is_position = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    frame = frame.reset_index(drop=is_position, allow_duplicates=True)
    names, seen = [], Counter[str]()
    for column in frame.columns:
        parts = column if isinstance(column, tuple) else (column,)
        name = " ".join(str(part) for part in parts if part != "")
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    frame.columns = names
    for name in names:
        if frame[name].dtype == object:
            kind = pd.api.types.infer_dtype(frame[name])
            if kind in NUMBERS:
                frame[name] = pd.to_numeric(frame[name], dtype_backend="numpy_nullable")
            elif kind not in SORTABLE:
                frame[name] = frame[name].map(str, na_action="ignore")
    return frame
