import gc
import gzip
import inspect
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import pytest

from profnb import ProfnbError, ProfnbWarning
from profnb.epochs import Dataset, DatasetClosed, DatasetStatus, EpochError, EpochTimeout, Source, read_log
from profnb.epochs.dataset import DatasetOptions
from tests.epochs.feed import B, Z, dataset, ids, ids_of, until, write_slice

EMPTY, DETECTED, DOWNLOADING, READY = DatasetStatus
T = [B + 300 * n for n in range(12)]


class Gate:
    """A converter that holds each read until it is opened."""

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

    def __call__(self, content):
        self.entered.set()
        self.opened.wait(60)
        return content


@pytest.fixture
def gate():
    yield (gate := Gate())
    gate.opened.set()


@pytest.fixture
def root(tmp_path):
    for start in T[:8]:
        write_slice(tmp_path / "data", start)
    return tmp_path / "data"


def statuses(data, count=5):
    return [data.epoch_data_status(epoch) for epoch in T[:count]]


def test_states_and_the_ring(root, gate):
    assert [EMPTY, DETECTED, DOWNLOADING, READY] == [0, 1, 2, 3]
    with dataset(root, {"prefetch": 3, "converter": gate}) as data:
        assert statuses(data) == [EMPTY] * 5
        data.pre_detect_data(B)
        gate.entered.wait(20)
        assert statuses(data) == [DOWNLOADING, DETECTED, DETECTED, EMPTY, EMPTY]
        assert data["s"].fetch(B) is None
        gate.opened.set()
        until(lambda: statuses(data) == [READY, READY, READY, EMPTY, EMPTY])
        first = data["s"].fetch("2019-08-13 00:00")
        assert ids_of(data["s"].fetch(B)) == ids_of(first) == ids(B)
        data.pre_detect_data(T[1])
        until(lambda: statuses(data) == [EMPTY, READY, READY, READY, EMPTY])
        assert data["s"].fetch(B) is None
        assert ids_of(first) == ids(B)


def test_detection_needs_every_slice_of_every_root_and_stops_at_the_first_gap(root, tmp_path):
    for start in T[:6]:
        write_slice(tmp_path / "other", start, done=start != T[2])
    with dataset([root, tmp_path / "other"], {"prefetch": 3}, 600) as data:
        data.pre_detect_data(B)
        until(lambda: data.epoch_data_status(B) == READY)
        assert [data.epoch_data_status(epoch) for epoch in (T[2], T[4])] == [EMPTY, EMPTY]
        write_slice(tmp_path / "other", T[2])
        data.pre_detect_data(B)
        until(lambda: data.epoch_data_status(T[4]) == READY)
        assert ids_of(data["s"].fetch(T[2])) == ids(T[2], T[3]) * 2


def test_an_epoch_without_slices_is_valid_and_a_dataset_is_as_ready_as_its_slowest_source(root, tmp_path):
    sources = {"hourly": Source(tmp_path / "none", 3600), "s": Source(root, 300)}
    with Dataset(sources, 300, time_zone_seconds=Z) as data:
        assert {name: len(records) for name, records in data.wait(T[1], 20).items()} == {"hourly": 0, "s": 3}
        data.pre_detect_data(B)
        until(lambda: data["s"].epoch_data_status(B) == READY)
        assert data.epoch_data_status(B) == EMPTY


def test_no_interpreter_setting_is_changed(root, monkeypatch):
    calls = []
    for module, name in ((sys, "setswitchinterval"), (gc, "disable"), (gc, "freeze"), (gc, "set_threshold")):
        monkeypatch.setattr(module, name, lambda *_, name=name: calls.append(name))
    with dataset(root) as data:
        assert [ids_of(epoch["s"]) for epoch in data.epochs(B, count=2, timeout=20)] == [ids(B), ids(T[1])]
    assert calls == []


def test_editors_are_told_every_option_of_a_config():
    assert list(DatasetOptions.__annotations__) == list(inspect.signature(Dataset).parameters)


def test_a_jump_leaves_a_stuck_read_behind(root, gate):
    def stuck_on_first(content):
        return gate(content) if content.startswith(b"%d" % B) else content

    with dataset(root, {"converter": stuck_on_first}) as data:
        data.pre_detect_data(B)
        gate.entered.wait(20)
        assert ids_of(data["s"].wait(T[6], 20)) == ids(T[6])
        assert ids_of(data["s"].wait(T[2], 20)) == ids(T[2])


