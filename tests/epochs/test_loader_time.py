import json

import pandas as pd
import pytest

import profnb
from profnb import ProfnbError
from profnb.epochs import Dataset
from profnb.synthetic import LoaderStall, synthesize
from tests.epochs import sample
from tests.epochs.feed import B, dataset
from tests.support.tiny import T0, Db

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def op(db, name, start, dur):
    return db.add("PYTORCH_API", startNs=T0 + start, endNs=T0 + start + dur, globalTid=1, name=name, type=50001)


def mark(db, name, start, dur):
    times = {"startNs": T0 + start, "endNs": T0 + start + dur}
    return db.add("MSTX_EVENTS", **times, eventType=2 if dur else 0, message=name, globalTid=1)


def steps(rank, *lengths, gap=0):
    db, start = Db(rank, rank), 0
    db.kernel("Add", T0, 1)
    for number, length in enumerate(lengths, 1):
        db.step(number, T0 + start, length)
        start += length + gap
    return db


def logged(tmp_path, *events, shift=0):
    """A dataset that watches these (rank, time, event) of epoch B."""
    who = {"format": "profnb.epochs", "version": 1, "run": "a", "source": "s", "world_size": 8, "epoch": B, "files": 1}
    lines = [json.dumps({**who, "rank": r, "time_ns": T0 + time + shift, "event": kind}) for r, time, kind in events]
    (tmp_path / "log").write_text("".join(f"{line}\n" for line in lines))
    return dataset(tmp_path).watch(tmp_path / "log")


def causes(frame):
    return frame[frame["is_slow"]][["rank", "step", "cause"]].values.tolist()


def test_real_loader_time_is_the_enumerate_range_alone(level1, level0, data):
    assert level1.loader_time()["loader_ns"].tolist() == [3_775_330, 3_535_990]
    assert level0.loader_time()["loader_ns"].tolist() == [3_681_660, 4_533_160]
    assert level1.loader_time(ranks=1)[["rank", "loader_calls", "checkpoint_ns"]].values.tolist() == [[1, 1, 0]]


def test_only_the_outermost_range_counts(make_profile):
    nested, marked = steps(0, 100, 100), steps(1, 100, 100)
    op(op(op(nested, LOADER, 10, 30), LOADER, 15, 5), LOADER, 50, 4)
    mark(op(nested, "torch/utils/data/dataloader.py(625): __next__", 8, 35), "dataloader", 5, 60)
    mark(mark(marked, "dataloader", 110, 7), "save_checkpoint", 150, 20)
    op(marked, "torch/serialization.py(629): save", 155, 10)
    frame = make_profile(nested, marked).loader_time()
    expected = [[34, 2, 0], [0, 0, 0], [0, 0, 0], [7, 1, 20]]
    assert frame[["loader_ns", "loader_calls", "checkpoint_ns"]].values.tolist() == expected


def test_time_between_steps_belongs_to_the_next_and_no_steps_is_one_step(make_profile):
    frame = make_profile(op(steps(0, 100, 100, gap=100), LOADER, 120, 50)).loader_time()
    assert frame[["gap_ns", "loader_ns", "loader_share"]].values.tolist() == [[0, 0, 0], [100, 50, 0.25]]
    assert make_profile(op(steps(0), LOADER, 120, 50)).loader_time()[["step", "loader_ns"]].values.tolist() == [[0, 50]]
    assert make_profile(steps(0)).loader_time().empty


def test_steps_are_grouped_by_a_range_a_marker_or_a_count(make_profile):
    db = mark(mark(steps(0, *[100] * 5), "epoch 0", 100, 200), "epoch 1", 300, 100)
    run = make_profile(op(mark(mark(db, "pass (a)", 0, 0), "pass (a)", 300, 0), LOADER, 410, 9))
    assert run.loader_time()["epoch"].tolist() == [pd.NA, 0, 0, 1, pd.NA]
    assert run.loader_time(epoch="pass (a)")["epoch"].tolist() == [0, 0, 0, 1, 1]
    assert run.loader_time(epoch=2, steps="3-5")["epoch"].tolist() == [1, 1, 2]
    assert run.epoch_time(epoch=3)[["epoch", "steps", "step_ns", "loader_ns"]].values.tolist() == [
        [0, 3, 300, 0],
        [1, 2, 200, 9],
    ]
    for options in ({"epoch": "nope"}, {"epoch": 0}, {"slow": 0.5}, {"dataset": "feed.yaml"}):
        with pytest.raises(ProfnbError, match=f"{next(iter(options))}|nope"):
            run.loader_time(**options)


