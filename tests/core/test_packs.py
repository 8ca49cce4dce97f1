"""Small ranks are read together. What each gives when it is attached alone is the reference."""

import shutil
import signal
import sqlite3
import threading
from contextlib import closing

import pandas as pd
import pytest

import profnb
from profnb import ProfnbError
from profnb.model import TABLES
from profnb.store import packs
from profnb.synthetic import ExpertImbalance, GcPause, LateRank, LoaderStall, SlowLink, Throttling, synthesize
from profnb.topics.tables import BUILDERS
from tests.support.tiny import T0, Db, write_run

ANALYSES = {
    "op_stats": {"by": "shape", "per_rank": True},
    "api_stats": {},
    "host_ops": {"per_rank": True},
    "device_time": {"by": ["op_path", "module_path", "source_path", "mstx_path"], "per_rank": True},
    "memory_curves": {"points": 40},
    **{name: {} for name in ("launch_queue", "memory_peaks", "memory_growth", "kept_tensors", "kernel_efficiency")},
    "fusible_sequences": {"min_count": 2},
    "mstx_stats": {"per_rank": True},
    "loader_time": {},
    "idle_gaps": {"top": 3, "per_rank": True},
    **{name: {} for name in ("idle_causes", "step_breakdown", "wait_breakdown", "stragglers", "exposed_comm")},
    **{name: {} for name in ("link_matrix", "awaited_ranks", "throttling", "expert_load", "findings")},
}


@pytest.fixture
def both(monkeypatch, tmp_path):
    """Opens a profile with its ranks alone, and with them packed."""

    def opened(path, **options):
        runs = []
        for setting, value in (("SMALL_BYTES", 0), ("FEWEST_PACKS", 1)):
            with monkeypatch.context() as patch:
                patch.setattr(packs, setting, value)
                patch.setenv("PROFNB_CACHE", str(tmp_path / setting))
                runs.append(profnb.open(path, **options))
        alone, packed = (max(list(run._store.per_rank(_pack_size, label="Testing").values())) for run in runs)
        assert alone == 1 < packed
        return runs

    return opened


def test_one_rank_of_a_large_pack_is_read_alone_and_its_losses_count_once(make_profile, monkeypatch):
    monkeypatch.setattr(packs, "FEWEST_PACKS", 1)
    dbs = [Db(rank=rank) for rank in range(16)]
    for rank, db in enumerate(dbs):
        db.kernel("Add", T0, 100 + rank)
    dbs[5].kernel("Add", T0 + 1000, -7)
    run = make_profile(*dbs)
    (pack,) = run._store.jobs.whole
    with pytest.warns(profnb.ProfnbWarning, match="1 kernel of rank 5"):
        assert run.op_stats(ranks=5)["total_ns"].tolist() == [105]
    assert pack.ready("kernel_cost") is None
    with pytest.warns(profnb.ProfnbWarning, match="1 kernel of rank 5"):
        assert run.op_stats()["total_ns"].tolist() == [sum(range(100, 116))]


def _pack_size(job):
    return len(job.pack.ranks)


def assert_same_tables(alone, packed):
    for table in sorted(TABLES.keys() - BUILDERS.per_rank.keys()):
        expected, found = (run._store.arrow(f"FROM {table} ORDER BY ALL") for run in (alone, packed))
        assert found.equals(expected), table


def assert_same_answers(alone, packed, **selection):
    for name, options in ANALYSES.items():
        expected, found = (getattr(run, name)(**options, **selection) for run in (alone, packed))
        pd.testing.assert_frame_equal(found, expected, obj=name)


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize("level", ["level0", "level1"])
def test_real_ranks_whose_ids_mean_different_things(both, data, tmp_path, level):
    for rank in range(4):
        source = data / "db" / level / f"rank{rank % 2}_ascend_pt" / "ASCEND_PROFILER_OUTPUT"
        file = tmp_path / "run" / f"rank{rank}.db"
        file.parent.mkdir(exist_ok=True)
        shutil.copyfile(next(source.glob("ascend*.db")), file)
        execute(file, f"UPDATE RANK_DEVICE_MAP SET rankId = {rank}")
        if rank > 1:
            execute(file, "UPDATE STRING_IDS SET value = 'x' || value WHERE value LIKE 'aclnn%'")
    assert_same_tables(*both(tmp_path / "run"))


def test_analyses_of_a_synthetic_job_and_of_some_of_its_ranks(both, tmp_path):
    faults = [LateRank(2), GcPause(ranks=[1]), LoaderStall(), Throttling(ranks=[0]), ExpertImbalance(1), SlowLink(0, 1)]
    alone, packed = both(synthesize(tmp_path / "run", ranks=4, tp=1, ep=2, steps=3, layers=1, faults=faults).path)
    assert_same_answers(alone, packed, ranks=[1, 3], steps=[2, 3])
    assert_same_answers(alone, packed)
    assert_same_tables(alone, packed)
    for query in ("FROM slice WHERE rank = 2", "FROM flow"):
        assert packed._store.arrow(f"{query} ORDER BY ALL").equals(alone._store.arrow(f"{query} ORDER BY ALL"))
    tree, expected = (run.compare(run, ["type", "module"], ranks=[0, 2], base_ranks=1) for run in (packed, alone))
    pd.testing.assert_frame_equal(tree, expected)


