import pytest

import profnb
from profnb import ProfnbError
from tests.support.tiny import T0, Db, write_run

MINUTE = 60 * 10**9


def rank(number, device, dur, host="node-a", minute=0, step=None):
    start = T0 + round(minute * MINUTE)
    db = Db(number, device, host, session=(start, start + 10**9))
    if step is not None:
        db.step(step, start, 10**6)
    db.kernel("Add", start + 5, dur)
    return db


def owners(run):
    """Each rank's host, device, recorded rank and the duration that marks its kernel."""
    frame = run.ranks.merge(run.sql("SELECT rank, dur_ns FROM kernel")).sort_values("rank")
    frame = frame[["rank", "host", "device", "recorded_rank", "dur_ns"]].astype(object)
    return frame.where(frame.notna(), None).values.tolist()


def test_rank_is_not_device(make_profile):
    run = make_profile(rank(2, 4, 10), rank(3, 5, 11))
    assert owners(run) == [[2, "node-a", 4, 2, 10], [3, "node-a", 5, 3, 11]]
    assert run.find_rank(device=5) == 3 == run.find_rank(file=run.ranks["file"][1])


def test_two_hosts_may_both_have_a_rank_0(make_profile):
    run = make_profile(rank(0, 0, 10), rank(0, 0, 11, "node-b", minute=3))
    assert owners(run) == [[0, "node-a", 0, 0, 10], [1, "node-b", 0, 0, 11]]
    assert run.find_rank(host="node-b", recorded_rank=0) == 1
    for fields, message in (({"recorded_rank": 0}, "matches ranks 0, 1"), ({"device": 7}, "matches no rank")):
        with pytest.raises(ProfnbError, match=message):
            run.find_rank(**fields)


def test_equal_ranks_without_hosts_are_both_kept(make_profile):
    assert [row[-1] for row in owners(make_profile(rank(0, 0, 10, None), rank(0, 0, 11, None)))] == [10, 11]


def test_unranked_files_are_numbered_by_host_and_device(make_profile):
    run = make_profile(rank(-1, 0, 10, "node-b"), rank(-1, 3, 11), rank(-1, 1, 12))
    assert owners(run) == [[0, "node-a", 1, None, 12], [1, "node-a", 3, None, 11], [2, "node-b", 0, None, 10]]


def test_one_file_may_hold_several_devices(make_profile):
    db = rank(-1, 0, 10)
    db.kernel("Add", T0, 11, deviceId=3)
    for device in range(4):
        db.add("NPU_INFO", id=device, name="Ascend910B")
    run = make_profile(db)
    assert owners(run) == [[0, "node-a", 0, None, 10], [1, "node-a", 3, None, 11]]
    assert run.raw_sql("SELECT deviceId FROM TASK").values.tolist() == [[0, 0], [1, 3]]


def test_devices_of_one_file_count_its_host_rows_once(make_profile):
    db = rank(-1, 0, 10)
    db.kernel("Add", T0 + 9, 11, deviceId=3, launch=T0 + 1)
    db.add("PYTORCH_API", startNs=T0, endNs=T0 + 5, globalTid=1, name="aten::add", type=50001)
    db.add("MSTX_EVENTS", startNs=T0, endNs=T0 + 7, eventType=2, message="forward", globalTid=1)
    run = make_profile(db)
    assert [frame["count"].item() for frame in (run.api_stats(), run.host_ops(), run.mstx_stats())] == [1, 1, 1]
    assert run.range_stats(T0, T0 + 99).set_index("name")["count"][["aten::add", "Add"]].tolist() == [1, 2]
    assert len(run.op_calls("api")) == 1 and run.api_stats(per_rank=True)["count"].tolist() == [1, 1]


