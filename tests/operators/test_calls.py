import itertools

import numpy as np
import pandas as pd
import pytest

from profnb.query.paging import ordered_page


def in_order(rows, column, ascending):
    """Brute force: ties keep their order, and missing values go last."""
    present = [row for row in rows if not pd.isna(row[column])]
    return sorted(present, key=lambda row: row[column], reverse=not ascending) + [
        row for row in rows if pd.isna(row[column])
    ]


@pytest.mark.parametrize("paired", [False, True])
def test_pages_agree_with_sorting_everything(level1, paired):
    options = {"baseline": level1, "base_ranks": 1} if paired else {}
    ids = ["rank", "task_id", *["rank_base", "task_id_base"] * paired]
    rows = level1.op_calls(**options).sort_values(ids).to_dict("records")
    texts = [
        name + side for name in ("name", "op_type", "core", "input_shapes") for side in ["", "_base"][: 1 + paired]
    ]
    columns = ["name", "input_shapes", "start_ns", "wait_ns", "aic_mac_ratio"]
    if paired:
        columns = ["name", "status", "core_base", "dur_ns_diff", "step_base", "aic_mac_ratio_diff"]
    for column, ascending, search in itertools.product(columns, (False, True), ("", "CONV")):
        found = [row for row in rows if any(search.lower() in str(row[text]).lower() for text in texts)]
        expected = pd.DataFrame(in_order(found, column, ascending))[ids].astype("Int64")
        for page in (2, len(found) // 20 + 2, -(-len(found) // 10)):
            shown = level1.op_calls(sort=column, ascending=ascending, search=search, page=page, **options)
            assert shown.attrs["total"] == len(found) > 30
            wanted = expected[page * 10 - 10 : page * 10].reset_index(drop=True)
            assert shown[ids].astype("Int64").equals(wanted), (column, ascending, search, page)


@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("choices", [["b", "a", "é", "B", None], ["a", *[None] * 99], [2.5, -1, np.nan]])
def test_a_page_of_a_frame_is_that_of_the_sorted_frame(choices, ascending):
    values = [choices[i] for i in np.random.default_rng(0).integers(len(choices), size=500)]
    frame = pd.DataFrame({"value": values, "place": range(500)}, index=[7] * 500)
    expected = [row["place"] for row in in_order(frame.to_dict("records"), "value", ascending)]
    for page in (1, 3, 50):
        assert ordered_page(frame, "value", ascending, page, 10)["place"].tolist() == expected[page * 10 - 10 :][:10]
