"""Searching, sorting and paging any frame, the same way everywhere."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from profnb.query.arguments import top_count, whole

DEFAULT_PAGE_SIZE = 10
MAX_PAGE_SIZE = 1000
EARLY_PART = 10  # picking up to a tenth of the rows is quicker than sorting all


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


def costliest(frame: pd.DataFrame, top: int | None, *, per_rank: bool = False) -> pd.DataFrame:
    """The first `top` rows of a frame in order of cost, or those of each rank."""
    if (top := top_count(top)) is None:
        return frame
    kept = frame.groupby("rank").head(top) if per_rank else frame.head(top)
    return kept.reset_index(drop=True)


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

    lower = pc.utf8_lower(text).as_py()
    hits = (pc.match_substring(pc.utf8_lower(column), lower).fill_null(False) for column in columns)
    return np.any([np.asarray(hit) for hit in hits], axis=0)


def matching(frame: pd.DataFrame, search: str, columns: Sequence[str]) -> pd.DataFrame:
    """The rows `containing` the text."""

    if not (search := str(search).strip()):
        return frame
    return frame[containing((pa.array(frame[column].astype("string[pyarrow]")) for column in columns), search)]
