"""One kind of dependency at a time, with times worked out on paper. All times are in microseconds."""

import pytest

from profnb.errors import ProfnbWarning
from profnb.topics.replay.change import Change
from profnb.topics.replay.replay import Replay
from tests.replay.jobs import US, is_contiguous, sync
from tests.support.tiny import T0, Db


def rank(number, length, *work):
    """Each of `work` is a name, a start, an end and perhaps more columns. Names with `hcom` communicate."""
    db = Db(number, number).step(1, T0, length * US)
    for name, start, end, *more in work:
        columns = dict(*more)
        if "launch" in columns:
            columns["launch"] = T0 + columns["launch"] * US
        (db.comm if "hcom" in name else db.kernel)(name, T0 + start * US, (end - start) * US, **columns)
    return db


def predicted(run, column="predicted_ns", **change):
    return run.what_if(**change)[column].item() / US


def on_path(run):
    path = run.critical_path()
    assert is_contiguous(path)
    return [(row.rank, row.name, round(row.dur_ns / US)) for row in path.itertuples() if row.dur_ns > 20 * US]


def test_hidden_work_gains_nothing_until_it_shows(make_profile):
    run = make_profile(rank(0, 1000, ("Main", 0, 1000), ("Side", 0, 900, {"streamId": 7})))
    assert on_path(run) == [(0, "Main", 1000)]
    assert predicted(run, ops={"Side": 0}) == 1000
    assert predicted(run, ops={"Main": 0.5}) == 900


def test_waiting_in_a_collective_leads_to_the_late_rank(make_profile):
    op = "hcom_allReduce__101_0_1"
    early = rank(0, 6000, ("A", 0, 1000), (op, 1000, 4500), ("B", 4500, 6000))
    late = rank(1, 5000, ("A", 0, 4000), (op, 4000, 4500), ("B", 4500, 5000))
    run = make_profile(early, late)
    assert on_path(run) == [(1, "A", 4000), (0, op, 500), (0, "B", 1500)]
    assert predicted(run, ops={"A": 0}, only=0) == 6000
    assert predicted(run, ops={"A": 0}, only=1) == 3000
    assert predicted(run, comm={"all_reduce": 0.5}) == 5750
    assert predicted(run, even=True) == 2500 + 500 + 1000
    replay = Replay.of(run._store)
    assert [replay.gain(replay.on_time([late])) / US for late in (0, 1)] == [1000, 3000]


def test_overlapped_communication_holds_up_only_what_waited_for_it(make_profile):
    op = "hcom_allReduce__101_0_1"
    work = [("A", 0, 1000), (op, 1000, 3000), ("B", 1000, 1500), ("C", 1500, 2000), ("Update", 3000, 3500)]
    run = make_profile(rank(0, 3500, *work), rank(1, 3500, *work))
    assert predicted(run, ops={"B": 0, "C": 0}) == 3500
    assert predicted(run, comm=0) == 2500


def test_a_send_and_receive_issued_together_wait_for_both_peers(make_profile):
    send, receive = ("hcom_send__101_0_1", "hcom_receive__101_0_1"), ("hcom_send__102_0_1", "hcom_receive__102_0_1")
    first, second = {"group": "first"}, {"group": "second"}
    run = make_profile(
        rank(0, 9100, ("Slow", 0, 9000), (send[0], 9000, 9100, first)),
        rank(
            1, 9600, ("A", 0, 1000), (send[1], 1000, 9100, first), (receive[0], 1000, 9100, second), ("B", 9100, 9600)
        ),
        rank(2, 9100, ("A", 0, 2000), (receive[1], 2000, 9100, second)),
    )
    assert on_path(run)[0] == (0, "Slow", 9000)
    assert predicted(run, ops={"Slow": 0.9}) == pytest.approx(9100)  # rank 2's own wait for rank 1 remains


def test_faster_kernels_do_not_help_a_slow_host(make_profile):
    kernels = [("A", 1000 * turn + 510, 1000 * turn + 910, {"launch": 1000 * turn + 500}) for turn in range(4)]
    db = rank(0, 3920, *kernels)
    sync(db, 3550 * US, 3920 * US)
    run = make_profile(db)
    assert on_path(run) == [(0, "launch-bound host", 3500), (0, "A", 400)]
    assert predicted(run, ops=0.5) == 3720
    assert predicted(run, idle=0) == pytest.approx(1600, abs=20)


def test_the_host_goes_on_when_a_synchronisation_returns(make_profile):
    db = rank(0, 7000, ("A", 10, 5000, {"launch": 0}), ("B", 6010, 7000, {"launch": 6000}))
    sync(db, 100 * US, 5010 * US)
    run = make_profile(db)
    assert [name for _, name, _ in on_path(run)] == ["A", "synchronisation", "B"]
    assert predicted(run, ops={"A": 0.5}) == pytest.approx(7000 - 2495)


