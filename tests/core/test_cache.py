"""Whatever happens to the cache, the next answer is right."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

import profnb
from profnb import ProfnbError, ProfnbWarning
from profnb.store import progress
from tests.support.tiny import Db, write_run

TOTAL = "SELECT sum(dur_ns) AS total FROM kernel"


def db_of(rank, dur):
    db = Db(rank, rank)
    for i in range(50):
        db.kernel(f"Op{i}", 1000 * i, dur)
    return db


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PROFNB_CACHE", str(tmp_path / "cache"))
    return write_run(tmp_path / "run", db_of(0, 1), db_of(1, 2))


def python(code, folder):
    prelude = f"import os, signal, profnb; run = profnb.open({str(folder)!r})\n"
    return subprocess.Popen([sys.executable, "-c", prelude + code], stdout=subprocess.PIPE, text=True)


def total(run):
    return run.sql(TOTAL)["total"].item()


def test_the_cache_is_private(folder):
    total(profnb.open(folder))
    cache = folder.parent / "cache"
    assert {path.stat().st_mode & 0o777 for path in [cache, *cache.iterdir()]} == {0o700}


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damaged_files_are_rebuilt(folder, damage):
    run = profnb.open(folder)
    run.op_stats()
    for file in (folder.parent / "cache").glob("*/*"):
        content = file.read_bytes()
        if damage == "remove":
            shutil.rmtree(file.parent) if len(list(file.parent.iterdir())) == 1 else file.unlink()
        else:
            file.write_bytes(content[:40] + b"\xff" * 40 + content[80:] if damage == "flip" else content[:100])
    assert total(run) == 150
    assert python("print(run.op_stats().total_ns.sum())", folder).communicate()[0] == "150\n"


def test_eviction_between_building_and_reading(folder, monkeypatch):
    run = profnb.open(folder)
    files, evictions = run._store._views, []

    def evicted_at_once(*args):
        found = files(*args)
        if not evictions:
            evictions.append(run._store.settings.cache.clear())
        return found

    monkeypatch.setattr(run._store, "_views", evicted_at_once)
    assert total(run) == 150 and evictions


def test_eviction_during_a_job(folder):
    run, evictions = profnb.open(folder), []

    def work(job):
        job.rows(TOTAL)
        if not evictions:
            evictions.append(run._store.settings.cache.clear())
        return job.rows(TOTAL)

    assert run._store.per_rank(work, ranks=1)[1] == [(100,)]


def test_the_cap_evicts_other_profiles_and_nothing_else(folder, monkeypatch):
    monkeypatch.setenv("PROFNB_CACHE_LIMIT", "1KB")
    monkeypatch.setattr("profnb.store.store.TRIM_EVERY_S", 0)
    monkeypatch.setattr("profnb.store.store.Store._trim_due", 0)
    first, second = profnb.open(folder), profnb.open(write_run(folder.parent / "other", db_of(0, 3)))
    total(first)
    (notes := folder.parent / "cache" / "notes").mkdir()
    assert total(second) == 150
    assert len(second._store.settings.cache.entries()) == 1 and notes.exists()
    assert total(first) == 150


def test_a_process_killed_while_it_builds(folder):
    killed = python(f"os.link = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\nrun.sql({TOTAL!r})", folder)
    killed.communicate()
    assert killed.returncode == -signal.SIGKILL and list((folder.parent / "cache").glob("*/*.draft"))
    assert total(profnb.open(folder)) == 150


def test_two_kernels_on_one_profile(folder):
    kernels = [python("print(run.op_calls().dur_ns.sum())", folder) for _ in range(2)]
    assert [kernel.communicate()[0] for kernel in kernels] == ["150\n"] * 2


def test_a_full_disk_is_named_and_leaves_nothing_behind(folder):
    code = f"""import resource
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
try:
    run.sql({TOTAL!r})
except profnb.ProfnbError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
print(run.sql({TOTAL!r}).total.item())"""
    error, answer = python(code, folder).communicate()[0].strip().rsplit("\n", 1)
    assert "PROFNB_CACHE" in error and answer == "150"
    assert not list((folder.parent / "cache").glob("*/*.draft"))


def test_an_unwritable_cache_folder(folder, monkeypatch):
    (blocker := folder.parent / "file").touch()
    monkeypatch.setenv("PROFNB_CACHE", str(blocker / "cache"))
    with pytest.warns(ProfnbWarning, match="not writable"):
        assert total(profnb.open(folder)) == 150


def test_a_replaced_capture_never_gives_the_old_answer(folder):
    run = profnb.open(folder)
    assert run.op_stats()["total_ns"].sum() == 150
    file = next(folder.glob("worker0*/*/*.db"))
    times = file.stat()
    time.sleep(0.02)
    file.write_bytes(db_of(0, 5).save(folder.parent / "new.db").read_bytes())
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    for ask in (run.op_stats, lambda: total(run), lambda: run.raw_sql("FROM TASK")):
        with pytest.raises(ProfnbError, match="has changed"):
            ask()
    assert profnb.open(folder).op_stats()["total_ns"].sum() == 350


ENDLESS = "SELECT count(*) FROM kernel, range(1000000000000) t(i) WHERE hash(i + dur_ns) = 1"


@pytest.mark.parametrize("per_rank", [True, False])
def test_long_work_can_be_interrupted(folder, monkeypatch, per_rank):
    monkeypatch.setattr(progress, "QUIET_S", 0)
    run, shown = profnb.open(folder), []
    total(run)
    token = progress.listener.set(shown.append)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            list(run._store.per_rank(lambda job: job.rows(ENDLESS), label="Reading").values()) if per_rank else run.sql(
                ENDLESS
            )
    finally:
        progress.listener.reset(token)
        signal.signal(signal.SIGINT, previous)
    assert not per_rank or (shown[0], shown[-1]) == ("Reading: 0 of 2 ranks", "")
    assert total(run) == 150