def test_the_newest_capture_opens_and_the_others_can_be_chosen(tmp_path):
    write_run(tmp_path, rank(0, 0, 20, minute=5), rank(0, 0, 10), rank(1, 1, 11), rank(1, 1, 21, minute=5))
    run = profnb.open(tmp_path)
    assert [row[-1] for row in owners(run)] == [20, 21]
    assert run.captures[["capture", "is_open", "ranks"]].values.tolist() == [[0, False, 2], [1, True, 2]]
    assert "capture=n" in run._repr_html_()
    assert [row[-1] for row in owners(profnb.open(tmp_path, capture=0))] == [10, 11]
    assert [row[-1] for row in owners(profnb.open(sorted(tmp_path.iterdir())))] == [20, 21]
    with pytest.raises(ProfnbError, match="capture=2"):
        profnb.open(tmp_path, capture=2)


def test_a_rank_missing_from_the_newest_capture_is_not_taken_from_an_older(make_profile):
    run = make_profile(rank(0, 0, 10), rank(1, 1, 11), rank(0, 0, 20, minute=5))
    assert [row[-1] for row in owners(run)] == [20]
    assert run.captures["ranks"].tolist() == [2, 1]
    newest, lacking = run.op_stats().attrs["notes"]
    assert "newest of 2 captures" in newest and "lacks rank 1, which capture 0 has" in lacking


def marks(path):
    """The durations that mark the ranks of each capture."""
    count = len(profnb.open(path).captures)
    return [[row[-1] for row in owners(profnb.open(path, capture=n))] for n in range(count)]


@pytest.mark.parametrize(
    "hosts, skew, period, has_steps",
    [
        (("a", "a"), 0, 1, False),
        (("a", "a"), 0, 0.02, False),
        (("a", "b"), 0, 1, False),
        ((None, None), 0, 1, False),
        (("a", "b"), 1, 1, True),
        (("a", "b"), -3.3, 1, True),
        (("a", "b"), 2, 0.02, True),
    ],
)
def test_repeats_where_one_rank_lacks_the_first_and_another_the_last(tmp_path, hosts, skew, period, has_steps):
    def repeat(number, n):
        step = 100 * n + 1 if has_steps else None
        return rank(number, number, 10 * (n + 1) + number, hosts[number], n * period + skew * number, step)

    write_run(tmp_path, repeat(0, 1), repeat(0, 2), repeat(1, 0), repeat(1, 1))
    assert sorted(marks(tmp_path)) == [[11], [20, 21], [30]]


@pytest.mark.parametrize("skew", [-7, 0.4, 2.5, 20])
def test_hosts_clocks_may_differ(tmp_path, skew):
    write_run(tmp_path, *(rank(r, 0, 10 * n + r, f"h{r}", n + r * skew) for n in (1, 2, 3) for r in (0, 1)))
    assert marks(tmp_path) == [[10, 11], [20, 21], [30, 31]]


@pytest.mark.parametrize("numbers", [(0, 1), (-1, -1)])
def test_two_jobs_on_two_hosts_are_two_captures(tmp_path, numbers):
    jobs = [(10, "a", 0), (20, "b", 10)]
    write_run(tmp_path, *(rank(numbers[d], d, mark + d, host, at) for mark, host, at in jobs for d in (0, 1)))
    assert marks(tmp_path) == [[10, 11], [20, 21]]


def test_ranks_of_one_host_that_ran_at_different_times_are_not_one_job(tmp_path):
    assert marks(write_run(tmp_path, rank(0, 0, 10), rank(1, 1, 21, minute=2))) == [[10], [21]]


def test_a_database_and_a_later_text_export_of_one_device(data, tmp_path):
    (tmp_path / "a_ascend_pt").symlink_to(data / "db/level1/rank0_ascend_pt")
    (tmp_path / "b_ascend_pt").symlink_to(data / "text/level1/rank0_ascend_pt")
    run = profnb.open(tmp_path)
    assert run.captures["ranks"].tolist() == [1, 1] and run.ranks["file"][0].endswith(".db")


