"""Resuming from the progress log, and writing it on every kind of file system."""

import json
import shutil
import time
import uuid
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.memory import MemoryFileSystem
from pyarrow.fs import LocalFileSystem

from profnb import ProfnbError, ProfnbWarning
from profnb.epochs import read_log
from tests.epochs.feed import B, dataset, write_slice

T = [B + 300 * n for n in range(6)]
RELEASED = Path(__file__).parent / "released"  # written by profnb 0.1.0 in three epochs of synthetic data


def line(epoch, checkpoint):
    return f"20190813\t1565630000\t/模型\t{epoch}\t{checkpoint}\t7\n"


def test_a_log_torn_at_any_byte_resumes_after_a_checkpoint_or_names_the_line(tmp_path):
    first, last = line(T[0], T[0]).encode(), line(T[2], T[2]).encode()
    data = dataset(tmp_path, model_root=tmp_path)
    for length in range(1, len(last) + 1):
        (tmp_path / "epoch_donefile.txt").write_bytes(first + last[:length])
        if length >= last.rindex(b"\t"):
            assert data.resume_epoch() == T[3]
            continue
        for use in (data.epochs, lambda: data.epochs(B, resume=True), lambda: data.done(T[3])):
            with pytest.raises(ProfnbError, match=r"epoch_donefile\.txt, line 2"):
                use()


def test_resuming_needs_a_model_root_that_exists(tmp_path):
    for options in ({}, {"start": B, "resume": True}):
        with pytest.raises(ProfnbError, match="Set model_root"):
            dataset(tmp_path).epochs(**options)
    for root in (tmp_path / "unmounted", f"memory://{uuid.uuid4()}"):
        with pytest.raises(ProfnbError, match=r"model_root.* does not exist"):
            dataset(tmp_path, model_root=root).epochs()
        assert dataset(tmp_path, model_root=root).resume_epoch(B) == B


def test_without_a_checkpoint(tmp_path):
    log, data = tmp_path / "epoch_donefile.txt", dataset(tmp_path, model_root=tmp_path)
    with pytest.warns(ProfnbWarning, match="no progress log"):
        midnight = data.resume_epoch()
    assert midnight % 86400 == 0 and 0 <= time.time() - midnight < 86460
    log.touch()
    with pytest.raises(ProfnbError, match="is empty"):
        data.resume_epoch()
    log.write_text(line(T[1], 0) + line(T[2], 0), "utf-8")
    assert (data.resume_epoch(), data.resume_epoch(B)) == (T[1], B)


class NoAppend(MemoryFileSystem):
    """Overwrites when asked to append, as gcsfs does."""

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.rpartition("://")[2])

    def _open(self, path, mode="rb", *args, **options):
        return super()._open(path, mode.replace("a", "w"), *args, **options)


class ObjectStore(NoAppend):
    protocol = ("gs", "gcs")

    def mv(self, *_):
        raise PermissionError("no right to delete")


class WebHdfs(NoAppend):
    """A rename onto an existing file does nothing, and says nothing."""

    steps_left = float("inf")

    def _step(self):
        WebHdfs.steps_left -= 1
        if WebHdfs.steps_left < 0:
            raise OSError("connection lost")

    def pipe_file(self, path, value):
        super().pipe_file(path, value[:5])
        self._step()
        super().pipe_file(path, value)

    def mv(self, old, new):
        self._step()
        if not self.exists(new):
            super().mv(old, new)
        self._step()


class Arrow(ArrowFSWrapper):
    """The wrapper that hdfs:// uses, around Arrow's local file system."""

    def __init__(self):
        super().__init__(LocalFileSystem())


def root_on(driver, path):
    fsspec.register_implementation(f"test{driver.__name__.lower()}", driver, clobber=True)
    return f"test{driver.__name__.lower()}://{path}"


@pytest.mark.parametrize("driver", ["", "file://", "memory://", NoAppend, ObjectStore, WebHdfs, Arrow])
def test_every_line_is_kept_on(tmp_path, driver):
    root = f"{driver}{tmp_path}/out" if isinstance(driver, str) else root_on(driver, tmp_path / "out")
    for epoch in T[:3]:
        dataset(tmp_path, model_root=root).done(epoch, "ckpt" if epoch == T[1] else None)
    data = dataset(tmp_path, model_root=root)
    assert (data.progress()["epoch"].tolist(), data.resume_epoch()) == (T[:3], T[2])
    fs, path = fsspec.core.url_to_fs(root)
    assert [Path(name).name for name in fs.ls(path, detail=False)] == ["epoch_donefile.txt"]


@pytest.mark.parametrize("steps", range(5))
def test_a_write_that_breaks_off_loses_no_line(tmp_path, monkeypatch, steps):
    data = dataset(tmp_path, model_root=root_on(WebHdfs, tmp_path))
    data.done(T[0], "ckpt")
    with monkeypatch.context() as patch, pytest.raises(ProfnbError, match="connection lost"):
        patch.setattr(WebHdfs, "steps_left", steps)
        data.done(T[1], "ckpt")
    kept = data.progress()["epoch"].tolist()
    assert kept in (T[:1], T[:2])
    data.done(T[2])
    assert data.progress()["epoch"].tolist() == [*kept, T[2]]


def test_logs_of_the_released_version_open_whole_and_go_on(tmp_path):
    out = shutil.copytree(RELEASED, tmp_path / "out")
    written = [json.loads(event) for event in (out / "events.jsonl").read_text().splitlines()]
    for event, row in zip(written, read_log(out / "events.jsonl").to_dict("records"), strict=True):
        assert all(row[key] == event[key] for key in event.keys() - {"format", "version", "done_ns"})
    write_slice(tmp_path, T[2])
    with dataset(tmp_path, model_root=out, log=out / "events.jsonl") as data:
        assert data.progress().drop(columns=["date", "finished"]).values.tolist() == [
            ["", T[0], 0, "0"],
            ["ckpt/1", T[1], T[1], "7"],
            ["ckpt/1", T[2], T[1], "7"],
        ]
        next(data.epochs(timeout=20)).done()
        assert data.progress()["epoch"].tolist() == [*T[:3], T[2]]
    for name in ("events.jsonl", "epoch_donefile.txt"):
        assert (out / name).read_bytes().startswith((RELEASED / name).read_bytes())


def test_a_checkpoint_is_found_behind_lines_that_lost_it(tmp_path):
    torn = f"20190813\t1565630000\t/ckpt\t{T[1]}\t\n"
    (tmp_path / "epoch_donefile.txt").write_text(line(T[0], T[0]) + torn + line(T[5], 0), "utf-8")
    data = dataset(tmp_path, model_root=tmp_path)
    assert (len(data.progress()), data.resume_epoch()) == (3, T[1])