def test_a_wait_of_the_host_that_is_not_recorded_widens_the_range(make_profile):
    run = make_profile(rank(0, 6000, ("A", 10, 5000, {"launch": 0}), ("B", 5040, 6000, {"launch": 5030})))
    assert predicted(run, ops={"A": 0.5}) == pytest.approx(6000 - 2495)
    assert predicted(run, "high_ns", ops={"A": 0.5}) >= 6000


def test_a_host_that_runs_ahead_still_needs_its_own_time(make_profile):
    db = Db()
    for step in range(3):  # the host needs 400 for a step, the device 1000
        db.step(step, T0 + 400 * step * US, 400 * US)
        db.kernel("A", T0 + (10 + 1000 * step) * US, 1000 * US, launch=T0 + 400 * step * US + 1)
    steps = make_profile(db).what_if(ops=0.1)
    assert (steps["step_ns"] / US).tolist() == [1010, 1000, 1000]
    assert (steps["predicted_ns"] / US).tolist() == pytest.approx([400] * 3, abs=1)


def test_gaps_that_end_together_are_a_wait_for_the_last_rank(make_profile):
    waiting = [("A", 0, 10_000), ("B", 50_200, 60_000)]
    run = make_profile(
        rank(0, 55_000, ("A", 0, 50_000), ("B", 50_200, 55_000)), rank(1, 60_000, *waiting), rank(2, 60_000, *waiting)
    )
    assert on_path(run)[0] == (0, "A", 50_000)
    steps = run.what_if(ops={"A": 0.2}, only=0)
    assert steps["predicted_ns"].item() == 20_000 * US and steps["high_ns"].item() >= 60_000 * US
    assert any("barrier" in note for note in steps.attrs["notes"])


def test_gaps_on_all_ranks_at_once_are_no_barrier(make_profile):
    run = make_profile(*(rank(n, 60_000, ("A", 0, 10_000 + 100 * n), ("B", 50_000, 60_000)) for n in range(3)))
    assert Replay.of(run._store).graphs[0].barriers == []


def test_a_wait_for_a_missing_rank_is_no_transfer(make_profile):
    small, large = ("hcom_allReduce__101_0_1", 100, 9100, {"count": 10}), ("hcom_allReduce__101_1_1", 9100, 10_100)
    run = make_profile(rank(3, 10_100, ("A", 0, 100), small, (*large, {"count": 1000})))
    assert on_path(run)[1] == (3, "waiting for a missing rank", 8000)
    assert predicted(run, comm=0.5) == 9100
    assert predicted(run, "low_ns", comm=0.5) < 5100 and predicted(run, "high_ns", comm=0.5) >= 10_100
    assert Replay.of(run._store).gain(Change(absent=0)) == 8000 * US


def test_fixes_of_the_same_time_do_not_add_up(make_profile):
    replay = Replay.of(make_profile(rank(0, 3000, ("A", 0, 1000), ("B", 1000, 3000)))._store)
    kernels = replay.kernels
    halved = replay.change_work(kernels, factor=0.5)
    bounded = replay.change_work(replay.find("kernel", kernels), target_ns=[5000 * US, 500 * US])
    assert [replay.gain(change) / US for change in (halved, bounded, halved | bounded)] == [1500, 1500, 2000]


def test_a_gap_in_which_work_without_times_ran_is_not_idle(make_profile):
    db = rank(0, 9000, ("A", 0, 1000), ("Lost", 1000, 5000), ("B", 5000, 6000), ("C", 8000, 9000))
    db.rows["TASK"][1]["endNs"] = None
    with pytest.warns(ProfnbWarning):
        assert predicted(make_profile(db), idle=0) == 7000


def test_without_any_recorded_synchronisation_a_host_that_keeps_pace_is_waiting(make_profile):
    run = make_profile(rank(0, 21_000, ("A", 20, 10_000, {"launch": 0}), ("B", 10_000, 20_000, {"launch": 9980})))
    assert predicted(run, ops=0.5) == pytest.approx(11_000, abs=50)
    assert predicted(run, "high_ns", ops=0.5) >= 21_000


def test_work_from_before_the_capture_is_no_part_of_its_first_step(make_profile):
    run = make_profile(rank(0, 500, ("A", 8000, 9000, {"launch": 100}), ("B", 9000, 12_000, {"launch": 200})))
    assert on_path(run) == [(0, "A", 1000), (0, "B", 3000)]
