import json
import time

import pytest

from profnb import ProfnbError, ProfnbWarning
from profnb.epochs import Dataset, Source, read_log
from tests.epochs.feed import B, Z, dataset, until, write_slice

T = [B + 300 * n for n in range(12)]
S = 10**9


def test_slices_and_epochs_from_folders_alone(tmp_path):
    for n in (0, 1, 2, 3, 4, 8, 9):
        write_slice(tmp_path, T[n], done_at=T[n] + 300 + (2000 if n == 2 else 20))
    write_slice(tmp_path, T[5], done=False)
    (tmp_path / "20190813/notes").mkdir()
    data = dataset(tmp_path, {"converter": lambda _: pytest.fail("read")}, 600)
    slices, status = data.slices(), data.status()
    states = ["done", "done", "late", "done", "done", "unfinished", "missing", "missing", "done", "done"]
    assert slices["state"].tolist() == states
    assert slices["lag_ns"].tolist()[1:3] == [20 * S, 2000 * S]
    assert data.slices(late_after=10)["state"].tolist() == [s.replace("done", "late") for s in states]
    assert status["state"].tolist() == ["complete", "complete", "incomplete", "missing", "complete"]
    assert status.loc[1, ["epoch", "done", "late", "files", "bytes"]].tolist() == [T[2], 2, 1, 2, 90]
    assert str(status["start"][1]) == "2019-08-13 00:10:00+08:00"
    assert data.status("2019-08-13 00:12", "2019-08-13 00:21")["epoch"].tolist() == [T[2], T[4]]


def test_a_backfill_is_not_late_and_the_future_is_not_missing(tmp_path):
    for start in T:
        write_slice(tmp_path / "old", start)
    assert set(dataset(tmp_path / "old").slices()["state"]) == {"done"}
    now = int(time.time()) // 300 * 300
    write_slice(tmp_path / "live", now - 1500)
    states = dataset(tmp_path / "live").status()["state"].tolist()
    assert (states[:4], states[-1]) == (["complete", "missing", "missing", "missing"], "pending")


@pytest.mark.parametrize("path_format", ["%Y%m%d/%Y%m%d%H%M", "%d/%m/%y/t=%H-%M/", "%s", "%F/%-H/%M", "%Y/%j/%a%R"])
def test_the_span_is_found_from_directory_names(tmp_path, path_format):
    data = dataset(tmp_path, {"path_format": path_format})
    for epoch in (B - 400 * 86400, B - 300, B + 600):
        (tmp_path / data["s"].epoch_data_path(epoch)[0]).mkdir(parents=True)
    assert data.span() == range(B - 300, B + 900, 300)


def test_nothing_there_gives_empty_frames_and_too_much_a_refusal(tmp_path):
    data = dataset(tmp_path / "none")
    for frame in (
        data.status(),
        data.slices(),
        data.lanes(),
        data.window(),
        data.events(),
        data.files(B),
        data.head(B),
    ):
        assert frame.empty and len(frame.columns)
    with pytest.raises(ProfnbError, match="later start"):
        data.status("1980-01-01", "2019-01-01")


def test_drill_down(tmp_path):
    write_slice(tmp_path, B, {"a": "1 x\nbad\n2 y\n", "b": "3 z\n4 w\n", "c.gz": "never opened"})
    data = dataset(tmp_path)
    assert data.files(B, world_size=2)[["file", "bytes", "rank"]].values.tolist() == [
        ["a", 12, 0],
        ["b", 8, 1],
        ["c.gz", 12, 0],
    ]
    assert data.head(B, 3).values.tolist() == [
        ["s", f"20190813/0000/{file}", *record] for file, *record in ("a1x", "a2y", "b3z")
    ]


@pytest.mark.filterwarnings("ignore::profnb.ProfnbWarning")
def test_a_watcher_sees_each_state_change_of_each_worker(tmp_path):
    write_slice(tmp_path, B, {"a": "1 x\nbad\n2 y\n", "b": "3 z\n"})
    log, began = tmp_path / "logs/{rank}.jsonl", time.time_ns()
    watcher = dataset(tmp_path).watch(log)
    assert watcher.events().empty
    with dataset(tmp_path, log=log, world_size=2) as first, dataset(tmp_path, log=log, rank=1, world_size=2) as second:
        first.wait(B, 20)
        second.pre_detect_data(B)
        until(lambda: watcher.status()["status"][0] == "READY")
        assert watcher.window()[["rank", "epoch", "status", "fetched"]].values.tolist() == [
            [0, B, "READY", True],
            [0, T[1], "EMPTY", False],
            [1, B, "READY", False],
            [1, T[1], "EMPTY", False],
        ]
    events = read_log(log).query("rank == 0")
    assert " ".join(events["event"]) == "requested detected downloading ready fetched closed"
    assert events.iloc[3][["files", "bytes", "records", "skipped"]].tolist() == [1, 12, 2, 1]
    assert events["time_ns"].between(began, time.time_ns()).all()
    assert watcher.status().loc[0, ["records", "skipped"]].tolist() == [3, 1]
    assert watcher.window()["closed"].all() and watcher.status()["status"][0] == "EMPTY"
    assert watcher.workers() == 2


