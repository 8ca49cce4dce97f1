"""Each record arrives exactly once, or the epoch fails with the cause."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import time
import zlib

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from profnb import ProfnbWarning
from profnb.epochs import DatasetStatus, EpochError, EpochTimeout, GlobalShuffler
from tests.epochs.feed import B, dataset, ids_of, read, until, write_slice

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
}
TEMPORARY_NAMES = [".part-0.Xa3f9", ".part-0.Xa3f9Q", "part-0._COPYING_", "part-0.tmp", "part-0.0a1b2c3d.partial"]


def files_named(*names):
    """Each file holds one record, whose id is the file's name."""
    return {name: f"{name} x\n" for name in names}


def load(data):
    data.pre_detect_data(B)
    until(lambda: data.epoch_data_status(B) == DatasetStatus.READY)


def let_the_clock_tick():
    time.sleep(0.03)


def test_leftovers_markers_and_checksums_are_not_data(tmp_path):
    others = [*TEMPORARY_NAMES, "_SUCCESS", ".part-0.crc", "part-0.md5", "part-0~", ".DS_Store", "_temporary/0/part-1"]
    assert ids_of(read(tmp_path, files_named("part-0", *others))) == ["part-0"]
    assert ids_of(read(tmp_path, {}, {"prefix": "part"})) == ["part-0"]


@pytest.mark.parametrize("prefix", ["", "part"])
@pytest.mark.parametrize("name", TEMPORARY_NAMES)
def test_a_slice_waits_for_a_copy_that_is_under_way(tmp_path, name, prefix):
    folder = write_slice(tmp_path, B, {name: "a x\n", "part-1": "b x\n"})
    with dataset(tmp_path, {"prefix": prefix}) as data:
        data.pre_detect_data(B)
        with pytest.raises(EpochTimeout, match=name):
            data.wait(B, 0.01)
        assert data.slices()["state"].tolist() == ["unfinished"]
        (folder / name).rename(folder / "part-0")
        assert ids_of(data.wait(B, 20)["s"]) == ["a", "b"]


def test_an_abandoned_copy_fails_the_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr("profnb.epochs.changes.SETTLED_NS", 0)
    with pytest.raises(EpochError, match="_COPYING_ is an unfinished copy"):
        read(tmp_path, files_named("part-0._COPYING_"))


def test_subfolders_are_read_unless_that_is_ambiguous(tmp_path):
    nested = ["a/deep/part-1", "a/part-0", "b/part-0"]
    assert ids_of(read(tmp_path, files_named(*nested, "a/_DONE"), {"prefix": "part"})) == nested
    with pytest.raises(EpochError, match=r"a/deep/part-1 is in a subfolder.*`subfolders`"):
        read(tmp_path, files_named("part-9"))
    assert ids_of(read(tmp_path, {}, {"subfolders": "read"})) == [*nested, "part-9"]
    assert ids_of(read(tmp_path, {}, {"subfolders": "ignore"})) == ["part-9"]


def test_a_link_that_leads_in_a_circle_fails_the_epoch(tmp_path):
    (write_slice(tmp_path, B, {}) / "loop").symlink_to(".")
    with pytest.raises(EpochError, match="circle"):
        read(tmp_path, {})


def test_a_file_beside_its_compressed_copy_fails_the_epoch(tmp_path):
    with pytest.raises(EpochError, match="twice"):
        read(tmp_path, {"f": "a x\n", "f.gz": gzip.compress(b"a x\n")})


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_are_read_whole_or_not_at_all(tmp_path, suffix):
    first, second = (COMPRESSORS[suffix](content) for content in (b"a x\n", b"b x\n"))
    assert ids_of(read(tmp_path, {f"f.{suffix}": first + second})) == ["a", "b"]
    many = [str(n * n) for n in range(40_000)]
    large = COMPRESSORS[suffix]("".join(f"{key} x\n" for key in many).encode())
    assert ids_of(read(tmp_path, {f"f.{suffix}": large + first})) == [*many, "a"]
    for damaged in (b"", first + second[:-3], first + second[:2], first + bytes([second[0] ^ 1]) + second[1:]):
        with pytest.raises(EpochError, match=rf"f\.{suffix}"):
            read(tmp_path, {f"f.{suffix}": damaged}, retries=0)


