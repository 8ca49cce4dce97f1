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
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    from numpy.typing import NDArray

DEFAULT_PAGE_SIZE = 10
MAX_PAGE_SIZE = 1000
EARLY_PART = 10  # picking up to a tenth of the rows is quicker than sorting all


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


def ordered_page(
    frame: pd.DataFrame, column: str, ascending: bool, page: int | None, page_size: int | None
) -> pd.DataFrame:
    """`paged(ordered(...))`, without moving the rows of other pages or, for early pages of text, sorting them."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    served, values = Page.of(len(frame), page, page_size), frame[[column]].reset_index(drop=True)
    end = served.offset + served.size
    if end * EARLY_PART < len(frame) and pd.api.types.infer_dtype(frame[column]) == "string":
        texts = pa.array(frame[column], from_pandas=True)
        keys = pa.table({"missing": texts.is_null(), "text": texts, "place": np.arange(len(texts))})
        order = [
            (name, "descending" if name == "text" and not ascending else "ascending") for name in keys.column_names
        ]
        places = pc.select_k_unstable(keys, end, order).to_numpy()
    else:
        places = ordered(values, column, ascending).index
    return served.label(frame.iloc[places[served.offset : end]].reset_index(drop=True))


def containing(columns: Iterable[pa.Array], text: str) -> NDArray[np.bool_]:
    """For each row, whether one of the columns contains the text, in any letter case."""
    import numpy as np
    import pyarrow.compute as pc

    lower = pc.utf8_lower(text).as_py()
    hits = (pc.match_substring(pc.utf8_lower(column), lower).fill_null(False) for column in columns)
    return np.any([np.asarray(hit) for hit in hits], axis=0)


def matching(frame: pd.DataFrame, search: str, columns: Sequence[str]) -> pd.DataFrame:
    """The rows `containing` the text."""
    import pyarrow as pa

    if not search:
        return frame
    return frame[containing((pa.array(frame[column].astype("string[pyarrow]")) for column in columns), search)]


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
