import json

import numpy as np
import pytest

import profnb
from profnb.topics.timeline.view import canvas, offline, requests
from profnb.topics.timeline.view.tree import Tree
from profnb.ui import saved
from tests.support.tiny import T0, Db
from tests.timeline.driving import ask, settled, texts

HOSTILE = "<img src=x onerror=alert(1)> %{x} \x01"


@pytest.fixture(scope="module")
def late_rank(cache):
    return profnb.open(profnb.sample("late_rank"))


def test_only_the_lanes_on_screen_are_built(make_profile):
    dbs = [Db(rank) for rank in range(30)]
    for db in dbs:
        db.kernel("K", T0, 5, launch=T0)
    view = settled(make_profile(*dbs).view.timeline(height=200))
    assert {rank for rank, kind in view.scene.lanes if kind != "overlap"} == {0}
    assert max(rank for rank, _ in view.scene.lanes) < 6
    ask(view, "want", parts=[[29, "stream"]])
    before = canvas.version(view.scene, view._state)
    settled(view)
    assert [
        node["label"] for node in ask(view, "tree", version=[before[0], len(view.scene.log) - 1]).data["ranks"]
    ] == ["Rank 29"]


def test_an_event_at_time_zero_does_not_flatten_the_picture(make_profile):
    db = Db()
    db.kernel("zero", 0, T0)
    db.kernel("near zero", 5, 5)
    db.kernel("real", T0, 1000)
    db.kernel("later", T0 + 2000, 1000)
    view = settled(make_profile(db).view.timeline())
    assert view.window == (T0, T0 + 3000) and view.scene.origin_ns >= T0
    assert {"real", "later"} <= set(texts(view))


def test_a_reply_is_cut_at_its_budget(level1, monkeypatch):
    view = settled(level1.view.timeline())
    lane = next(lane for lane in view.scene.by_track.values() if lane["kind"] == "python")
    items = [{"key": str(depth), "bars": [lane["track_id"], depth]} for depth in range(lane["rows"])]
    request = {"items": items, "span": [time - view.scene.origin_ns for time in view.window], "width": 3000}
    assert len(ask(view, "strips", **request).data["strips"]) == len(items)
    monkeypatch.setattr(requests, "REPLY_BYTES", 9000)
    reply = ask(view, "strips", **request)
    assert 0 < len(reply.data["strips"]) < len(items)
    assert len(json.dumps(reply.data)) + sum(map(len, reply.buffers)) < 9000 + 500


def test_selection_links_and_hits_from_python(level1):
    kernels = level1.find_slices("aclnnAddmm_MatMulCommon_MatMulV2")
    kernel = kernels[kernels["rank"] == 1].iloc[0]
    view = settled(level1.view.timeline(ranks=0, selection=kernel["slice_id"]))
    assert view.ranks == "0-1" and view.window[0] < kernel["start_ns"] < view.window[1]
    assert view.frame["name"].tolist() == ["aclnnAddmm", "launch", kernel["name"]]
    for by, name in ((-1, "launch"), (-1, "aclnnAddmm"), (-1, "aclnnAddmm"), (1, "launch"), (1, kernel["name"])):
        view.follow(by)
        assert view.detail["name"] == name

    view.selection, view.window, view.search = None, None, kernel["name"]
    visited = []
    for by in (1, 1, -1, -1):
        view.next_hit(by)
        visited.append(settled(view).selection)
    assert visited == kernels["slice_id"].iloc[[0, 1, 0, -1]].tolist()


def test_a_stale_window_from_the_browser_is_dropped(level1):
    view = settled(level1.view.timeline())
    moves, origin = view._state.moves, view.scene.origin_ns
    ask(view, "look", span=[10.5, 19.5], top="", moves=moves, fits=False)
    assert view.window == (origin + 10, origin + 20)
    view.window = (origin + 1, origin + 2)
    ask(view, "look", span=[30, 40], top="", moves=moves, fits=False)
    assert view.window == (origin + 1, origin + 2)


def test_an_operators_call_shows_in_the_timeline(level1):
    ops = level1.view.ops()
    call = level1.op_calls(group="MatMulV2", ranks=1).iloc[2]
    ops.show_in_timeline(1, call["start_ns"], call["start_ns"] + call["dur_ns"], call["name"])
    detail = settled(ops._timeline).detail
    assert (detail["rank"], detail["task_id"]) == (1, call["task_id"])


