"""What the view shows is what was chosen, and it says so when that is nothing."""

import random

import pandas as pd
import pytest

import profnb
from profnb.topics.timeline.view import canvas
from tests.support.tiny import T0, Db
from tests.timeline.driving import ask, drag_range, press, settled, texts, words


def found(view):
    return settled(view)._overlay.found


def test_a_range_adds_up_what_it_crosses(level1):
    view = settled(level1.view.timeline())
    span = view.window
    whole = level1.range_stats(*span, ranks=1)
    assert f"{whole['count'].sum():,} slices" in words(drag_range(view, ["1"]))  # closed, and not read so far
    assert view.frame.equals(whole.head(10))
    assert drag_range(view, ["0/Communication"]).frame.equals(level1.range_stats(*span, ranks=0, kinds="comm"))
    assert "covers no lane" in words(drag_range(view, [])) and view.selected_tracks == []

    lane = level1.tracks(0, "counter").query("name == 'PTA allocated'").iloc[0]
    view.filter = "PTA allocated"
    samples = level1.counters(lane["track_id"])
    row = drag_range(settled(view), [f"#{lane['track_id']}"], samples["ts_ns"].iloc[[3, -3]].tolist()).frame.iloc[0]
    assert (row["lowest"], row["highest"]) == (samples["value"][3:-2].min(), samples["value"][3:-2].max())
    assert "slices in the range" not in words(view)


def test_hits_and_markers_follow_a_shift(make_profile):
    dbs = [Db(0), Db(1)]
    dbs[0].kernel("K", T0 + 1000, 10)
    dbs[1].kernel("K", T0 + 2000, 10)
    view = make_profile(*dbs).view.timeline(search="K")
    view.next_hit(-1)
    settled(view)
    ask(view, "mark")
    view.add_marker(T0, "fixed")
    ask(view, "select")
    ask(view, "shift", rank=1, by=-1500)
    assert view.frame[["rank", "start_ns"]].to_numpy().tolist() == [[1, T0 + 500], [0, T0 + 1000]]
    assert [marker["start_ns"] for marker in view.markers] == [T0 + 500, T0]
    assert press(view, "hits.row", 0).detail["rank"] == 1 and found(view) == "1 of 2"
    assert press(view, "Undo shifts").markers[0]["start_ns"] == T0 + 2000


def test_unticking_compare_drops_what_was_selected_in_the_baseline(level1, level0):
    kernel = int(level0.slices(ranks=0, kinds="comm")["slice_id"][0])
    view = settled(level1.view.timeline(baseline=level0, selection=~kernel, search="allreduce"))
    assert "Baseline rank 0" in words(view) and "The baseline is not searched" in words(view)
    press(view, "compare", False)
    assert view.selection is None and "Baseline" not in words(view) and 'role="alert"' not in view._html


def test_a_name_is_found_whole_only_until_the_search_changes(make_profile):
    name, db = "gemm_" + "x" * 300, Db()
    for i, each in enumerate([name, name + "_MemSet", name]):
        db.kernel(each, T0 + 100 * i, 10)
    run = make_profile(db)
    view = settled(run.view.timeline(selection=int(run.find_slices(name)["slice_id"][0])))
    assert found(press(view, "Find this name")) == "1 of 2" and not view.whole_name
    item = {"key": "k", "bars": [view.detail["track_id"], 0]}
    span = [T0 - view.scene.origin_ns, T0 + 300 - view.scene.origin_ns]
    assert name in ask(view, "strips", items=[item], span=span, width=300).data["names"]
    ask(view, "set", traits={"search": "gemm_ "})
    assert found(view) == "1 of 3"


def test_what_does_nothing_says_so(make_profile, level1):
    assert "No lane's name or group contains “nowhere”" in words(level1.view.timeline(filter="nowhere"))
    assert "No lane's" not in words(level1.view.timeline(filter="stream"))
    view = level1.view.timeline(ranks=0, selection=int(level1.slices(ranks=0, kinds="comm")["slice_id"][0]))
    assert "No other rank that is shown has this op" in words(press(settled(view), "Align ranks on this op"))
    assert view.shifts == {}
    view.follow()
    assert "No arrow leads on from this slice" in words(view)


