import random
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import profnb
from profnb.store.memory import MEMORY
from profnb.synthetic import LateRank, SlowLink, synthesize
from tests.communication.jobs import US, job
from tests.support.tiny import T0, Db

MS, MINUTES = 10**6, 200 * 10**9


def delays(run, column="delay_ns", **options):
    return (run.stragglers(**options).sort_values("rank")[column] / US).tolist()


def test_the_real_samples(level1, level0):
    late = level1.stragglers()
    assert late[["rank", "delay_ns", "cause"]].values.tolist() == [[1, 3_522_991, "host"], [0, 0, ""]]
    assert "2 of at least 8 ranks" in late.attrs["notes"][0]
    assert level1.missing_ranks()["rank"].tolist() == [2, 3, 4, 5, 6, 7]
    # Both ranks' longest Notify_Wait, 88 and 85 ms, is on rank 6, so rank 1 delayed nothing.
    assert "for rank 6" in late.attrs["notes"][1] and not late["is_straggler"].any()
    assert level0.stragglers()["rank"].tolist() == [0, 1]  # the peer's slowRankId
    assert "may be missing" in level0.stragglers().attrs["notes"][0]


def test_real_ranks_with_a_wrong_clock_and_shifted_numbers(data, level1, tmp_path):
    copy = shutil.copytree(data / "db" / "level1", tmp_path / "run", copy_function=shutil.copyfile)
    with closing(sqlite3.connect(next(copy.glob("rank1*/*/ascend*.db")))) as db, db:
        for table in ("TASK", "COMMUNICATION_OP", "CANN_API", "PYTORCH_API", "STEP_TIME"):
            db.execute(f"UPDATE {table} SET startNs = startNs + {MINUTES}, endNs = endNs + {MINUTES}")
        for n in (3, 2, 1, 0):
            db.execute(f"UPDATE STRING_IDS SET value = replace(value, '_210_{n}_', '_210_{n + 1}_')")
    run = profnb.open(copy)
    assert run.wait_breakdown().equals(level1.wait_breakdown())
    assert delays(run) == delays(level1)
    assert run.clock_offsets()["offset_ns"][1] == pytest.approx(-MINUTES, abs=20_000)


def test_each_of_two_ranks_is_charged_for_its_own_lateness(make_profile):
    timeline = [
        [("K", 0, 1000), ("g", 1000, 1500), ("K", 1500, 1300, "Slow"), ("g", 2800, 2900)],
        [("K", 400, 1000), ("g", 1400, 1500), ("K", 1500, 1000, "Slow"), ("g", 2500, 2900)],
    ]
    run = make_profile(*job(timeline, skew=[0, -MINUTES], shift=[5, 0]))
    assert run.stragglers()[["rank", "delay_ns", "cause"]].values.tolist() == [
        [1, 400 * US, "host"],
        [0, 300 * US, "device"],
    ]
    assert run.late_ops(0)[["side", "name", "extra_ns"]].values.tolist() == [["device", "Slow", 300 * US]]
    assert run.stragglers(ranks=0)["delay_ns"].tolist() == [300 * US]


@pytest.mark.parametrize("step_start, accused", [(0, True), (400, False)])
def test_starting_the_capture_late_is_no_fault(make_profile, step_start, accused):
    dbs = job([[("K", late, 1000), ("g", late + 1000, 1500)] for late in (0, 400)])
    dbs = [db.step(1, T0 + start * US, 1500 * US) for db, start in zip(dbs, (0, step_start), strict=True)]
    late = make_profile(*dbs).stragglers()
    assert late.loc[0, ["rank", "delay_ns", "is_straggler"]].tolist() == [1, 400 * US, accused]
    assert ("(started later)" in late["ops"][0]) != accused


@pytest.mark.parametrize("launch, cause", [(1350, "host"), (950, "device")])
def test_without_kernels_the_launch_tells_the_cause(make_profile, launch, cause):
    on_time = Db(0).comm("hcom_allReduce__1_0_1", T0 + 1000, 500, launch=T0 + 950)
    late = make_profile(on_time, Db(1).comm("hcom_allReduce__1_0_1", T0 + 1400, 100, launch=T0 + launch)).stragglers()
    assert late.loc[0, ["rank", "delay_ns", "cause"]].tolist() == [1, 400, cause]


def test_a_rank_that_waited_in_another_group_is_not_charged(make_profile):
    timeline = [
        [("K", 0, 1900), ("a", 1900, 2000), ("K", 2000, 500)],
        [("K", 0, 1000), ("a", 1000, 2000), ("K", 2000, 500), ("b", 2500, 2600)],
        [("K", 0, 1600), ("b", 1600, 2600), ("K", 2600, 500), ("c", 3100, 3200)],
        [("K", 0, 2200), ("c", 2200, 3200)],
    ]
    run = make_profile(*job(timeline))
    assert delays(run) == [900, 0, 0, 0]
    assert delays(run, "inherited_ns") == [0, 900, 900, 0]
    assert delays(run, "caused_wait_ns") == [2700, 0, 0, 0]


