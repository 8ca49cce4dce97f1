import json
import os
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from profnb.epochs import GlobalShuffler, LocalShuffler
from tests.epochs.feed import B, dataset, ids_of, write_slice

FILES = {f"part-{f}": "".join(f"{n}u x\n" for n in range(f * 200, f * 200 + 200)) for f in range(4)} | {"z": "abc x"}
ALL = [f"{n}u" for n in range(800)] + ["abc"]

WORKER = """
import json, sys
from profnb.epochs import Dataset, GlobalShuffler, Source
root, rank = sys.argv[1], int(sys.argv[2])
opened = []
def converter(content):
    opened.append(1)
    return content
sources = {
    "swapped": Source(root, 300, shuffler=GlobalShuffler(exchange=root + "/swap"), converter=converter),
    "alone": Source(root, 300, shuffler=GlobalShuffler("HASH")),
}
with Dataset(sources, 300, time_zone_seconds=28800, rank=rank, world_size=3) as data:
    epochs = data.epochs("2019-08-13", count=2, timeout=60)
    print(json.dumps([[{name: [r.id for r in got] for name, got in e.items()} for e in epochs], len(opened)]))
"""


def shares(root, source, world_size, epoch=B, **options):
    def share(rank):
        with dataset(root, {"prefetch": 1, **source}, rank=rank, world_size=world_size, **options) as data:
            return ids_of(data["s"].wait(epoch, 20))

    with ThreadPoolExecutor(world_size) as pool:
        return list(pool.map(share, range(world_size)))


@pytest.fixture
def root(tmp_path):
    for start in (B, B + 300):
        write_slice(tmp_path, start, FILES)
    return tmp_path


def test_worker_r_takes_every_wth_file_of_each_directory(tmp_path):
    write_slice(tmp_path, B, {name: f"{name} x" for name in "cab"})
    write_slice(tmp_path, B + 300, {"d": "d " + "x" * 7})
    assert shares(tmp_path, {}, 2, epoch_seconds=600) == [["a", "c", "d"], ["b"]]
    assert shares(tmp_path, {"sharding": "size"}, 2, epoch_seconds=600) == [["d"], ["a", "b", "c"]]
    balance = dataset(tmp_path).balance(world_size=4)
    assert balance[["rank", "files", "bytes"]].values.tolist() == [[0, 2, 12], [1, 1, 3], [2, 1, 3], [3, 0, 0]]


@pytest.mark.parametrize("parser", ["LineDataParser", lambda line: type("Own", (), {"id": line.split()[0]})])
def test_local_shuffle_depends_on_seed_and_epoch_only(root, parser):
    def order(epoch=B, seed=1, threads=6):
        return shares(root, {"shuffler": LocalShuffler(), "parser": parser, "threads": threads}, 1, epoch, seed=seed)[0]

    assert order() == order(threads=1) != ALL
    assert sorted(order()) == sorted(ALL)
    assert order(seed=2) != order() != order(B + 300)


@pytest.mark.parametrize("swap", [False, True])
def test_global_keys(root, swap):
    def split(key):
        return shares(root, {"shuffler": GlobalShuffler(key, root / "swap" if swap else None)}, 3)

    assert split("NUMERIC") == [[i for i in ALL if (0 if i == "abc" else int(i[:-1])) % 3 == r] for r in range(3)]
    assert split("HASH") == [[i for i in ALL if zlib.crc32(i.encode()) % 3 == r] for r in range(3)]
    random = split("RANDOM")
    assert sorted(sum(random, [])) == sorted(ALL)  # noqa: RUF017
    assert min(map(len, random)) > 200
    assert not [path for path in root.glob("swap/**/*") if path.is_file()]


def test_absent_workers_and_old_packages_change_nothing(root):
    def alone(rank):
        source = {"shuffler": GlobalShuffler(exchange=root / "swap", patience=0.05), "prefetch": 1}
        with dataset(root, source, rank=rank, world_size=3) as data:
            return ids_of(data["s"].wait(B, 20))

    assert [alone(rank) for rank in range(3)] == shares(root, {"shuffler": GlobalShuffler()}, 3)
    for package in root.glob("swap/*/to-0/*/from-1"):
        package.write_bytes(package.read_bytes()[:-9])
    assert alone(0) == shares(root, {"shuffler": GlobalShuffler()}, 3)[0]
    write_slice(root, B, {"part-2": "new x\n"})
    assert [alone(rank) for rank in (1, 2, 0)] == [
        shares(root, {"shuffler": GlobalShuffler()}, 3)[r] for r in (1, 2, 0)
    ]


def test_worker_processes_together_get_every_record_once(root):
    def start(rank):
        env = {**os.environ, "PYTHONHASHSEED": str(rank), "PYTHONPATH": str(Path(__file__).parents[2])}
        return subprocess.Popen([sys.executable, "-c", WORKER, root, str(rank)], stdout=subprocess.PIPE, env=env)

    results = [json.loads(worker.communicate(timeout=120)[0]) for worker in [start(rank) for rank in range(3)]]
    for epoch in range(2):
        for name in ("swapped", "alone"):
            assert sorted(i for epochs, _ in results for i in epochs[epoch][name]) == sorted(ALL)
    assert [opened for _, opened in results] == [4, 4, 2]