def test_a_planted_stall_on_one_rank(tmp_path):
    stall = LoaderStall(60_000_000, ranks=[1], steps=[3])
    truth = synthesize(tmp_path / "run", ranks=2, steps=6, layers=1, faults=[stall], detail=["stacks"])
    frame = profnb.open(truth.path).loader_time()
    assert frame["loader_ns"].tolist() == [truth.loader_ns[step][rank] for rank in (0, 1) for step in truth.steps]
    assert causes(frame) == [[0, 3, "another rank's loader"], [1, 3, "data loader"]]
    assert causes(profnb.open(truth.path).loader_time(ranks=0)) == [[0, 3, "another rank's loader"]]


def test_lanes_are_joined_by_rank_and_clock(make_profile, tmp_path):
    run = make_profile(*(steps(rank, 100, 100, 300, 100, 200) for rank in (0, 1)))
    story = [(0, 200, "requested"), (0, 350, "detected"), (0, 360, "downloading"), (0, 400, "ready")]
    story += [(0, 400, "fetched"), (0, 800, "closed"), (1, 0, "fetched"), (1, 800, "closed")]
    frame = run.loader_time(logged(tmp_path, *story))
    assert frame.loc[2, ["epoch", "waiting_ns", "blocked_ns", "loading_ns"]].tolist() == [B, 150, 50, 40]
    assert frame["freshness_ns"].tolist()[1:3] == [pd.NA, T0 + 200 - (B + 300) * 10**9]
    expected = [[0, 3, "waiting for data"], [0, 5, "other"], [1, 3, "another rank waits for data"], [1, 5, "other"]]
    assert causes(frame) == expected
    assert causes(run.loader_time(logged(tmp_path, *story), ranks=1)) == expected[2:]
    assert causes(run.loader_time(logged(tmp_path, *story[:6]))) == expected
    ahead = logged(tmp_path, *story, shift=90 * 10**9)
    assert "90.00 s after" in run.loader_time(ahead).attrs["notes"][0]
    assert causes(run.loader_time(ahead, offset_seconds=-90)) == expected
    assert "no events" in run.loader_time(dataset(tmp_path)).attrs["notes"][0]


def test_the_sample_dataset_explains_the_sample_stall():
    folder = profnb.sample("dataset")
    data = Dataset.from_yaml(folder / "feed.yaml").watch(folder / "events.jsonl")
    frame = profnb.open(profnb.sample("loader_stall")).loader_time(data)
    assert causes(frame) == [[0, 4, "checkpoint"], [0, 9, "waiting for data"]]
    assert frame.loc[8, ["waiting_ns", "blocked_ns"]].tolist() == [220_000_000, 30_000_000]
    assert frame["epoch"].tolist() == [epoch for epoch in sample.EPOCHS[-3:] for _ in range(4)]
    assert data.slices().query("state != 'done'")[["root", "directory", "state"]].values.tolist() == [
        ["./app", "20260105/1645", "late"],
        ["./app", "20260105/1650", "unfinished"],
        ["./app", "20260105/1655", "missing"],
    ]
    with Dataset.from_yaml(folder / "feed.yaml") as fresh:
        counts = [len(epoch["clicks"]) for epoch in fresh.epochs(sample.EPOCHS[0], sample.EPOCHS.stop, timeout=20)]
    assert counts == data.status()["records"].dropna().tolist()


def test_the_sample_is_what_its_recipe_writes(tmp_path):
    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    sample.write_sample(tmp_path)
    assert contents(tmp_path) == contents(profnb.sample("dataset"))
