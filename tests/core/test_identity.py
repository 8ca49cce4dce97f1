import pytest

import profnb
from profnb import ProfnbError
from tests.support.tiny import T0, Db, write_run

MINUTE = 60 * 10**9


def rank(number, device, dur, host="node-a", minute=0):
    start = T0 + minute * MINUTE
    db = Db(number, device, host, session=(start, start + 10**9))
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


def test_a_job_restarted_on_other_hosts_is_another_capture(make_profile):
    monday = [rank(0, 0, 10), rank(1, 1, 11)]
    tuesday = [rank(0, 0, 20, "node-b", 24 * 60), rank(1, 1, 21, "node-b", 24 * 60)]
    assert [row[-1] for row in owners(make_profile(*monday, *tuesday))] == [20, 21]


def test_runs_named_one_by_one_are_clusters(tmp_path):
    run = profnb.open([write_run(tmp_path / "a", rank(0, 0, 10)), write_run(tmp_path / "b", rank(0, 0, 11, minute=9))])
    assert run.ranks[["rank", "cluster", "recorded_rank"]].values.tolist() == [[0, "a", 0], [1, "b", 0]]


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