@pytest.mark.parametrize("members_left", [0, 1])
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_file_cut_between_members_after_detection_fails_the_epoch(tmp_path, suffix, members_left):
    member = COMPRESSORS[suffix](b"b x\n")
    victim = write_slice(tmp_path, B, {"a": "a x\n", f"b.{suffix}": member * 2}) / f"b.{suffix}"

    def cut_while_parsing(line):
        victim.write_bytes(member * members_left)
        return line

    with pytest.raises(EpochError, match=victim.name):
        read(tmp_path, {}, {"parser": cut_while_parsing, "threads": 1})


def test_binary_files_need_a_converter(tmp_path):
    parquet, archive = io.BytesIO(), io.BytesIO()
    pq.write_table(pa.table({"a b": ["c d\n"]}), parquet)
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("a b"))
    files = {
        "f.parquet": parquet.getvalue(),
        "f.tar.gz": archive.getvalue(),
        "f.deflate": zlib.compress(b"a x\n"),
        "gzip-without-suffix": gzip.compress(b"a x\n"),
        "utf-16": "a x\n".encode("utf-16"),
    }
    for name, content in files.items():
        with pytest.raises(EpochError, match=f"{name}: it holds .* converter"):
            read(tmp_path / name, {name: content})
    assert ids_of(read(tmp_path, {"f.bz2": bz2.compress(b"a x\n")}, {"converter": bz2.decompress})) == ["a"]
    with pytest.raises(EpochError, match="bzip2"):
        read(tmp_path, {}, {"converter": bytes})


@pytest.mark.parametrize(
    "change, expected",
    [({"a": "a x\n"}, ["a", "b"]), ({"b": "b x\nc x\n"}, ["b", "c"]), ({"b": "z x\n"}, ["z"])],
    ids=["arrives", "grows", "is corrected"],
)
@pytest.mark.parametrize("waits", [True, False], ids=["wait", "fetch"])
def test_a_prefetched_epoch_is_read_again_if_a_file(tmp_path, change, expected, waits):
    write_slice(tmp_path, B, files_named("b"))
    with dataset(tmp_path) as data:
        load(data)
        let_the_clock_tick()
        write_slice(tmp_path, B, change, done=False)
        with pytest.warns(ProfnbWarning, match="is read again"):
            data.wait(B, 20) if waits else until(lambda: data["s"].fetch(B))
        assert ids_of(data["s"].fetch(B)) == expected


@pytest.mark.parametrize("step", ["done", "wait", "pre_detect_data", "end of the loop"])
def test_a_file_that_arrives_during_training_fails_the_next_step(tmp_path, step):
    write_slice(tmp_path, B, files_named("b"))
    with dataset(tmp_path, model_root=tmp_path / "out") as data:
        epochs = data.epochs(B, count=1, timeout=20)
        epoch = next(epochs)
        write_slice(tmp_path, B, files_named("late"), done=False)
        steps = {
            "done": lambda: epoch.done("ckpt"),
            "wait": lambda: data.wait(B + 300, 20),
            "pre_detect_data": lambda: data.pre_detect_data(B + 300),
            "end of the loop": lambda: next(epochs),
        }
        with pytest.raises(EpochError, match="0000/late arrived after"):
            steps[step]()
        assert data.progress().empty
        assert ids_of(data.wait(B, 20)["s"]) == ["b", "late"]


