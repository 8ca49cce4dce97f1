import numpy as np
import pytest

from profnb import ProfnbError
from profnb.runs import open_many
from profnb.runs.changes import levels
from profnb.synthetic.sweep import synthesize_series, synthesize_sweep
from tests.support.views import click, text


@pytest.fixture(scope="module")
def nightly(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nightly")
    synthesize_series(folder, days=9, changes={5: ("MatMulV3", 1.2)}, steps=4)
    return open_many(folder / "{day}")


def found(values):
    return levels(values, np.full(len(values), 0.003), np.full(len(values), 6.0), 0.01)


@pytest.mark.parametrize("count", [5, 10, 40])
def test_noise_between_runs_is_seldom_a_change(count):
    random = np.random.default_rng(count)
    assert sum(bool(found(random.normal(100, 3, count))) for _ in range(200)) <= 5


def test_planted_changes_are_found_where_they_are():
    random = np.random.default_rng(0)
    level = np.repeat([100, 110, 100, 125, 100], [8, 6, 6, 1, 5])
    assert sum(found(level * random.normal(1, 0.01, len(level))) == [8, 14, 20, 21] for _ in range(100)) >= 95


def test_a_nightly_series_shows_the_day_of_its_change(nightly):
    changed = nightly.trend().dropna(subset="shift")
    assert changed["day"].tolist() == ["2026-01-10"]
    assert changed["shift"].item() == pytest.approx(0.2 * 900 / 1636, abs=0.01)
    assert nightly.plot.trend().data[-1].x == ("2026-01-10",)


def test_warm_up_leaves_out_steps_or_first_calls(nightly, sweep):
    assert nightly.without_warm_up(1).summary()["steps"].eq(3).all()
    assert sweep.without_warm_up(3).summary()["calls"].eq(21).all()
    stats = nightly[:2].without_warm_up(1).op_stats(baseline=0)
    assert stats["count"].eq(12).all() and stats["count_base"].eq(12).all()
    assert "Left out as warm-up: the first 1 step." in stats.attrs["notes"]
    with pytest.raises(ProfnbError, match="only 4 steps"):
        nightly.without_warm_up(4).summary()


def test_a_sweep_goes_from_folder_to_chart(tmp_path):
    planted = synthesize_sweep(tmp_path / "bench")
    runs = open_many(tmp_path / "bench/{impl}_b{batch}", warm_up=3)
    figure = runs.plot.ops(x="batch", color="impl")
    assert len(runs) == 21 and "µs" in figure.layout.yaxis.title.text
    drawn = {(line.name, x): round(y * 1000) for line in figure.data for x, y in zip(line.x, line.y, strict=True)}
    assert drawn == planted.set_index(["impl", "batch"])["median_ns"].to_dict()


def test_the_view_compares_a_run_with_its_baseline(sweep):
    view = sweep.view(baseline={"impl": "naive"}, warm_up=3)
    view.settle()
    assert view.frame["change"][0] == pytest.approx(34 / 19 - 1)
    assert "Baseline: impl = naive" in text(view, "static")
    click(view, "runs.row", 1)
    view.settle()
    assert "flash_bwd_b16 against naive_b16" in text(view)
    view.opened, view.tab = None, "ops"
    view.settle()
    assert view.frame["operator"].eq("Attention").all() and view.frame["change"][0] == pytest.approx(34 / 19 - 1)
    view.close()