def test_a_lag_carried_through_overlapped_collectives_counts_once(make_profile):
    on_time = [("K", 0, 6000), *(("g", at, at + 800) for at in (2000, 4000, 6000))]
    late = [("K", 700, 6000), *(("g", at + 700, at + 800) for at in (2000, 4000, 6000))]
    run = make_profile(*job([on_time, late, on_time]))
    assert delays(run) == [0, 700, 0]
    assert delays(run, "caused_wait_ns") == [0, 2 * 3 * 700, 0]


def test_lateness_adds_up_over_collectives_that_follow_closely(make_profile):
    on_time = [event for at in range(0, 1000, 200) for event in (("K", at, 10), ("g", at + 10, at + 200))]
    late = [event for at in range(0, 1000, 200) for event in (("K", at, 110), ("g", at + 110, at + 200))]
    assert delays(make_profile(*job([on_time, late]))) == [0, 500]


def test_several_late_ranks_and_chosen_steps(tmp_path):
    faults = [LateRank(1, 20 * MS), LateRank(4, 15 * MS, "device", steps=[2])]
    run = profnb.open(synthesize(tmp_path / "run", ranks=6, tp=1, steps=3, layers=1, faults=faults, detail=False).path)
    late = run.stragglers().query("is_straggler")
    assert late[["rank", "cause"]].values.tolist() == [[1, "host"], [4, "device"]]
    assert late["delay_ns"].tolist() == pytest.approx([60 * MS, 15 * MS], rel=0.1)
    assert late["ops"][0].startswith("aten::tril") and "FlashAttention" in late["ops"][1]
    assert run.stragglers(steps=[1, 3]).query("is_straggler")["rank"].tolist() == [1]


def test_a_slow_link_accuses_no_rank(tmp_path):
    truth = synthesize(tmp_path / "run", ranks=6, steps=3, layers=1, faults=[SlowLink(2, 3)], detail=False)
    assert not profnb.open(truth.path).stragglers()["is_straggler"].any()


def test_missing_ranks_are_named(tmp_path):
    truth = synthesize(tmp_path / "run", ranks=6, steps=2, layers=1, faults=[LateRank(2)], level=0, detail=False)
    late = profnb.open(truth.files[:3]).stragglers()
    assert late["rank"][0] == 2 and "3 of 6 ranks are loaded; missing: 3-5" in late.attrs["notes"][0]
    assert "One rank" in profnb.open(truth.files[0]).stragglers().attrs["notes"][1]


def test_answers_from_the_cache_equal_fresh_ones(tmp_path):
    run = profnb.open(synthesize(tmp_path / "run", ep=2, tp=1, steps=2, layers=1, faults=[LateRank(1)]).path)
    names = (
        "stragglers clock_offsets collectives comm_bandwidth link_matrix slow_links p2p_pairs expert_load mstx_stats"
    )
    fresh = {name: getattr(run, name)() for name in names.split()}
    MEMORY.clear()
    for name, frame in fresh.items():
        pd.testing.assert_frame_equal(getattr(run, name)(), frame)


def seeded_job(folder, seed, late):
    """A job of 2 to 64 ranks; most are small, for speed."""
    dice = random.Random(seed)
    ranks = {0: 64, 1: 16}.get(seed) or dice.choice([2, 2, 2, 2, 2, 2, 3, 3, 4, 6])
    faults = [LateRank(dice.randrange(ranks), dice.randint(5, 30) * MS, dice.choice(["host", "device"]))] * late
    truth = synthesize(
        folder / str(seed),
        ranks=ranks,
        tp=dice.choice([1, None]),
        steps=3,
        layers=1,
        seed=seed + 1000 * late,
        faults=faults,
        jitter=dice.uniform(0.01, 0.04),
        clock_skew_ns=MINUTES,
        devices_per_host=dice.choice([1, 2, 8]),
        sequence_shift=dice.choice([0, 5]),
        mstx=False,
        detail=False,
    )
    return truth, profnb.open(truth.path).stragglers()


def test_the_planted_rank_comes_first_in_100_jobs(tmp_path):
    hits = 0
    for seed in range(100):
        truth, found = seeded_job(tmp_path, seed, late=True)
        (fault,), first = truth.job.faults, found.iloc[0]
        named = (first["rank"], first["cause"], found["is_straggler"].sum()) == (fault.rank, fault.where, 1)
        hits += named and first["delay_ns"] == pytest.approx(truth.delay_ns(), rel=0.1)
    print(f"{hits} of 100")
    assert hits >= 95


def test_no_rank_is_accused_in_100_healthy_jobs(tmp_path):
    clear = sum(not seeded_job(tmp_path, seed, late=False)[1]["is_straggler"].any() for seed in range(100))
    print(f"{clear} of 100")
    assert clear >= 95
