import pickle

import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell

from profnb import ProfnbError
from profnb.frames import in_unit
from tests.support.tiny import T0, Db


@pytest.fixture
def shown():
    """What IPython shows for a value."""
    shell = InteractiveShell.instance()
    shell.display_formatter.active_types = ["text/plain", "text/html"]
    yield lambda value, kind="plain": shell.display_formatter.format(value)[0][f"text/{kind}"].replace("\u00a0", " ")
    InteractiveShell.clear_instance()


@pytest.fixture
def run(shown, make_profile):
    db = Db(session=(T0, T0 + 10**9))
    db.kernel("<b>Add", T0 + 2_000_001, 120_908)
    db.kernel("Mul", T0 + 5_000_000, 3_000_000)
    return make_profile(db)


def test_times_show_with_units_and_stay_exact(run, shown):
    stats = run.op_stats()
    assert type(stats) is pd.DataFrame and stats["total_ns"].tolist() == [3_000_000, 120_908]
    for frame in (stats, stats.sort_values("mean_ns")[["op_type", "mean_ns"]].head(1)):
        assert "120.91 µs" in shown(frame) and "120.91 µs" in shown(frame, "html") and "<b>" not in shown(frame, "html")
    assert "5.000 ms" in shown(run.sql("SELECT start_ns FROM kernel"))
    assert "3.12 ms" in shown(run.sql("SELECT sum(dur_ns) FROM kernel"))


def test_notes_show_below(run, shown):
    assert "Compared: rank 0" in shown(run.op_stats(baseline=run), "html")


def test_a_column_whose_meaning_changed_has_no_unit(run, shown):
    stats = run.op_stats()[["op_type", "total_ns"]]
    in_place = run.op_stats()
    in_place.loc[:, "total_ns"] //= 1000
    for frame in (
        stats.assign(total_ns=stats["total_ns"] / 1000),
        stats.groupby("op_type").count(),
        in_place[["total_ns"]],
    ):
        assert shown(frame) == repr(frame)


def test_other_frames_show_as_before(run, shown):
    run.op_stats()
    frame = pd.DataFrame({"dur_ns": [120908.6875]})
    assert shown(frame) == repr(frame) and shown(frame, "html") == frame._repr_html_()


def test_a_long_frame_is_cut_as_pandas_cuts_it(run, shown):
    frame = run.sql("SELECT nullif(i, 2) * 1000 AS dur_ns FROM range(500) t(i)")
    assert len(shown(frame).splitlines()) == len(repr(frame).splitlines()) and "499.00 µs" in shown(frame)


def test_a_frame_can_still_be_saved(run, tmp_path):
    stats = run.op_stats()
    stats.to_parquet(tmp_path / "stats.parquet")
    assert pickle.loads(pickle.dumps(stats)).attrs == stats.attrs == pd.read_parquet(tmp_path / "stats.parquet").attrs


def test_in_unit(run):
    kernels = run.sql("SELECT start_ns, dur_ns, dur_ns AS dur_ns_diff, start_ns AS first_ns FROM kernel ORDER BY 1")
    converted = in_unit(kernels, "µs")
    assert list(converted) == ["start_us", "dur_us", "dur_us_diff", "first_us"]
    assert converted.values[0].tolist() == [2000.001, 120.908, 120.908, 2000.001]
    assert kernels["start_ns"][0] == T0 + 2_000_001
    kernels.attrs = {}
    with pytest.raises(ProfnbError, match="origin_ns"):
        in_unit(kernels)
    assert in_unit(kernels, origin_ns=run.origin_ns)["start_ms"][1] == 5


def test_each_run_counts_from_its_own_start(sweep):
    assert in_unit(sweep.sql("SELECT min(start_ns) AS start_ns FROM kernel"))["start_ms"].tolist() == [0] * 6