def event(second, kind, epoch=B, **more):
    who = {"format": "profnb.epochs", "version": 1, "run": "a", "source": "s", "rank": 0, "world_size": 1, "files": 1}
    return json.dumps({**who, "time_ns": second * S, "epoch": epoch, "event": kind, **more}) + "\n"


def test_lanes(tmp_path):
    story = [(0, "requested", B), (5, "detected", B), (5, "downloading", B), (7, "ready", B), (7, "fetched", B)]
    story += [(8, "detected", T[1]), (8, "downloading", T[1]), (9, "ready", T[1]), (12, "requested", T[1])]
    story += [(12, "fetched", T[1]), (13, "detected", T[2]), (13, "downloading", T[2]), (15, "failed", T[2])]
    story += [(16, "retry", T[2])]
    (tmp_path / "log").write_text("".join(event(*each) for each in story) + event(50, "requested", T[2], run="b"))
    *past, going = dataset(tmp_path).watch(tmp_path / "log").lanes().itertuples()
    assert sorted((lane.start_ns // S, lane.dur_ns // S, lane.state, lane.epoch) for lane in past) == [
        (0, 5, "waiting", B),
        (5, 2, "blocked", B),
        (5, 2, "loading", B),
        (7, 5, "training", B),
        (8, 1, "loading", T[1]),
        (9, 3, "ready", T[1]),
        (12, 4, "training", T[1]),
        (13, 2, "loading", T[2]),
        (15, 1, "failed", T[2]),
    ]
    assert (going.state, going.start_ns, going.dur_ns, going.open) == ("waiting", 50 * S, 300 * S, False)


def test_a_waiting_trainer_keeps_saying_so(tmp_path, monkeypatch):
    monkeypatch.setattr("profnb.epochs.detector.HEARTBEAT_SECONDS", 0.01)
    with dataset(tmp_path) as data:
        until(lambda: data.pre_detect_data(B) or len(data.events()) > 2)
        assert data.events()["event"].tolist() == ["requested", "waiting", "waiting"]
        assert data.lanes()[["state", "open"]].values.tolist() == [["waiting", True]]


def test_without_events_lanes_come_from_the_progress_log_and_done_files(tmp_path):
    for n, done_at in enumerate((B + 1000, B + 1000, B + 1250)):
        write_slice(tmp_path, T[n], done_at=done_at)
    lines = [f"20190813\t{B + finish}\t\t{T[n]}\t0\n" for n, finish in enumerate((1100, 1200, 1350))]
    (tmp_path / "epoch_donefile.txt").write_text("".join(lines))
    lanes = dataset(tmp_path, model_root=tmp_path).lanes()
    assert list(zip(lanes["state"], lanes["start_ns"] // S - B, lanes["dur_ns"] // S, strict=True)) == [
        ("training", 1100, 100),
        ("waiting", 1200, 50),
        ("training", 1250, 100),
    ]


def test_a_log_that_is_torn_foreign_or_newer(tmp_path):
    log, line = tmp_path / "log", event(1, "requested")
    log.write_text(line + line[:40])
    watcher = dataset(tmp_path).watch(log)
    assert len(watcher.events()) == 1
    log.write_text(line * 2 + line[:40])
    assert len(watcher.events()) == 2
    with dataset(tmp_path, log=log) as restarted:
        restarted.pre_detect_data(B)
    with pytest.warns(ProfnbWarning, match="1 damaged"):
        assert watcher.events()["event"].tolist() == ["requested"] * 3 + ["closed"]
    log.write_text(event(1, "requested", version=2))
    with pytest.raises(ProfnbError, match="version 2"):
        read_log(log)
    log.write_text("my notes\n")
    for use in (lambda: read_log(log), lambda: dataset(tmp_path, log=log).pre_detect_data(B)):
        with pytest.raises(ProfnbError, match="not an epochs log"):
            use()
    assert log.read_text() == "my notes\n"


def test_status_over_several_sources(tmp_path):
    write_slice(tmp_path / "a", B)
    data = Dataset({name: Source(tmp_path / name, 300) for name in "ab"}, 300, time_zone_seconds=Z)
    assert [data.status(B, B + 1, source)["state"][0] for source in ("a", "b", None)] == [
        "complete",
        "missing",
        "incomplete",
    ]
