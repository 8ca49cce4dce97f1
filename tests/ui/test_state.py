"""What is shown is what the controls say, whatever was done before; and tiles, tables, charts and frames agree."""

import random
import re

import pandas as pd
import pytest

import profnb
from profnb.model.units import duration, size
from profnb.ui.base import _flattened
from profnb.ui.blocks import Chart, Heading, Tile
from tests.support.tiny import T0, Db, write_run
from tests.support.views import click, text

STEP_NS = 100_000
TYPED = {
    "ranks": ["", "0", "1", "0-1", "9"],
    "steps": ["", "1", "2-3"],
    "base_ranks": ["", "1"],
    "base_steps": ["", "3"],
    "search": ["", "mul ", "[8", "nothing"],
}


def db(rank, slowdown):
    """Three steps. `Mul` has two shapes, and takes longer with the step, the rank and `slowdown`."""
    rows = Db(rank=rank)
    for step in (1, 2, 3):
        start = T0 + step * STEP_NS
        rows.step(step, start, STEP_NS // 2 + 1000 * step * (rank + 1) + slowdown)
        task = rows.kernel("Mul", start + 100, 1000 * step + 100 * rank + slowdown, shapes="[8]")
        rows.add("TASK_PMU_INFO", globalTaskId=task["globalTaskId"], name="aiv_vec_ratio", value=step / 10)
        rows.kernel("Mul", start + 10_000, 500, shapes="[4]")
        rows.kernel("Add", start + 20_000, 300 + step, name="Mul_MemSet" if step == 1 else "Add")
    return rows


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    sides = {"now": [db(0, 700), db(1, 700)], "before": [db(0, 0), db(1, 0)], "others": [db(4, 0), db(5, 0)]}
    return [profnb.open(write_run(folder / name, *ranks)) for name, ranks in sides.items()]


def offered(view):
    """Each action that the page offers, with a value that it takes."""
    html = view.render("live")[0]
    for element, attributes in re.findall(r"<(button|tr|th|input) ([^>]*data-action[^>]*)>", html):
        key = re.search(r'data-action="\w+/([^"]*)"', attributes)[1]
        if "disabled" in attributes or key in ("tab", "Show in timeline", "calls.row", "steps.row", "gaps.row"):
            continue
        if "checkbox" in attributes:
            yield key, "checked" not in attributes
        elif element == "input":
            yield key, TYPED[key]
        else:
            yield key, (re.findall(r'data-value="(\w+)"', attributes) or [None])[0]


def act(view, key, value):
    """As the browser does it: an error shows in the view."""
    replies = []
    view.send = lambda reply, buffers=None: replies.append(reply)
    action = next(action for action in view._actions if action.partition("/")[2] == key)
    view._receive(view, {"action": action, "value": value}, [])
    assert "error" not in replies[-1]


def expected_ops(run, explore):
    view = explore["ops"]
    options = {name: getattr(explore, name) or None for name in ("ranks", "steps")}
    if explore.compare:
        options |= {name: getattr(explore, name) or None for name in ("baseline", "base_ranks", "base_steps")}
    options |= {"search": view.search, "ascending": view.ascending, "page": view.page, "page_size": view.page_size}
    options |= {"sort": view.sort} if view.sort else {}
    if not view.calls:
        return run.op_stats(view.by, per_rank=view.per_rank, per_step=view.per_step, **options)
    return None if "rank" in view.group else run.op_calls(view.by, view.group, pmu=view.pmu, **options)


@pytest.mark.parametrize("seed", range(3))
def test_after_any_clicks_the_operator_table_is_the_frame_for_the_controls(runs, seed):
    run, base, _ = runs
    view, chance = run.view.explore(base, tab="ops"), random.Random(seed)
    for _ in range(40):
        actions = list(offered(view))
        kind = chance.choice(sorted({key.partition(".sort")[0] for key, _ in actions} - {"by", "operators.csv"}))
        key, value = chance.choice([action for action in actions if action[0].partition(".sort")[0] == kind])
        act(view, key, chance.choice(value) if isinstance(value, list) else value)
        if view.ranks == "9":
            assert "There is no rank 9" in text(view)
            continue
        assert 'role="alert"' not in view.render("live")[0], text(view)
        if (expected := expected_ops(run, view)) is not None:
            pd.testing.assert_frame_equal(view.frame, expected)
        else:
            assert set(view.frame["rank"].dropna()) <= {view["ops"].group["rank"]} & set(
                view.profile.pick_ranks(view.ranks)
            )


@pytest.mark.parametrize("tab", ["overview", "steps", "idle", "attribution", "efficiency", "epochs"])
def test_a_tab_shows_what_a_new_one_would(runs, tab):
    run, base, _ = runs
    view, chance = run.view.explore(base, tab=tab), random.Random(0)
    for _ in range(6):
        name = chance.choice(["ranks", "steps", "base_ranks", "base_steps"])
        view.tab = chance.choice([tab, "ops"])
        setattr(view, name, chance.choice(TYPED[name][:4]))
    view.tab = tab
    chosen = {name: getattr(view, name) for name in ("ranks", "steps", "base_ranks", "base_steps")}
    new = run.view.explore(base, tab=tab, **chosen)
    if tab == "steps":
        new["steps"].by = view["steps"].by
    assert text(view) == text(new)


def test_going_back_keeps_the_ranks_chosen_meanwhile(runs):
    view = runs[0].view.explore(tab="ops")
    click(view, "operators.row", 0)
    click(view, "ranks", "1")
    click(view, "← All groups")
    assert view.frame["count"].tolist() == [6, 3]


def test_a_sort_goes_with_its_column(runs):
    view = runs[0].view.ops(calls=True)
    click(view, "calls.sort.aiv_vec_ratio")
    click(view, "pmu", False)
    assert view.sort is None and view.frame["dur_ns"].is_monotonic_decreasing
    view = runs[0].view.ops(ranks=0, base_ranks=1)
    click(view, "operators.sort.total_ns_base")
    click(view, "base_ranks", "")
    assert view.sort is None and view.frame["op_type"].tolist() == ["Mul", "Add"]


def test_a_rank_row_opens_when_the_baseline_numbers_its_ranks_otherwise(runs):
    view = runs[0].view.ops(baseline=runs[2], per_rank=True, search="mul", sort="rank")
    click(view, "operators.row", 0)
    assert set(zip(view.frame["rank"], view.frame["rank_base"], strict=True)) == {(1, 5)} and view.ranks == ""


def blocks(view, kind):
    return [block for block in _flattened(view.shown) if isinstance(block, kind)]


CHOICES = {  # the change of the mean step, from `db`
    "all": ({}, 700),
    "one rank and step": ({"ranks": 1, "steps": 2}, 700),
    "other steps": ({"steps": 3, "base_steps": "1-2"}, 700 + 1500 * 1.5),
    "more baseline ranks": ({"ranks": 0, "base_ranks": "0-1"}, 700 - 1000),
}


@pytest.mark.parametrize("choice, step_change", CHOICES.values(), ids=CHOICES)
def test_tiles_tables_charts_and_frames_agree(runs, choice, step_change):
    run, base, _ = runs
    view = run.view.explore(base, tab="steps", **choice)
    steps = view["steps"]
    assert steps.frame["step_ns_diff"].mean() == pytest.approx(step_change)
    assert blocks(steps, Tile)[0].detail.startswith(duration(step_change, signed=True))
    assert blocks(steps, Chart)[0].figure == run.plot.steps(steps.by, baseline=base, **choice)

    stats, ops = run.op_stats(baseline=base, **choice), view["ops"]
    assert ops.frame["total_ns_diff"].tolist() == stats["total_ns_diff"].tolist()
    assert blocks(ops, Heading)[0].text.startswith(duration(stats["total_ns_diff"].sum(), signed=True))
    assert blocks(ops, Chart)[0].figure.data == run.plot.ops(baseline=base, **choice).data
    compute_change = steps.frame["compute_ns_diff"].mean()
    assert stats["total_ns_diff"].sum() == pytest.approx(compute_change * len(steps.frame))
    assert f"{duration(step_change - compute_change, signed=True)} from the baseline" in text(view["idle"])
    assert text(ops).count("Compared: ") == text(steps).count("Compared: ") == 1


def test_the_overview_follows_the_steps(runs):
    view = runs[0].view.overview(ranks=1, steps=3)
    assert "1 of 2" in text(view)
    assert [tile.value for tile in blocks(view, Tile)[1:3]] == ["1", duration(STEP_NS // 2 + 6700)]


def test_the_histogram_follows_the_search(runs):
    view = runs[0].view.ops(calls=True, search="[4]")
    assert blocks(view, Chart)[0].figure.data[0].y == (6,)


def test_memory_shows_peaks_and_puts_changes_first(level1, level0):
    view = level1.view.memory(baseline=level0)
    peaks = level1.memory_peaks()
    assert blocks(view, Tile)[1].value == size(peaks.query("is_total")["reserved_bytes"].max())
    assert view.frame["bytes_diff"].abs().is_monotonic_decreasing
    view.component = "GE"
    assert blocks(view, Tile)[-1].value == size(peaks.query("component == 'GE'")["reserved_bytes"].max())
    assert "Alive at the peak" not in text(view)


def jump(view, key, value=None):
    """The places that a click hands the timeline, and the one that it opens on."""
    jumps = []
    view.show_places = lambda places, index=0, title="": jumps.append((places, places[index]))
    click(view, key, value)
    return jumps[0]


def test_a_jump_passes_the_very_calls(runs):
    run = runs[0]
    mul = run.sql(
        "SELECT rank, task_id, start_ns FROM kernel WHERE input_shapes = '[8]' AND step = 2 ORDER BY rank DESC"
    )
    wanted = [(rank, "kernel", task, start) for rank, task, start in mul.itertuples(index=False)]

    def named(places):
        return [(place.rank, place.table, place.row_id, place.start_ns) for place in places]

    assert named(jump(run.view.efficiency(steps=2), "pipes.row", 0)[0]) == wanted
    view = run.view.ops("shape", steps=2)
    click(view, "operators.row", 0)
    assert named(jump(view, "Show in timeline")[0]) == wanted
    places, first = jump(view, "calls.row", 1)
    assert named(places) == wanted and first == places[1]


def test_a_leaf_of_the_tree_leads_to_the_kernels_that_it_counts(level1):
    for by in ("module", "call", "source"):
        view = level1.view.attribution(by=by, with_comm=True)
        click(view, "Open all")
        for index, leaf in view.frame.query("children == 0").head(3).iterrows():
            places, _ = jump(view, "tree.row", index)
            assert sum(place.end_ns - place.start_ns for place in places) == leaf["total_ns"]
    view.section = "host"
    places, _ = jump(view, "host ops.row", 2)
    assert len(places) == view.frame["count"][2]


def test_a_group_opens_against_a_baseline_without_shapes(level1, level0):
    view = level1.view.ops("shape", baseline=level0, search="aclnnAddmm_MatMulCommon_MatMulV2")
    click(view, "operators.row", 0)
    assert view.frame["status"].tolist() == ["both"] * 6
    assert [sum(trace.y) for trace in blocks(view, Chart)[0].figure.data] == [6, 6]
