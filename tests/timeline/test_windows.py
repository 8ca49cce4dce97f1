"""Windows, reduction, search and statistics against brute force, with chunks small enough that every edge is met."""

import numpy as np
import pandas as pd
import pytest

import profnb
from profnb.topics.timeline import drawing
from profnb.topics.timeline.tables import index, samples, stacking
from profnb.topics.timeline.tables.bars import Grid
from profnb.topics.timeline.tables.families import FAMILIES
from tests.support.tiny import T0, Db, write_run
from tests.timeline.brute import brute_nesting

NAMES = ["MatMul", "matmul_v2", "a%b", "a_b", "axb", "Ünï"]
LENGTH = 60_000


@pytest.fixture(scope="module", params=range(3))
def planted(request, tmp_path_factory, cache):
    """A profile, and its stream slices as the definitions give them."""
    random, dbs, rows = np.random.default_rng(request.param), [Db(0), Db(1)], []
    for rank, db in enumerate(dbs):
        for _ in range(450):
            start = T0 + int(random.integers(LENGTH // 16)) * 16 + int(random.choice([0, 0, 3]))
            length = int(random.choice([0, 1, 16, 40, 300, 2000, 30_000], p=[0.1, 0.2, 0.2, 0.2, 0.2, 0.09, 0.01]))
            name, stream = NAMES[random.integers(len(NAMES))], int(random.integers(2))
            db.kernel(name, start, length, streamId=stream)
            rows.append((rank, stream, name, start, length))
    truth = pd.DataFrame(rows, columns=["rank", "stream", "name", "start_ns", "dur_ns"])
    truth["end_ns"] = truth["start_ns"] + truth["dur_ns"]
    lanes = (truth["rank"] * 2 + truth["stream"]).tolist()
    truth["depth"], truth["self_ns"] = brute_nesting(truth["start_ns"].tolist(), truth["end_ns"].tolist(), lanes)
    run = profnb.open(write_run(tmp_path_factory.mktemp("planted"), *dbs))
    sizes = {
        "SEGMENT_ROWS": 80,
        "SAMPLE_EVERY": 2,
        "CHUNK_ROWS": 32,
        "CHUNKS_PER_RUN": 9,
        "FEW_BARS": 8,
        "LEVEL_CHUNK_ROWS": 24,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, size in sizes.items():
            patch.setattr(stacking if hasattr(stacking, name) else index, name, size)
        run.range_stats()
    truth = truth.merge(run.tracks(kinds="stream")[["rank", "stream", "track_id"]], how="left")
    return run, truth.sort_values("start_ns", kind="stable", ignore_index=True)


def windows(truth, count=12):
    """Random ones, and some whose ends are exactly those of slices."""
    random = np.random.default_rng(0)
    edges = np.r_[truth["start_ns"], truth["end_ns"], T0 + random.integers(-100, LENGTH, len(truth))]
    return [
        (T0 - 5, T0 + 2 * LENGTH),
        *(sorted(random.choice(edges, 2).tolist()) for _ in range(count)),
        (int(edges[9]),) * 2,
    ]


def touching(truth, start, end):
    return truth[(truth["start_ns"] <= end) & (truth["end_ns"] >= start)]


def rows(frame, *more):
    return frame[["track_id", "name", "start_ns", "dur_ns", "depth", *more]].values.tolist()


def test_window_membership_depth_and_self_time(planted):
    run, truth = planted
    for start, end in windows(truth):
        assert rows(run.slices(None, start, end, kinds="stream"), "self_ns") == rows(
            touching(truth, start, end), "self_ns"
        )
    lane = truth["track_id"][0]
    assert rows(run.slices(lane)) == rows(truth[truth["track_id"] == lane])


@pytest.mark.parametrize("snapped", [False, True])
def test_reduction_keeps_the_longest_slice_of_every_pixel(planted, snapped):
    run, truth = planted
    for (start, end), width in zip(windows(truth), [3, 7, 40, 300, 10**6] * 3, strict=False):
        if snapped:  # answered from the coarser levels
            grid = Grid.snapped(start, end, width)
            start, end, width = grid.start_ns, grid.end_ns, grid.width
        bars = run.slices(None, start, end, kinds="stream", width=width)
        pixel = bars.attrs["pixel_ns"]
        begun = truth[truth["start_ns"] <= end].assign(pixel=lambda rows, s=start, p=pixel: (rows["start_ns"] - s) // p)
        pixels = begun.groupby(["track_id", "depth", "pixel"])["dur_ns"]
        longest = begun.assign(count=pixels.transform("size"), busy_ns=pixels.transform("sum")).loc[
            pixels.idxmax().sort_values()
        ]
        assert rows(bars) == rows(touching(longest, start, end))
        assert rows(bars[bars["start_ns"] >= start], "count", "busy_ns") == rows(
            longest[longest["pixel"] >= 0], "count", "busy_ns"
        )
        wide = touching(truth[truth["dur_ns"] > pixel], start, end)
        assert rows(bars[bars["dur_ns"] > pixel]) == rows(wide)


def test_the_planted_profiles_have_levels(planted):
    found = planted[0]._store.per_rank(index.open_index, FAMILIES["stream"], ranks=0)[0]
    assert len(set(found.every_chunk["shift"])) > 2 and len(found.chunks) > 9


def test_range_statistics(planted):
    run, truth = planted
    for (start, end), depths in zip(windows(truth), [None, (1, 2)] * 7, strict=True):
        inside = touching(truth, start, end)
        inside = inside[inside["depth"].between(*depths or (0, 999))]
        expected = inside.groupby("name").agg(
            count=("dur_ns", "size"),
            total_ns=("dur_ns", "sum"),
            self_ns=("self_ns", "sum"),
            min_ns=("dur_ns", "min"),
            max_ns=("dur_ns", "max"),
        )
        found = run.range_stats(start, end, depths=depths).set_index("name")
        assert found[list(expected)].to_dict("index") == expected.to_dict("index")


@pytest.mark.parametrize(
    "text, options, names",
    [
        ("matmul", {}, ["MatMul", "matmul_v2"]),
        ("matmul", {"match_case": True}, ["matmul_v2"]),
        ("matmul", {"whole": True}, ["MatMul"]),
        ("a_b", {}, ["a_b"]),
        ("%", {}, ["a%b"]),
        ("ÜNÏ", {}, ["Ünï"]),
        ("absent", {}, []),
    ],
)
def test_search_is_literal_counted_and_paged(planted, text, options, names):
    run, truth = planted
    hits = truth[truth["name"].isin(names)]
    assert rows(run.find_slices(names)) == rows(hits)
    for page in (1, 2, 9):
        found = run.search_slices(text, page=page, page_size=7, **options)
        assert rows(found) == rows(hits.iloc[page * 7 - 7 : page * 7])
    assert found.attrs["counts"] == hits["rank"].value_counts().to_dict()
    assert rows(run.search_slices(text, ascending=False, page=1, **options)) == rows(hits[::-1][:10])
    longest = run.search_slices(text, sort="dur_ns", ascending=False, page=2, **options)
    assert rows(longest) == rows(hits.sort_values("dur_ns", ascending=False, kind="stable")[10:20])
    start, end = windows(truth)[3]
    assert rows(run.search_slices(text, start_ns=start, end_ns=end, **options)) == rows(touching(hits, start, end))


def test_a_communication_op_that_ends_where_a_window_starts_is_outside(make_profile):
    db = Db().comm("hcom_x__1_0_1", T0, 10)
    db.kernel("K", T0, 10)
    assert make_profile(db).slices(None, T0 + 10, T0 + 20, kinds=["stream", "comm"])["name"].tolist() == ["K"]


def test_counter_samples_written_in_pieces_and_drawn(make_profile, monkeypatch):
    monkeypatch.setattr(stacking, "SAMPLE_EVERY", 2)
    monkeypatch.setattr(samples, "SORTED_ROWS", 100)
    random, db = np.random.default_rng(1), Db()
    db.kernel("K", T0, 5)
    truth = pd.DataFrame({"core": random.integers(3, size=900), "ts_ns": T0 + random.permutation(1000)[:900]})
    truth["value"] = random.integers(100, size=900)
    for core, time, usage in truth.to_numpy().tolist():
        db.add("CPU_USAGE", timestampNs=time, cpuId=core, usage=usage)
    run, truth = make_profile(db), truth.sort_values(["core", "ts_ns"])
    found = run.counters()
    assert (found["ts_ns"].tolist(), found["value"].tolist()) == (truth["ts_ns"].tolist(), truth["value"].tolist())
    for track, (_, lane) in zip(found["track_id"].unique().tolist(), truth.groupby("core"), strict=True):
        curve = run._store.per_rank(drawing.curve, Grid(T0, T0 + 999, 100), track, ranks=0)[0]
        pixels = lane.groupby((lane["ts_ns"] - T0) // 100)["value"]
        assert [side.tolist() for side in (curve.low, curve.high, curve.last)] == [
            pixels.agg(name).tolist() for name in ("min", "max", "last")
        ]
