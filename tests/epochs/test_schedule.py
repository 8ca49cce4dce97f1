import time
from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profnb import ProfnbError, ProfnbWarning
from profnb.epochs import Dataset, Schedule, Source, data_num_for_train
from tests.epochs.feed import B, Z

OWNED = [
    (B, 600, 300, ["0000", "0005"]),
    (B, 3600, 300, [f"00{minute:02}" for minute in range(0, 60, 5)]),
    (B, 600, 240, ["0000", "0004", "0008"]),
    (B + 600, 600, 240, ["0012", "0016"]),
    (B, 600, 3600, ["0000"]),
    (B + 600, 600, 3600, []),
    (B, 3600, 86400, []),
    (B + 28800, 3600, 86400, ["0800"]),
]


def paths(epoch, epoch_seconds, slice_seconds, roots="/d", zone=Z, **source):
    sources = {"s": Source(roots, slice_seconds, **source)}
    return Dataset(sources, epoch_seconds, time_zone_seconds=zone)["s"].epoch_data_path(epoch)


@pytest.mark.parametrize("epoch, epoch_seconds, slice_seconds, starts", OWNED)
def test_an_epoch_owns_the_slices_that_start_in_it(epoch, epoch_seconds, slice_seconds, starts):
    assert data_num_for_train(epoch, epoch_seconds, slice_seconds) == len(starts)
    assert paths(epoch, epoch_seconds, slice_seconds) == [f"/d/20190813/{start}" for start in starts]


@settings(max_examples=100)
@given(st.integers(1, 90), st.integers(7, 9000), st.integers(-5000, 5000), st.integers(1, 8))
def test_consecutive_epochs_own_each_slice_exactly_once(minutes, slice_seconds, shift, count):
    step = minutes * 60
    first = (B // step + shift) * step
    epochs = range(first, first + count * step, step)
    expected = [f"/d/{second}" for second in range(first, epochs.stop) if second % slice_seconds == 0]
    assert [p for epoch in epochs for p in paths(epoch, step, slice_seconds, path_format="%s")] == expected
    assert sum(data_num_for_train(epoch, step, slice_seconds) for epoch in epochs) == len(expected)


def test_paths_go_by_root_then_time():
    expected = ["./web/20190813/0000", "./web/20190813/0005", "s3://b/20190813/0000", "s3://b/20190813/0005"]
    assert paths(B, 600, 300, ["./web/", "s3://b"]) == expected


def test_paths_are_in_the_configured_zone_whatever_the_process_is_in(monkeypatch):
    monkeypatch.setenv("TZ", "EST5")
    time.tzset()
    try:
        assert paths(B, 300, 300, zone=0) == ["/d/20190812/1600"]
        assert paths(B, 300, 300, zone=-18000) == ["/d/20190812/1100"]
        assert paths(B, 300, 300, path_time_zone_seconds=3600) == ["/d/20190812/1700"]
        assert paths(B, 300, 300, path_format="%s%z") == [f"/d/{B}+0800"]
    finally:
        monkeypatch.undo()
        time.tzset()


def test_a_long_suffix_is_kept():
    assert paths(B, 300, 300, path_format="x" * 70 + "/%Y%m%d%H%M") == [f"/d/{'x' * 70}/201908130000"]


def test_a_coarse_format_names_each_directory_once_even_across_epochs():
    with pytest.warns(ProfnbWarning, match="same directory"):
        named = [paths(B + n * 1800, 1800, 300, path_format="%Y%m%d/%H") for n in range(4)]
    assert named == [["/d/20190813/00"], [], ["/d/20190813/01"], []]


@pytest.mark.parametrize(
    "when",
    [
        B,
        str(B),
        float(B),
        np.int64(B),
        "2019-08-13",
        " 2019-08-13 00:00 ",
        "2019/8/13 0:00",
        "2019.08.13",
        "2019年8月13日 00:00",
        "13 Aug 2019",
        "20190813",
        "201908130000",
        "20190813/0000",
        "201908130000 delta-0",
        "20190813 delta-00",
        "2019-08-12T16:00:00Z",
        date(2019, 8, 13),
        datetime(2019, 8, 13),
        datetime(2019, 8, 12, 11, tzinfo=timezone(timedelta(hours=-5))),
        pd.Timestamp("2019-08-12 16:00", tz="UTC"),
        np.datetime64("2019-08-13T00:00"),
    ],
    ids=repr,
)
def test_ways_to_give_an_epoch(when):
    assert Schedule(900, Z).epoch_id(when) == B


@pytest.mark.parametrize("when", ["01/02/2019", "soon", "", "2019-13-45", None, True, -900, B * 1000, pd.NaT, [B]])
def test_what_is_no_epoch(when):
    with pytest.raises(ProfnbError, match=r"2019-08-13 00:15"):
        Schedule(900, Z).epoch_id(when)


def test_a_misaligned_id_names_its_neighbours():
    with pytest.raises(ProfnbError, match=rf"train_time_interval.*{B} .*{B + 900} "):
        Schedule(900, Z).epoch_id(B + 60)


def test_next_epoch_and_fresh_start():
    midnight = datetime.now(timezone.utc).replace(hour=0, minute=0, second=0, microsecond=0)
    assert Schedule(900, Z).next(B) == B + 900
    assert Schedule(900, Z).next(0) == midnight.timestamp()


def test_labels_and_the_last_epoch_of_a_day():
    timely, west, hourly = Schedule(900, Z), Schedule(900, -18000), Schedule(3600, hourly=True)
    assert [timely.label(B), timely.label(B + 2700)] == ["201908130000 delta-0", "201908130045 delta-3"]
    assert [timely.is_last(B - 900), timely.is_last(B)] == [False, True]
    assert west.label(B) == "201908121100 delta-44"
    assert hourly.label(B) == "20190812 delta-16"
    assert [hourly.is_last(B), hourly.is_last(B + 7 * 3600)] == [False, True]