def test_hosts_whose_clocks_are_far_apart_are_aligned_and_so_is_a_collective(late_rank):
    view = settled(late_rank.view.timeline())
    assert view.shifts[4] == pytest.approx(-83.25e9, abs=1e6) and view.window[1] - view.window[0] < 1e9
    view.shifts = {}
    ops = late_rank.sql(
        "SELECT rank, name, group_name, start_ns, start_ns + dur_ns AS end_ns FROM comm_op ORDER BY rank, start_ns"
    )
    same = max((group for _, group in ops.groupby(["name", "group_name"]) if group["rank"].iloc[0] == 0), key=len)
    rows = late_rank.find_slices(same["name"].iloc[0], ranks=0, kinds="comm")
    view.align_on(rows["slice_id"][0])
    assert len(same) > 2 and {end + view.shifts[rank] for rank, end in same[["rank", "end_ns"]].values} == {
        same["end_ns"].iloc[0]
    }


def test_a_baseline_lies_on_the_chosen_step_and_has_statistics_of_its_own(cache):
    run, base = (profnb.open(profnb.sample(name)) for name in ("regressed", "baseline"))
    starts = {
        step: start
        for side in (run, base)
        for step, start in side.sql("SELECT step, start_ns FROM step WHERE rank = 0").values
    }
    view = settled(run.view.timeline(baseline=base, ranks=0, steps=52))
    assert view.window[0] < starts[52] < starts[53] < view.window[1] < starts[54]
    assert starts[12] + view._state.shift(~0) == starts[52]
    view.base_step = 14
    assert starts[14] + view._state.shift(~0) == starts[52]
    assert {"Baseline rank 0", "Step 52", "Step 14"} <= set(texts(view))

    track = int(base.tracks(0, "stream")["track_id"][0])
    view.selected_tracks, view.selected_range = [~track], (starts[52], starts[52] + 10**7)
    assert view.frame.equals(base.range_stats(starts[14], starts[14] + 10**7, track).head(10))
    view.compare = False
    assert "Baseline rank 0" not in texts(view)


def test_filter_pin_hide_and_markers_show_in_the_static_picture(level1):
    streams = level1.tracks(kinds="stream").set_index(["rank", "name"])["track_id"]
    view = level1.view.timeline(
        filter="stream 2, stream 3", hidden=[streams[0, "Stream 3"]], pinned=[streams[1, "Stream 4"]]
    )
    view.add_marker(level1.origin_ns + 150_000_000, HOSTILE)
    shown = texts(settled(view))
    assert [text for text in shown if text.startswith(("Rank", "Stream"))] == [
        "Stream 4 Rank 1",
        "Rank 0",
        "Stream 2",
        "Rank 1",
        "Stream 2",
        "Stream 3",
    ]
    assert shown[-1].startswith("<img src=x") and "<img src=x" not in view._repr_html_()


def test_an_export_keeps_to_its_budget_and_says_when_it_is_reduced(level1):
    view = level1.view.timeline()
    for budget, is_reduced in ((4_000_000, False), (100_000, True)):
        (mount,) = saved.save(view, "export", budget).mounts.values()
        assert len(json.dumps(mount)) < budget and bool(mount["data"]["note"]) == is_reduced
    (mount,) = saved.save(view, "export").mounts.values()
    assert sum(strip["count"] for strip in mount["data"]["sheets"][0]["strips"] if "unit" in strip) == len(
        level1.slices()
    )


def test_an_export_that_is_reduced_still_has_every_slice_of_a_small_window(make_profile):
    db = Db()
    for i in range(6000):
        db.kernel("K", T0 + i // 50 * 10**9 + i % 50 * 20, 10)
    view = make_profile(db).view.timeline(window=(T0, T0 + 10**8))
    data = offline.for_file(Tree(view.scene, view._state), view.window, 60_000)
    assert data["note"].startswith("Reduced") and data["note"].endswith("every slice.")
    assert data["sheets"][1]["strips"][0]["count"] == 50


def test_the_plot_draws_the_reduced_slices(level1, make_profile):
    lanes, start = level1.tracks(0, "stream"), (level1.origin_ns >> 20) + 110 << 20
    (trace,) = level1.plot.timeline(lanes, start, start + 2**25 - 1, width=127).data
    bars = level1.slices(lanes, start, start + 2**25 - 1, width=128)
    assert list(trace.customdata) == bars["slice_id"].tolist() and bars.attrs["reduced"]
    assert np.allclose(list(trace.base), (bars["start_ns"].clip(lower=start) - level1.origin_ns) / 1e6)

    db = Db()
    db.kernel(HOSTILE, T0, 10)
    assert "<img" not in make_profile(db).plot.timeline().to_json()
