"""Jumps to places, walks along them, and the critical path."""

import pytest

import profnb
from profnb.errors import ProfnbError
from profnb.query.place import Place
from profnb.topics.timeline.view import TimelineView
from tests.support.tiny import T0, Db
from tests.timeline.driving import ask, press, settled, texts, words

KEYS = {"kernel": "task_id", "comm_op": "op_id", "api_call": "call_id", "host_op": "host_op_id", "step": "step"}


def places_of(run, table, where="true"):
    query = f"SELECT rank, start_ns, start_ns + dur_ns, {KEYS[table]} FROM {table} WHERE {where} ORDER BY ALL"
    return [Place(rank, start, end, table, id_) for rank, start, end, id_ in run.sql(query).to_numpy().tolist()]


def is_on_screen(view, place):
    start, end = view.window
    return start <= place.start_ns and place.end_ns <= end and (place.end_ns - place.start_ns or 10) * 101 > end - start


@pytest.mark.parametrize("capture", ["db/level1", "five_steps", "qwen3", "gpu/hta/all_to_all"])
def test_a_place_is_selected_itself(data, capture):
    run = profnb.open(data / capture)
    view = run.view.timeline()
    for table, key in KEYS.items():
        places = places_of(run, table, "start_ns NOT NULL AND dur_ns > 10")
        for index in range(len(places) - 1, -1, -max(1, len(places) // 3)):
            place = places[index]
            if table == "step" and not run._store.has_steps():
                continue
            view.reveal(places, index)
            detail = view.detail
            assert (detail["rank"], detail["start_ns"], detail["start_ns"] + detail["dur_ns"]) == place[:3]
            assert table == "api_call" or detail[key] == place.row_id
            assert is_on_screen(view, place)


def test_namesakes_are_walked_in_turn_and_back_restores_the_view(make_profile):
    db = Db()
    db.kernel("MatMul_MemSet", T0, 100)
    for i in range(3):
        db.kernel("MatMul", T0 + 10**6 * (i + 1), 100)
    run, left = make_profile(db), []
    places = places_of(run, "kernel", "name = 'MatMul'")
    view = settled(run.view.timeline(window=(T0, T0 + 500), filter="nothing"))
    view.reveal(places, 1, "MatMul calls", on_back=lambda: left.append(True))
    assert view.detail["start_ns"] == T0 + 2 * 10**6 and "2 of 3" in words(view)
    assert press(view, "Next ›").detail["start_ns"] == T0 + 3 * 10**6
    view.walk()
    assert "This is the last one." in words(view)
    ask(view, "select", track=0, number=0, near=[0, 1])  # the first bar of the lane of places
    assert view.detail["start_ns"] == T0 + 10**6
    press(view, "← Back")
    assert (view.window, view.filter, view.selection, left) == ((T0, T0 + 500), "nothing", None, [True])


def test_a_place_on_a_rank_that_is_not_chosen(level1):
    place = places_of(level1, "comm_op")[-1]
    alone, tab = level1.view.timeline(ranks=0), level1.view.timeline(ranks=0, shares_selection=True)
    for view in (alone, tab):
        view.reveal([place])
        assert view.detail["rank"] == 1 and "Rank 1" in texts(view)
    assert (alone.ranks, tab.ranks) == ("0-1", "0")


def test_a_place_without_a_slice_is_shaded_and_a_wrong_one_refused(level1):
    start = level1.origin_ns + 10**8
    view = level1.view.timeline(shifts={1: 5000})
    view.reveal([Place(1, start, start + 40_000, "kernel", 10**9)])
    assert "No lane shows this row" in words(view) and view.window == (start - 5000, start + 55_000)
    for places in ([], [Place(7)], [(0, 1)]):
        with pytest.raises(ProfnbError):
            view.reveal(places)


def test_a_rank_times_and_a_name_are_revealed_too(level1):
    call = level1.op_calls(group="MatMulV2", ranks=1).iloc[2]
    view = level1.view.timeline()
    view.reveal(1, call["start_ns"], call["start_ns"] + call["dur_ns"], "matmulv2")
    assert (view.detail["rank"], view.detail["task_id"]) == (1, call["task_id"])


def test_the_critical_path_lies_above_the_lanes_and_can_be_walked(data):
    run = profnb.open(data / "qwen3")
    view = settled(run.view.timeline())
    path = TimelineView.paths.critical_path(run._store)
    press(view, "Critical path")
    assert [text for text in texts(view) if text.startswith("Critical")] == [
        f"Critical path Rank {rank}" for rank in sorted(set(path["rank"]))
    ]
    for stretch in path[:12].itertuples():
        if stretch.kind == "compute":
            assert (view.detail["rank"], view.detail["task_id"]) == (stretch.rank, stretch.task_id)
        assert f"{stretch.kind}: {stretch.name}" in words(view)
        view.walk()
