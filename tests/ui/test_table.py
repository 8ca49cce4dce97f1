import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
import traitlets

from profnb import ProfnbError
from profnb.ui import assets, saved
from profnb.ui.base import View
from profnb.ui.blocks import Notes
from profnb.ui.frame_view import FrameView
from profnb.ui.table import Table, TableState
from tests.support.views import click, text

ROWS = pd.DataFrame({"name": ["b", "a", "c"], "count": [3, 2, 1], "extra": [1, 3, 2]})


class Fetched(View):
    wide = traitlets.Bool(True)

    def blocks(self):
        rows = ROWS if self.wide else ROWS[["name", "count"]]
        rows.attrs["notes"] = ["Rank 1 is left out."]
        yield Notes(rows)
        source = Table("source", rows)
        yield Table("rows", lambda sort, up, *page: source.fetch(TableState(sort, up), *page), list(rows))
        yield Table("more", rows, on_click=print, can_click=lambda row: row["count"] > 2)


def test_a_sort_on_a_column_that_goes_gives_way():
    view = Fetched()
    click(view, "rows.sort.extra")
    assert view.frame["name"].tolist() == ["a", "c", "b"]
    view.wide = False
    assert view.frame["name"].tolist() == ["b", "a", "c"]


def test_a_note_shows_once_and_only_rows_that_answer_look_clickable():
    view = Fetched()
    assert text(view).count("Rank 1 is left out.") == 1
    assert saved.save(view, "live").html.count("<tr data-action") == 1


def test_any_frame_is_searched_sorted_and_paged(tmp_path):
    frame = pd.DataFrame({"name": [f"op{i}" for i in range(40)], "total_ns": np.arange(40) * 1500})
    view = FrameView(frame, page=3)
    assert view.frame["name"].tolist() == [f"op{i}" for i in range(30, 40)]
    click(view, "search", "OP1 ")
    click(view, "table.sort.total_ns")
    assert view.frame["name"].tolist() == [*(f"op{i}" for i in range(19, 9, -1)), "op1"]
    assert "28.50 µs" in text(view, "static")
    assert pd.read_csv(view.to_csv(tmp_path / "rows.csv"))["total_ns"].max() == 28_500
    view.search = "none"
    assert "Nothing matches “none”." in text(view)
    with pytest.raises(ProfnbError, match="sort='x'"):
        FrameView(frame, sort="x")
    with pytest.raises(ProfnbError, match="not a list"):
        FrameView([1])


ODD = {
    "empty": (pd.DataFrame(), "Nothing to show"),
    "series": (ROWS.groupby("name")["count"].sum(), "a 2"),
    "pivot": (ROWS.groupby("name").agg({"count": ["min", "max"]}), "Count min"),
    "describe": (ROWS.describe(), "50% 2 2"),
    "same names": (pd.DataFrame([[1, 2, 3]], columns=["a", "a", 0]), "A (2)"),
    "objects": (pd.DataFrame({"x": [[1, 2], {"a": 1}, None, "<b>", 3], "y": [decimal.Decimal(2)] * 5}), "<b>"),
    "extremes": (pd.DataFrame({"dur_ns": [np.inf, np.nan], "rank": [0.5, np.inf], "x": [-np.inf, 1e300]}), "0.5"),
    "times": (
        pd.DataFrame({"t": pd.to_timedelta([1], "s"), "d": [datetime.date(2026, 1, 2)], "c": pd.Categorical(["x"])}),
        "2026-01-02",
    ),
    "bins": (pd.cut(ROWS["count"], [0, 2, 4]).value_counts(), "(0, 2] 2"),
    "instants": (pd.DataFrame({"start_ns": [2**60 + 1, 2**60 + 2_000_001]}), "2.000 ms"),
}


@pytest.mark.parametrize("frame, shown", ODD.values(), ids=ODD)
def test_frames_as_pandas_makes_them(frame, shown):
    before = frame.copy()
    view = FrameView(frame)
    for column in view.frame:
        view.sort = column
        assert all(shown in text(view, mode) for mode in ("live", "export", "static"))
    view.search = "no such text"
    assert view.frame.empty and frame.equals(before)


def test_no_two_scripts_or_styles_share_a_name():
    names = [file.name for file in assets.files("")]
    assert len(names) == len(set(names))