def test_markers_and_named_steps(both, tmp_path):
    path = synthesize(tmp_path / "run", ranks=2, layers=1, markers_only=True, step_time=False, detail=False).path
    assert_same_tables(*both(path, step="iteration"))


def odd_rank(rank):
    """Rank 1 replays a kernel, rank 2 has no usable step, and rank 3 swaps its inputs."""
    db = Db(rank).step(1, 0 if rank == 2 else T0, 1000)
    first = db.kernel(f"Op{rank} 'α\"", T0 + 10, 20 + rank, launch=T0 + 1)
    db.task(T0 + 50, 5, globalTaskId=first["globalTaskId"] if rank == 1 else 77, connectionId=first["connectionId"])
    for value in (0.1 + 0.2, 2**53 + 2):
        db.add("TASK_PMU_INFO", globalTaskId=first["globalTaskId"], name="ratio", value=value)
    inputs = dict(zip(("inputShapes", "inputDtypes"), ["2,3", "float"][:: -1 if rank == 3 else 1], strict=True))
    return db.add("PYTORCH_API", startNs=str(T0 + 1), endNs=str(T0 + 8), globalTid=1, name="aten::mm", **inputs)


def test_quirks_of_one_rank_stay_its_own(both, tmp_path):
    run = write_run(tmp_path / "run", *map(odd_rank, range(5)))
    execute(
        next(run.glob("worker4*/*/*.db")),
        """UPDATE TASK SET endNs = 'soon, [really]', streamId = x'4142' WHERE rowid = 2;
        UPDATE STRING_IDS SET value = CAST(x'4f70ff' AS TEXT) WHERE value LIKE 'Op4%'""",
    )
    alone, packed = both(run)
    assert_same_tables(alone, packed)
    assert packed.sql("SELECT name FROM kernel WHERE rank IN (0, 4) ORDER BY rank")["name"].tolist() == [
        "Op0 'α\"",
        "Op�",
    ]
    assert set(packed.sql("SELECT value FROM pmu")["value"]) == {0.1 + 0.2, 2**53 + 2}
    assert set(packed.sql("SELECT input_shapes FROM host_op")["input_shapes"]) == {"2,3"}
    assert packed.problems().dropna(subset="table")[["rank", "table", "rows"]].values.tolist() == [
        [2, "step", 1],
        [4, "task", 1],
    ]


def test_a_damaged_or_changed_rank_is_named(tmp_path):
    dbs = [Db(rank) for rank in range(8)]
    for db in dbs:
        for i in range(400):
            db.kernel("Add", T0 + 10 * i, 5)
    folder = write_run(tmp_path / "run", *dbs)
    damaged, changed = (next(folder.glob(f"worker{rank}*/*/*.db")) for rank in (3, 6))
    with closing(sqlite3.connect(damaged)) as db:
        ((page,),) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'COMPUTE_TASK_INFO'")
    with damaged.open("r+b") as file:  # the table's last page
        file.seek((page - 1) * 4096 + 8)
        file.seek((int.from_bytes(file.read(4), "big") - 1) * 4096)
        file.write(b"\xff" * 4096)
    run = profnb.open(folder)
    with pytest.warns(profnb.ProfnbWarning, match=r"Left out: rank 3.*worker3.* is damaged"):
        assert run.op_stats()["count"].tolist() == [2800]
    with pytest.raises(ProfnbError, match=r"worker3.* is damaged"):
        run.op_stats(ranks=3)
    assert run.op_stats(ranks="0-1, 4-5")["count"].tolist() == [1600]
    execute(changed, "DELETE FROM TASK")
    with pytest.raises(ProfnbError, match=r"worker6.* has changed"):
        run.op_stats(ranks=[6, 7])


def test_many_ranks_are_opened_again_without_reading_them_until_one_changes(tmp_path, monkeypatch):
    folder = write_run(tmp_path / "run", *(odd_rank(rank) for rank in range(20)))
    first = profnb.open(folder)
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", None)
        assert list(profnb.open(folder)._store.registry) == list(first._store.registry)
    execute(next(folder.glob("worker19*/*/*.db")), "UPDATE RANK_DEVICE_MAP SET rankId = 40")
    assert profnb.open(folder).ranks["rank"].tolist() == [*range(19), 40]
    (folder / "worker0_ascend_pt" / "profiler_info_0.json").write_text('{"profiler_level": "Level2"}')
    assert profnb.open(folder).ranks["level"][0] == "Level2"
    shutil.rmtree(folder / "worker1_ascend_pt")
    assert profnb.open(folder).ranks["rank"].tolist() == [0, *range(2, 19), 40]


def test_an_interrupt_reaches_the_rank_at_work_and_skips_the_rest_of_its_pack(tmp_path, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    run, begun = profnb.open(write_run(tmp_path, *map(odd_rank, range(40)))), []

    def endless(job):
        begun.append(job.rank.rank)
        if job.rank.rank == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        job.rows("SELECT sum(hash(range)) FROM range(10_000_000_000_000)")

    with pytest.raises(KeyboardInterrupt):
        list(run._store.per_rank(endless, label="Testing").values())
    assert {rank % 10 for rank in begun} == {0}
    assert run.op_stats()["count"].sum() == 41