@pytest.mark.parametrize("minute, host", [(9, "node-a"), (0, "node-a"), (0, "node-b"), (0, None)])
def test_runs_in_differently_named_folders_are_refused(tmp_path, minute, host):
    write_run(tmp_path / "monday", rank(0, 0, 10))
    write_run(tmp_path / "tuesday", rank(0, 0, 20, host, minute), rank(1, 1, 21, host, minute))
    with pytest.raises(ProfnbError, match=r"different runs: monday, tuesday.*open_many"):
        profnb.open(tmp_path)


@pytest.mark.parametrize(
    "folder, names", [("db", "level0, level1"), ("gpu/hta", "alexnet"), ("faults/verl_roles", "actor_update, rollout")]
)
def test_real_runs_in_one_folder_are_refused(data, folder, names):
    with pytest.raises(ProfnbError, match=names):
        profnb.open(data / folder)


@pytest.mark.parametrize("numbers, hosts", [((0, 1), "ab"), ((-1, -1), "ab"), ((0, 1), "aa")])
def test_one_job_in_a_folder_for_each_host_or_rank(tmp_path, numbers, hosts):
    skew = 2 if hosts == "ab" else 0
    write_run(tmp_path / "x", *(rank(numbers[0], 0, mark, hosts[0], mark) for mark in (10, 20)))
    write_run(tmp_path / "y", *(rank(numbers[1], 0, mark + 1, hosts[1], mark + skew) for mark in (10, 20)))
    assert marks(tmp_path) == marks([tmp_path / "x", tmp_path / "y"]) == [[10, 11], [20, 21]]


def test_a_job_restarted_on_other_hosts_is_another_capture(make_profile):
    monday = [rank(0, 0, 10), rank(1, 1, 11)]
    tuesday = [rank(0, 0, 20, "node-b", 24 * 60), rank(1, 1, 21, "node-b", 24 * 60)]
    assert [row[-1] for row in owners(make_profile(*monday, *tuesday))] == [20, 21]


def test_runs_named_one_by_one_are_clusters(tmp_path):
    run = profnb.open([write_run(tmp_path / "a", rank(0, 0, 10)), write_run(tmp_path / "b", rank(0, 0, 11, minute=9))])
    assert run.ranks[["rank", "cluster", "recorded_rank"]].values.tolist() == [[0, "a", 0], [1, "b", 0]]
    assert "2 runs" in run.op_stats().attrs["notes"][0]


def test_a_file_named_twice_counts_once(tmp_path):
    folder = write_run(tmp_path, rank(0, 0, 10))
    assert len(profnb.open([folder, next(folder.rglob("*.db"))]).ranks) == 1


@pytest.mark.parametrize(
    "file, recorded",
    [
        ("w_1_20250109161616000_ascend_ms/ASCEND_PROFILER_OUTPUT/ascend_mindspore_profiler_6.db", 6),
        ("PROF_000001_20250109161616000_ABC/msprof_20250109161700.db", None),
        ("msmonitor_4711_20250109161616000_3.db", 3),
        ("msmonitor_4711_20250109161616000_-1.db", None),
        ("renamed/anything.db", None),
    ],
)
def test_layouts(tmp_path, file, recorded):
    rank(-1, 2, 10).save(tmp_path / file)
    rank(-1, 2, 99).save((tmp_path / file).parent / "host" / "sqlite" / "intermediate.db")
    rank(-1, 2, 99).save(tmp_path / "cluster_analysis_output" / "copy.db")
    assert owners(profnb.open(tmp_path)) == [[recorded or 0, "node-a", 2, recorded, 10]]


def test_the_newest_export_in_an_msprof_folder_wins(tmp_path):
    for time, dur in (("20250109161700", 10), ("20250110090000", 11)):
        rank(-1, 0, dur).save(tmp_path / "PROF_000001_20250109161616000_ABC" / f"msprof_{time}.db")
    assert [row[-1] for row in owners(profnb.open(tmp_path))] == [11]
