"""Searching, sorting, paging and saving any frame, the same way everywhere."""

from __future__ import annotations

import operator
import os
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from profnb.errors import ProfnbError

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_PAGE_SIZE = 10
MAX_PAGE_SIZE = 1000


def one_of(value: Any, known: Collection[str], what: str) -> str:
    if not isinstance(value, str) or value not in known:
        raise ProfnbError(f"{what}={value!r} is unknown. Use one of: {', '.join(known)}.")
    return value


def whole(value: Any, what: str, least: int, most: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = least - 1
    if number < least or (most is not None and number > most):
        raise ProfnbError(f"{what}={value!r} is out of range. Give a whole number from {least} to {most or 'any'}.")
    return number


def top_count(top: int | None) -> int | None:
    """None and -1 mean all."""
    return None if top is None or whole(top, "top", -1) == -1 else int(top)


class Page(NamedTuple):
    page: int
    pages: int
    total: int
    offset: int
    size: int

    @staticmethod
    def of(total: int, page: int | None, page_size: int | None) -> Page:
        """Pages count from 1, and one past the end gives the last. With neither argument there is one page."""
        if page is None and page_size is None:
            return Page(1, 1, total, 0, total)
        size = whole(DEFAULT_PAGE_SIZE if page_size is None else page_size, "page_size", 1, MAX_PAGE_SIZE)
        pages = max(1, -(-total // size))
        served = min(whole(1 if page is None else page, "page", 1), pages)
        offset = (served - 1) * size
        return Page(served, pages, total, offset, min(size, total - offset))

    def label(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame.attrs.update(page=self.page, pages=self.pages, total=self.total, offset=self.offset)
        return frame


def paged(frame: pd.DataFrame, page: int | None, page_size: int | None) -> pd.DataFrame:
    """One page; `attrs` has the `page` served, the number of `pages` and the `total` of rows."""
    served = Page.of(len(frame), page, page_size)
    return served.label(frame.iloc[served.offset : served.offset + served.size].reset_index(drop=True))


def ordered(frame: pd.DataFrame, column: str, ascending: bool) -> pd.DataFrame:
    """Ties keep their order, and missing values go last either way."""
    return frame.sort_values(column, ascending=bool(ascending), kind="stable", na_position="last")


def matching(frame: pd.DataFrame, search: str, columns: Sequence[str]) -> pd.DataFrame:
    """Rows where one of the columns contains the text, in any letter case."""
    if not search:
        return frame
    hits = [frame[c].astype("string[pyarrow]").str.contains(search, case=False, regex=False) for c in columns]
    found = hits[0].fillna(False)
    for hit in hits[1:]:
        found |= hit.fillna(False)
    return frame[found.to_numpy(dtype=bool)]


def write_atomically(path: str | os.PathLike[str], write: Callable[[Path], object]) -> Path:
    """The file appears whole or not at all."""
    target = Path(path).expanduser()
    draft = target.parent / f".{uuid.uuid4().hex}{target.suffix}"
    try:
        try:
            write(draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ProfnbError(f"{target} cannot be written ({error.strerror or error}). Choose another path.") from error
    return target


def _inert(values: Iterable[Any]) -> list[Any]:
    formula = ("=", "+", "-", "@")
    return ["\\" + v if isinstance(v, str) and v.lstrip().startswith(formula) else v for v in values]


def csv_text(frame: pd.DataFrame) -> str:
    """CSV in which no text can run as a spreadsheet formula: such a cell gets a leading backslash."""
    import pandas as pd

    safe = frame.copy()
    for i, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(i, pd.Series(_inert(frame.iloc[:, i].tolist()), index=frame.index, dtype=object))
    return safe.to_csv(index=False, header=_inert(frame.columns), lineterminator="\r\n")


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> Path:
    return write_atomically(path, lambda draft: draft.write_bytes(csv_text(frame).encode()))