def test_entering_a_step_again_jumps_again(data):
    view = settled(profnb.open(data / "five_steps").view.timeline())
    step = str(view.profile.step_ids()[2])
    window = press(view, "steps", step).window
    view.window = None
    assert view.window != window and press(view, "steps", step).window == window


@pytest.fixture(scope="module")
def sides(cache):
    return [profnb.open(profnb.sample(name)) for name in ("regressed", "baseline")]


def act_at_random(view, run, rng):
    slices = run.slices(ranks=rng.choice([0, 1]), kinds=rng.choice(["stream", "comm"]))
    one = slices.iloc[rng.randrange(len(slices))]
    span = int(one["start_ns"]), int(one["start_ns"]) + rng.choice([10**5, 10**7])
    rank = rng.choice(view._state.own_ranks)
    actions = [
        lambda: press(view, "ranks", rng.choice(["", "0", "1", "0-1"])),
        lambda: press(view, "steps", str(rng.choice(run._store.step_ids()))),
        lambda: press(view, "compare", not view.compare),
        lambda: press(view, "filter", rng.choice(["", "stream", "nowhere"])),
        lambda: ask(view, "set", traits={"search": rng.choice(["", "matmul ", "allreduce", "nothing"])}),
        lambda: ask(view, "hit", by=rng.choice([1, -1]), search=view.search),
        lambda: ask(view, "shift", rank=rank, by=rng.randrange(-(10**7), 10**7)),
        lambda: ask(view, "select"),
        lambda: ask(view, "mark"),
        lambda: ask(view, "set", traits={"pinned": [int(one["track_id"])]}),
        lambda: drag_range(view, [str(rng.choice(view._state.ranks))], span),
        lambda: setattr(view, "selection", int(one["slice_id"])),
        lambda: setattr(view, "window", rng.choice([None, span])),
        lambda: view.reveal(int(one["rank"]), *span, one["name"]),
        lambda: view.next_step(rng.choice([1, -1])),
    ]
    rng.choice(actions)()
    settled(view)


def expected_frame(view, run, base):
    """The first table, from the public traits and the analyses alone; None if it is not one of these."""
    if view.selected_range and view.selected_tracks:
        tracks = [track if track >= 0 else ~track for track in view.selected_tracks]
        side = run if view.selected_tracks[0] >= 0 else base
        rank = int(side.tracks().set_index("track_id").loc[tracks[0], "rank"])
        shift = view._state.shift(rank if side is run else ~rank)
        return side.range_stats(*(time - shift for time in view.selected_range), tracks).head(10)
    if view.selection is None and view.search.strip():
        hits = run.search_slices(view.search.strip(), ranks=view.ranks or None)
        hits["start_ns"] += hits["rank"].map(lambda rank: view.shifts.get(rank, 0)).astype("int64")
        return hits.sort_values(["start_ns", "slice_id"], ignore_index=True).head(5) if len(hits) else None
    return None


@pytest.mark.parametrize("seed", range(4))
def test_random_actions_leave_the_frame_for_the_state(sides, seed):
    (run, base), rng = sides, random.Random(seed)
    view = settled(run.view.timeline(baseline=base, search="matmul", search_all=True))
    compared = 0
    for _ in range(30):
        act_at_random(view, run, rng)
        assert 'role="alert"' not in view._html
        shown = [node["label"] for node in ask(view, "tree", version=[-1, 0]).data["ranks"]]
        ranks = run._store.pick_ranks(view.ranks or None)
        assert shown[: len(ranks)] == [f"Rank {rank}" for rank in ranks] and (len(shown) > len(ranks)) == view.compare
        sent = canvas.message(view.scene, view._state, view._overlay)
        assert [time + view.scene.origin_ns for time in sent["window"]] == list(view.window)
        if view.selection is not None:
            detail = run.slice_detail(view.selection)
            assert detail["rank"] in ranks and detail["name"][:100] in words(view)
            assert sent["selected"]["span"][0] + view.scene.origin_ns == detail["start_ns"] + view.shifts.get(
                detail["rank"], 0
            )
        if (expected := expected_frame(view, run, base)) is not None:
            pd.testing.assert_frame_equal(view.frame, expected)
            compared += 1
    assert compared and texts(view)