def test_only_the_window_stays_in_memory(root):
    with dataset(root, {"prefetch": 2}) as data:
        held = [weakref.ref(epoch["s"]) for epoch in data.epochs(B, count=8, timeout=20)]
        assert [ref() is not None for ref in held] == [False] * 6 + [True] * 2
    until(lambda: not any(ref() for ref in held))


FORKING = """
import os, sys
from pathlib import Path
from profnb import ProfnbError
from tests.epochs.feed import B, dataset

with dataset(Path(sys.argv[1])) as data:
    data.wait(B, 20)
    if not (child := os.fork()):
        try:
            data.wait(B + 1500, 20)
        except ProfnbError as error:
            print(error, flush=True)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
"""


def test_a_forked_copy_refuses_instead_of_hanging(root):
    """In a process of its own, since a test worker can be too large to fork."""
    command = [sys.executable, "-c", FORKING, root]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "before a fork" in done.stdout, done.stderr


@pytest.mark.parametrize("epoch", [B, T[7]], ids=["with a full window", "looking for the next epoch"])
def test_a_dataset_that_is_forgotten_is_freed_and_closed(root, epoch):
    data = dataset(root, log=root / "log")
    held = weakref.ref(data.wait(epoch, 20)["s"])
    del data
    until(lambda: gc.collect() is not None and held() is None)
    assert read_log(root / "log")["event"].iloc[-1] == "closed"


def test_the_window_fills_while_the_loop_body_runs(root):
    with dataset(root) as data:
        epochs = data.epochs(T[7], T[9], timeout=20)
        assert next(epochs).label == "201908130035 delta-7"
        write_slice(root, T[8])
        write_slice(root, T[9])
        until(lambda: data.epoch_data_status(T[8]) == READY)
        assert [ids_of(epoch["s"]) for epoch in epochs] == [ids(T[8])]
        assert data.epoch_data_status(T[9]) == EMPTY


def test_a_timeout_names_what_is_missing_and_loses_nothing(root):
    with dataset(root) as data:
        data.pre_detect_data(T[8])  # lists at once, however busy the machine is
        with pytest.raises(EpochTimeout, match="20190813/0040/_DONE") as timeout:
            next(data.epochs(T[8], timeout=0.01))
        assert isinstance(timeout.value, TimeoutError)
        write_slice(root, T[8])
        assert ids_of(next(data.epochs(T[8], timeout=20))["s"]) == ids(T[8])


def test_a_read_that_fails_now_and_then_delivers_each_record_once(root):
    calls = []

    def flaky(content):
        calls.append(content)
        if len(calls) in (2, 4):
            raise OSError("hiccup")
        return content

    with dataset(root, {"converter": flaky, "threads": 1, "prefetch": 1}, 600) as data:
        assert ids_of(data["s"].wait(B, 20)) == ids(B, T[1])
        assert data.events()["event"].tolist().count("retry") == 2


def test_a_read_that_keeps_failing_surfaces_and_can_be_mended(root):
    whole = gzip.compress(b"more x\n" * 1000)
    bad = write_slice(root, B, {"part-1.gz": whole[:-9]}) / "part-1.gz"
    with dataset(root, retries=2) as data:
        data.pre_detect_data(B)
        until(lambda: data.epoch_data_status(T[1]) == READY)
        assert data.epoch_data_status(B) == DETECTED
        assert data.events().query("epoch == @B")["event"].tolist()[2:] == ["downloading", "retry", "retry", "failed"]
        assert data.status()["state"].tolist()[:3] == ["failed", "ready", "complete"]
        for _ in range(2):
            with pytest.raises(EpochError, match=r"2019-08-13 00:00.*part-1\.gz: EOFError"):
                data["s"].fetch(B)
        bad.write_bytes(whole)
        with pytest.warns(ProfnbWarning, match="read again"):
            assert len(data["s"].wait(B, 20)) == 1003
        assert data.status()["state"][0] == "trained"


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("cut 1\n")])
def test_a_file_that_goes_or_shrinks_after_detection_never_gives_a_partial_epoch(root, gate, damage):
    victim = write_slice(root, B, {"part-1": "cut 1\nshort 2\n"}) / "part-1"
    with dataset(root, {"converter": gate, "threads": 1}) as data:
        data.pre_detect_data(B)
        gate.entered.wait(20)
        damage(victim)
        gate.opened.set()
        for _ in range(2):
            with pytest.raises(EpochError, match="part-1"):
                data.wait(B, 20)
        data["s"].retry(B)
        assert ids_of(data["s"].wait(B, 20)) == ids(B) + ["cut"] * victim.exists()


