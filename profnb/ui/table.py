"""The table block: sortable headers, pages, bars, coloured differences and CSV export."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from profnb.errors import ProfnbError
from profnb.query.export import csv_text
from profnb.query.paging import ordered_page, paged
from profnb.ui.cells import Col, is_missing
from profnb.ui.page import Html, Page, tag

if TYPE_CHECKING:
    from profnb.ui.base import View

EXPORT_ROWS = 500
STATIC_ROWS = 100
ROW_BYTES = 1200
DOWNLOAD_ROWS = 500_000
CELL_CHARACTERS = 400
BADGES = {"status"}


class Download(NamedTuple):
    """A callback's result that the browser saves as a file."""

    name: str
    content: bytes


class TableState(NamedTuple):
    sort: str | None = None
    ascending: bool = False
    page: int = 1


#: Rows in the order of a column (None: their own), on a page of some size (None: all), labelled as by `paged`.
Fetch = Callable[[str | None, bool, int | None, int | None], pd.DataFrame]


@dataclass
class Table:
    """Shows a frame, or rows fetched a page at a time. The view keeps its sort and page under `key`.

    `on_click` gets the clicked row as a dict. `sort` names the column that the rows come sorted by, descending.
    """

    key: str
    rows: pd.DataFrame | Fetch
    columns: Sequence[Col | str] | None = None
    on_click: Callable[[dict[str, Any]], object] | None = None
    sort: str | None = None
    page_size: int = 15
    empty: str = "Nothing to show."
    origin_ns: int = 0
    sortable: bool = True
    footer: bool = True
    decorate: Callable[[pd.DataFrame], pd.DataFrame] | None = None  # changes how rows read, not `frame`
    _served: tuple[TableState, pd.DataFrame] | None = None

    def fetch(self, state: TableState, page: int | None, page_size: int | None) -> pd.DataFrame:
        if callable(self.rows):
            return self.rows(state.sort, state.ascending, page, page_size)
        if state.sort and state.sort in self.rows:
            return ordered_page(self.rows, state.sort, state.ascending, page, page_size)
        return paged(self.rows, page, page_size)

    def on_screen(self, view: View) -> pd.DataFrame:
        state = view.table_state(self.key)
        if self._served is None or self._served[0] != state:
            self._served = state, self.fetch(state, state.page, self.page_size)
        return self._served[1]

    def html(self, page: Page) -> Html:
        view = page.view
        state, rows = view.table_state(self.key), self.on_screen(view)
        if not page.live:
            rows = self._to_save(page, state, rows)
        if rows.empty:
            return tag("div", self.empty, class_="pn-empty")
        columns = [Col(c) if isinstance(c, str) else c for c in self.columns or map(str, rows)]
        columns = [column for column in columns if column.name in rows]
        action = None
        if on_click := self.on_click:
            action = page.action(f"{self.key}.row", lambda i: on_click({c: rows[c].iloc[int(i)] for c in rows}))
        shown = self.decorate(rows) if self.decorate else rows
        numbers = {name for name, dtype in rows.dtypes.items() if _is_number(dtype)}
        cells = zip(*(self._cells(page, c, shown[c.name], c.name in numbers) for c in columns), strict=True)
        body = (
            tag("tr", *row, data_action=action, data_value=action and i, tabindex=action and 0)
            for i, row in enumerate(cells)
        )
        head = tag("tr", *(self._header(page, column, state, column.name in numbers) for column in columns))
        table = tag("table", tag("thead", head), tag("tbody", *body))
        footer = self._footer(page, rows, state) if self.footer or rows.attrs["pages"] > 1 else None
        return tag("div", tag("div", table, class_="pn-scroll"), footer, class_="pn-table", data_table=self.key)

    def _to_save(self, page: Page, state: TableState, rows: pd.DataFrame) -> pd.DataFrame:
        """The page on screen and, in an export, as many rows around it as there is room for."""
        room = min(max(page.budget // ROW_BYTES, 1), STATIC_ROWS if page.mode == "static" else EXPORT_ROWS)
        if page.mode == "export" and rows.attrs["pages"] > 1 and room > self.page_size:
            size = room - room % self.page_size if rows.attrs["total"] > room else room
            return self.fetch(state, rows.attrs["offset"] // size + 1, size)
        return rows.head(room)

    def _header(self, page: Page, column: Col, state: TableState, is_number: bool) -> Html:
        view = page.view
        is_sorted = column.name == (state.sort or self.sort)
        ascending = not state.ascending if is_sorted else not is_number

        def sort(_: object) -> None:
            view.set_table_state(self.key, TableState(column.name, ascending))

        return tag(
            "th",
            column.title,
            tag("i", " ▲" if state.ascending else " ▼") if is_sorted else None,
            class_="num" if is_number else None,
            aria_sort=("ascending" if state.ascending else "descending") if is_sorted else None,
            data_action=page.action(f"{self.key}.sort.{column.name}", sort if self.sortable else None),
            data_column=column.name,
            data_sortable=page.mode == "export" and self.sortable,
            tabindex=0 if page.mode != "static" and self.sortable else None,
        )

    def _cells(self, page: Page, column: Col, series: pd.Series, is_number: bool) -> list[Html]:
        values = series.tolist()
        largest = max((abs(value) for value in values if not is_missing(value)), default=0) if column.bar else 0
        order = pd.to_numeric(series, errors="coerce") if is_number else series  # `decorate` may have put in words
        places = order.rank(method="dense").tolist() if page.mode == "export" and self.sortable else None
        cells = []
        for i, value in enumerate(values):
            text = column.text(value, self.origin_ns)[: CELL_CHARACTERS * (5 if column.wrap else 1)]
            classes = ["num"] * is_number + ["wrap"] * column.wrap
            if column.is_diff and is_number and text and value:
                classes.append("worse" if (value > 0) != column.higher_is_better else "better")
            has_bar = largest and text
            cells.append(
                tag(
                    "td",
                    tag("span", text, class_="pn-badge", data_badge=text) if column.name in BADGES and text else text,
                    class_=" ".join(classes + ["bar"] * bool(has_bar)) or None,
                    style=f"--size:{abs(value) / largest:.1%}" if has_bar else None,
                    title=text if len(text) > 24 and not column.wrap and page.mode != "static" else None,
                    data_order=None if places is None or is_missing(places[i]) else int(places[i]),
                )
            )
        return cells

    def _footer(self, page: Page, rows: pd.DataFrame, state: TableState) -> Html:
        view = page.view
        served, pages, total, offset = (rows.attrs[name] for name in ("page", "pages", "total", "offset"))
        parts = [tag("span", f"Rows {offset + 1:,}–{offset + len(rows):,} of {total:,}")]
        turn = page.action(f"{self.key}.page", lambda n: view.set_table_state(self.key, state._replace(page=int(n))))
        if turn and pages > 1:
            moves = {"First": ("«", 1), "Previous": ("‹", served - 1), "Next": ("›", served + 1), "Last": ("»", pages)}
            for label, (sign, to) in moves.items():
                off = to == served or not 1 <= to <= pages
                parts.append(
                    tag("button", sign, data_action=turn, data_value=to, disabled=off, aria_label=f"{label} page")
                )

        def download(_: object) -> Download:
            if total > DOWNLOAD_ROWS:
                raise ProfnbError(f"{total:,} rows are too many to download. Filter them, or call view.to_csv(path).")
            return Download(f"{self.key}.csv", csv_text(self.fetch(state, None, None)).encode("utf-8-sig"))

        if save := page.action(f"{self.key}.csv", download):
            parts.append(tag("button", "Export CSV", data_action=save, class_="pn-end"))
        return tag("div", *parts, class_="pn-footer")


def _is_number(dtype: Any) -> bool:
    return pd.api.types.is_numeric_dtype(dtype) and not pd.api.types.is_bool_dtype(dtype)