def test_a_remote_root_has_the_same_rules(tmp_path):
    fs, folder = fsspec.filesystem("memory"), f"{tmp_path}/20190813/0000"
    files = {"_DONE": b"", "x/a.bz2": bz2.compress(b"a x\n"), "x/a.bz2._COPYING_": b"a x\n", "y/b": b"b x\n"}
    fs.pipe({f"{folder}/{name}": content for name, content in files.items()})
    with dataset(f"memory://{tmp_path}") as data:
        assert ids_of(data.wait(B, 20)["s"]) == ["a", "b"]
        fs.pipe_file(f"{folder}/y/c", b"c x\n")
        with pytest.raises(EpochError, match="y/c arrived after"):
            data.wait(B + 300, 20)


def test_a_trainer_may_delete_what_it_has_read(tmp_path):
    folder = write_slice(tmp_path, B, files_named("a", "b"))
    with dataset(tmp_path, model_root=tmp_path / "out") as data:
        for epoch in data.epochs(B, count=1, timeout=20):
            (folder / "a").unlink()
            epoch.done()
        assert data.progress()["epoch"].tolist() == [B]


def share(root, rank, source=None):
    with dataset(root, source, rank=rank, world_size=2) as data:
        return ids_of(data.wait(B, 20)["s"])


@pytest.mark.parametrize("moved_in", [False, True])
def test_workers_on_either_side_of_a_late_file_fail(tmp_path, moved_in):
    (tmp_path / "a").write_text("a x\n")
    folder = write_slice(tmp_path, B, files_named("b", "c"))
    with dataset(tmp_path, world_size=2) as first:
        assert ids_of(first.wait(B, 20)["s"]) == ["b"]
        let_the_clock_tick()
        (tmp_path / "a").rename(folder / "a") if moved_in else (folder / "a").write_text("a x\n")
        with pytest.raises(EpochError, match=r"0000/a arrived after.*another worker"):
            share(tmp_path, 1)
        with pytest.raises(EpochError, match="0000/a arrived after"):
            first.wait(B + 300, 20)
    (folder / "_DONE").touch()
    assert [share(tmp_path, rank) for rank in (0, 1)] == [["a", "c"], ["b"]]


def test_workers_read_a_copied_slice_and_one_whose_late_file_has_settled(tmp_path, monkeypatch):
    write_slice(tmp_path / "copy", B, {})
    write_slice(tmp_path / "late", B, files_named("b"))
    let_the_clock_tick()
    write_slice(tmp_path / "copy", B, files_named("a", "b"), done=False)
    write_slice(tmp_path / "late", B, files_named("a"), done=False)
    assert [share(tmp_path / "copy", rank) for rank in (0, 1)] == [["a"], ["b"]]
    monkeypatch.setattr("profnb.epochs.changes.SETTLED_NS", 0)
    assert [share(tmp_path / "late", rank) for rank in (0, 1)] == [["a"], ["b"]]


@pytest.mark.parametrize("corrected", ["file", "converter"])
def test_packages_from_before_a_correction_are_not_used(tmp_path, corrected):
    def lines(version, first):
        return "".join(f"{version}{n:03} x\n" for n in range(first, first + 100))

    def source(converter):
        return {"shuffler": GlobalShuffler(exchange=tmp_path / "swap", patience=0.05), "converter": converter}

    file = write_slice(tmp_path, B, {"a": lines("old", 0), "b": lines("new", 100)}) / "a"
    converter = lambda content: content  # noqa: E731
    share(tmp_path, 0, source(converter))
    assert list(tmp_path.glob("swap/*/to-1/*/from-0"))
    let_the_clock_tick()
    if corrected == "file":  # with the same size and mtime
        before = file.stat()
        file.write_text(lines("new", 0))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    else:
        converter = lambda content: content.replace(b"old", b"new")  # noqa: E731
    second, first = (share(tmp_path, rank, source(converter)) for rank in (1, 0))
    assert sorted(first + second) == [f"new{n:03}" for n in range(200)]
