"""The table block: sortable headers, pages, bars, coloured differences and CSV export."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from profnb.errors import ProfnbError
from profnb.query.analysis import ANALYSES, meanings
from profnb.query.export import csv_text
from profnb.query.paging import ordered_page, paged
from profnb.ui.blocks import Notes
from profnb.ui.cells import Col, is_missing
from profnb.ui.page import AnyView, Html, Page, TableState, join, tag

EXPORT_ROWS = 500
STATIC_ROWS = 100
ROW_BYTES = 1200
DOWNLOAD_ROWS = 500_000
CELL_CHARACTERS, WRAPPED_CHARACTERS = 400, 2000
#: A column with longer text than this gives way when the table is short of room.
SHORT_TEXT = 16
BADGES = {"status"}


class Download(NamedTuple):
    """A callback's result that the browser saves as a file."""

    name: str
    content: bytes


#: Rows in the order of a column (None: their own), on a page of some size (None: all), labelled as by `paged`.
Fetch = Callable[[str | None, bool, int | None, int | None], pd.DataFrame]
Row = dict[str, Any]


@dataclass
class Table:
    """Shows a frame, or rows fetched a page at a time, below their `attrs["notes"]`.

    The view keeps its sort and page under `key`. `on_click` gets the clicked row as a dict; `can_click` picks the
    rows that answer a click. `sort` names the column that the rows come sorted by, descending. `empty` stands in
    place of no rows, unless the view's `search` is the cause.
    """

    key: str
    rows: pd.DataFrame | Fetch
    columns: Sequence[Col | str] | None = None
    on_click: Callable[[Row], object] | None = None
    sort: str | None = None
    page_size: int = 15
    empty: str = ""
    origin_ns: int = 0
    sortable: bool = True
    footer: bool = True
    decorate: Callable[[pd.DataFrame], pd.DataFrame] | None = None  # changes how rows read, not `frame`
    can_click: Callable[[Row], bool] | None = None
    _served: tuple[TableState, pd.DataFrame] | None = None

    def state(self, view: AnyView) -> TableState:
        """The view's sort and page. A sort on a column that has gone gives way to the rows' own order."""
        state = view.table_state(self.key)
        is_gone = isinstance(self.rows, pd.DataFrame) and state.sort not in self.rows
        if self.columns and not is_gone:
            is_gone = state.sort not in [getattr(column, "name", column) for column in self.columns]
        return TableState(page=state.page) if state.sort and is_gone else state

    def fetch(self, state: TableState, page: int | None, page_size: int | None) -> pd.DataFrame:
        if callable(self.rows):
            return self.rows(state.sort, state.ascending, page, page_size)
        if state.sort:
            return ordered_page(self.rows, state.sort, state.ascending, page, page_size)
        return paged(self.rows, page, page_size)

    def on_screen(self, view: AnyView) -> pd.DataFrame:
        state = self.state(view)
        if self._served is None or self._served[0] != state:
            self._served = state, self.fetch(state, state.page, self.page_size)
        return self._served[1]

    @property
    def is_fetched(self) -> bool:
        return self._served is not None

    def html(self, page: Page) -> Html:
        state, rows = self.state(page.view), self.on_screen(page.view)
        notes = Notes(rows).html(page)
        if not page.live:
            rows = self._to_save(page, state, rows)
        if rows.empty:
            return join([notes, tag("div", self._why_empty(page.view), class_="pn-empty")])
        columns = [Col(column) if isinstance(column, str) else column for column in self.columns or map(str, rows)]
        columns = [column for column in columns if column.name in rows]
        numbers = {name for name, dtype in rows.dtypes.items() if _is_number(dtype)}
        head = tag("tr", *(self._header(page, column, rows, column.name in numbers) for column in columns))
        table = tag("table", tag("thead", head), self._body(page, rows, columns, numbers))
        footer = self._footer(page, rows, state) if self.footer or rows.attrs["pages"] > 1 else None
        return tag("div", notes, tag("div", table, class_="pn-scroll"), footer, class_="pn-table", data_table=self.key)

    def _why_empty(self, view: AnyView) -> str:
        search = getattr(view, "search", "")
        return self.empty or (f"Nothing matches “{search}”." if search else "Nothing to show.")

    def _to_save(self, page: Page, state: TableState, rows: pd.DataFrame) -> pd.DataFrame:
        """The page on screen and, in an export, as many rows around it as there is room for."""
        most = STATIC_ROWS if page.mode == "static" else EXPORT_ROWS
        room = min(max(page.budget // ROW_BYTES, 1), most)
        if page.mode == "export" and rows.attrs["pages"] > 1 and room > self.page_size:
            size = room - room % self.page_size if rows.attrs["total"] > room else room
            return self.fetch(state, rows.attrs["offset"] // size + 1, size)
        return rows.head(room)

    def _header(self, page: Page, column: Col, rows: pd.DataFrame, is_number: bool) -> Html:
        view = page.view
        state = self.state(view)
        is_sorted = column.name == (state.sort or self.sort)
        ascending_next = not state.ascending if is_sorted else not is_number
        direction, arrow = ("ascending", "\u00a0▲") if state.ascending else ("descending", "\u00a0▼")

        def sort(_: object) -> None:
            view.set_table_state(self.key, TableState(column.name, ascending_next))

        return tag(
            "th",
            column.title,
            tag("i", arrow) if is_sorted else None,
            class_="num" if is_number else None,
            title=_meaning(column, rows),
            aria_sort=direction if is_sorted else None,
            data_action=page.action(f"{self.key}.sort.{column.name}", sort if self.sortable else None),
            data_column=column.name,
            data_sortable=page.mode == "export" and self.sortable,
            tabindex=0 if page.mode != "static" and self.sortable else None,
        )

    def _body(self, page: Page, rows: pd.DataFrame, columns: list[Col], numbers: set[str]) -> Html:
        shown = self.decorate(rows) if self.decorate else rows
        cells = [self._cells(page, column, shown[column.name], column.name in numbers) for column in columns]
        action = None
        if on_click := self.on_click:
            action = page.action(f"{self.key}.row", lambda index: on_click(_row(rows, int(index))))
        records = rows.to_dict("records") if action and self.can_click else []
        lines = []
        for index, line in enumerate(zip(*cells, strict=True)):
            if action and (self.can_click is None or self.can_click(records[index])):
                lines.append(tag("tr", *line, data_action=action, data_value=index, tabindex=0))
            else:
                lines.append(tag("tr", *line))
        return tag("tbody", *lines)

    def _cells(self, page: Page, column: Col, series: pd.Series, is_number: bool) -> list[Html]:
        values = series.tolist()
        limit = WRAPPED_CHARACTERS if column.wrap else CELL_CHARACTERS
        texts = [column.text(value, self.origin_ns)[:limit] for value in values]
        gives_way = not (is_number or column.wrap) and max(map(len, texts)) > SHORT_TEXT
        largest = max((abs(value) for value in values if not is_missing(value)), default=0) if column.bar else 0
        places = _places(series, is_number) if page.mode == "export" and self.sortable else [None] * len(values)
        cells = []
        for value, text, place in zip(values, texts, places, strict=True):
            content: str = text
            if gives_way:
                # An untrusted notebook keeps no style sheet, but it keeps this.
                style = "word-break:break-all;min-width:8em;text-align:left" if page.mode == "static" else None
                content = tag("div", text, class_="pn-clip", style=style)
            elif column.name in BADGES and text:
                content = tag("span", text, class_="pn-badge", data_badge=text)
            has_bar = bool(largest and text)
            classes = {"num": is_number, "wrap": column.wrap, "bar": has_bar}
            if column.is_diff and is_number and text and value:
                classes[column.tone(value)] = True
            cell = tag(
                "td",
                content,
                class_=" ".join(name for name, applies in classes.items() if applies) or None,
                style=f"--size:{abs(value) / largest:.1%}" if has_bar else None,
                title=text if gives_way and page.mode != "static" else None,
                data_order=place,
            )
            cells.append(cell)
        return cells

    def _footer(self, page: Page, rows: pd.DataFrame, state: TableState) -> Html:
        view = page.view
        served, pages, total, offset = (rows.attrs[name] for name in ("page", "pages", "total", "offset"))
        parts = [tag("span", f"Rows {offset + 1:,}–{offset + len(rows):,} of {total:,}")]

        def turn_to(number: str) -> None:
            view.set_table_state(self.key, state._replace(page=int(number)))

        def download(_: object) -> Download:
            if total > DOWNLOAD_ROWS:
                raise ProfnbError(f"{total:,} rows are too many to download. Filter them, or call view.to_csv(path).")
            return Download(f"{self.key}.csv", csv_text(self.fetch(state, None, None)).encode("utf-8-sig"))

        turn = page.action(f"{self.key}.page", turn_to)
        if turn and pages > 1:
            moves = [("«", "First", 1), ("‹", "Previous", served - 1), ("›", "Next", served + 1), ("»", "Last", pages)]
            for sign, word, number in moves:
                is_off = number == served or not 1 <= number <= pages
                label = f"{word} page"
                parts.append(
                    tag("button", sign, data_action=turn, data_value=number, disabled=is_off, aria_label=label)
                )
        if save := page.action(f"{self.key}.csv", download):
            parts.append(tag("button", "Export CSV", data_action=save, class_="pn-end"))
        return tag("div", *parts, class_="pn-footer")


def _meaning(column: Col, rows: pd.DataFrame) -> str | None:
    analysis = rows.attrs.get("analysis")
    declared = meanings(analysis) if analysis in ANALYSES else {}
    return column.hint or declared.get(column.name) or declared.get(column.stem)


def _row(rows: pd.DataFrame, index: int) -> Row:
    """Column by column, since a row as a Series would turn large integers into floats."""
    return {name: rows[name].iloc[index] for name in rows}


def _places(series: pd.Series, is_number: bool) -> list[int | None]:
    """Each value's place in the sorted column, by which an exported page sorts."""
    order = pd.to_numeric(series, errors="coerce") if is_number else series  # `decorate` may have put in words
    return [None if is_missing(place) else int(place) for place in order.rank(method="dense").tolist()]


def _is_number(dtype: Any) -> bool:
    return pd.api.types.is_numeric_dtype(dtype) and not pd.api.types.is_bool_dtype(dtype)