def test_close_ends_a_waiting_loop_and_all_threads(root):
    before, seen = set(threading.enumerate()), []
    data = dataset(root, poll_seconds=3600)
    loop = threading.Thread(target=lambda: seen.extend(epoch.id for epoch in data.epochs(T[7])))
    loop.start()
    until(lambda: T[8] in data.events()["epoch"].values)
    data.close()
    data.close()
    until(lambda: set(threading.enumerate()) <= before)
    assert (seen, data["s"].fetch(T[7])) == ([T[7]], None)
    for use in (data.pre_detect_data, data.epochs, data.wait):
        with pytest.raises(DatasetClosed):
            use(B)


def test_close_does_not_wait_for_a_read_or_a_retry(root, gate):
    with dataset(root, {"converter": gate}) as data:
        data.pre_detect_data(B)
        gate.entered.wait(20)
    assert not gate.opened.is_set()
    with dataset(root, {"converter": lambda _: 1 / 0}, retry_seconds=3600) as data:
        data.pre_detect_data(B)
        until(lambda: "retry" in data.events()["event"].values)
    until(lambda: not [thread for thread in threading.enumerate() if "epochs-loader" in thread.name])


def test_python_exits_during_a_stuck_read_and_loads_no_plotting_library(root):
    script = f"""
import sys, threading, time
from profnb.epochs.dataset import DatasetOptions
from tests.epochs.feed import dataset
reading = threading.Event()
data = dataset({str(root)!r}, {{"converter": lambda _: reading.set() or time.sleep(600)}})
data.pre_detect_data({B})
reading.wait()
sys.exit(len({{"plotly", "anywidget", "ipywidgets", "duckdb"}} & set(sys.modules)))"""
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.run([sys.executable, "-c", script], env=env, timeout=120).returncode == 0


def test_training_resumes_after_the_last_checkpoint(root, tmp_path):
    with dataset(root, model_root=tmp_path / "out") as data:
        for epoch in data.epochs(B, count=4, timeout=20, resume=True):
            epoch.done("ckpt/1" if epoch.id == T[1] else None, model_key=7)
    lines = [line.split("\t") for line in (tmp_path / "out/epoch_donefile.txt").read_text().splitlines()]
    assert [line[:1] + line[2:] for line in lines[::3]] == [
        ["20190813", "", str(B), "0", "7"],
        ["20190813", "ckpt/1", str(T[3]), str(T[1]), "7"],
    ]
    with dataset(root, model_root=tmp_path / "out", rank=1, world_size=2) as data:
        assert next(data.epochs(timeout=20)).id == next(data.epochs(B, timeout=20, resume=True)).id == T[2]
        data.done(T[2], "ckpt/2")
        assert data.progress()["epoch"].tolist() == T[:4]


def test_progress_logs_of_other_writers(root, tmp_path):
    log, data = tmp_path / "epoch_donefile.txt", dataset(root, model_root=tmp_path)
    log.write_bytes(f"\ufeff20190813\t1565630000\t/ckpt\t{T[5]}\t{T[2]}\r\n\r\n".encode())
    assert data.resume_epoch() == T[3]
    for torn in (f"20190813\t1565630000\t/ckpt\t{T[5]}", f"20190813\t1565630000\t/ckpt\t{T[5]}\t156562560"):
        log.write_text(f"\n{torn}")
        with pytest.raises(ProfnbError, match=r"epoch_donefile\.txt, line 2"):
            data.resume_epoch()


def test_checkpoints_are_due_at_the_end_of_a_day_and_each_interval(root):
    data = dataset(root, epoch_seconds=3600)
    assert [hour for hour in range(25) if data.checkpoint_due(B + hour * 3600)] == [0, 18, 24]
