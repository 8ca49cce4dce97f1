import numpy as np
import pytest

import profnb
from profnb.synthetic import synthesize
from profnb.topics.communication import tables
from profnb.topics.communication.collectives.align import Ops, align
from profnb.topics.tables import BUILDERS
from tests.communication.jobs import US, job
from tests.support.tiny import T0, Db

MINUTES = 200 * 10**9


def two_ranks(seed, per_step=40, steps=12):
    """The same collectives on two ranks: alike in type, size and spacing, as a transformer's layers are."""
    random = np.random.default_rng(seed)
    gaps = np.tile([*[900_000, 1_400_000] * (per_step // 2 - 1), 900_000, 30_000_000], steps)
    ends = 10**18 + np.cumsum(gaps * random.normal(1, 0.02, len(gaps))).astype(np.int64)
    number, same = np.arange(len(ends)), np.zeros(len(ends), np.int64)

    def rank():
        end = ends + random.integers(0, 10_000, len(ends))
        return Ops(same, same, number, same, same, same - 1, end - random.integers(200_000, 400_000, len(end)), end)

    return rank(), rank()


def renumbered(ops):
    return ops._replace(name=np.arange(len(ops.name)))


KEEP = {
    "all": lambda n: n >= 0,
    "starts one op later": lambda n: n >= 1,
    "starts a layer later": lambda n: n >= 2,
    "starts a whole step later": lambda n: n >= 40,
    "ends earlier": lambda n: n < 333,
    "loses a row midway": lambda n: n != 240,
    "loses many rows": lambda n: n % 37 != 5,
    "has a hole": lambda n: (n < 100) | (n > 260),
}


@pytest.mark.parametrize("drift", [0, 1e-4])
@pytest.mark.parametrize("case", KEEP)
def test_ops_are_matched_whatever_one_rank_lacks(case, drift):
    for seed in range(5):
        own, other = two_ranks(seed)
        kept = np.flatnonzero(KEEP[case](own.name))
        error = MINUTES + ((own.end - own.end[0]) * drift).astype(np.int64)
        own = renumbered(own._replace(start=own.start + error, end=own.end + error).take(kept))
        other = other.take(slice(0, 470))  # neither is part of the other
        i, j = align(own, other)
        assert kept[i].tolist() == j.tolist() == kept[kept < 470].tolist()


def test_a_shift_within_a_step_is_found_although_names_and_steps_agree():
    own, other = (ops._replace(step=ops.name // 400) for ops in two_ranks(0, per_step=400, steps=3))
    i, j = align(renumbered(own.take(slice(2, None))), other)
    assert (i + 2).tolist() == j.tolist() == list(range(2, 1200))


@pytest.mark.parametrize("at", [100, 240, 430])
def test_names_hold_when_a_clock_is_set_midway(at):
    own, other = (ops._replace(step=ops.name // 40) for ops in two_ranks(0))
    jump = 7_000_000 * (own.name >= at)
    i, j = align(own._replace(start=own.start + jump, end=own.end + jump), other)
    assert i.tolist() == j.tolist() == list(range(480))


def test_unrelated_ranks_are_not_matched():
    own, other = two_ranks(1)
    scattered = np.sort(np.random.default_rng(0).integers(other.end[0], other.end[-1], len(other.end)))
    assert len(align(own, other._replace(start=scattered - 20_000, end=scattered))[0]) == 0


def test_counters_that_restart(make_profile):
    dbs = job([[("g", 1000 * k * k + late, 1000 * k * k + 500) for k in range(6)] for late in (0, 70)])
    for db, period in zip(dbs, (2, 3), strict=True):
        for k, row in enumerate(db.rows["COMMUNICATION_OP"]):
            row["opName"] = f"hcom_allReduce__1_{k % period}_1"
    assert make_profile(*dbs).wait_breakdown()["wait_ns"].tolist() == [6 * 70 * US, 0]


def test_sends_pair_with_receives_when_nothing_else_ties_the_clocks(make_profile):
    timeline = [[], [], []]
    for k in range(6):
        at = 5000 * k + 130 * k * k
        timeline[0].append(("pp", at + 700, at + 1000, "send"))
        timeline[1] += [("pp", at, at + 1000, "receive"), ("pp", at + 2000 + 90 * k, at + 3000 + 90 * k, "send")]
        timeline[2].append(("pp", at + 2800 + 90 * k, at + 3000 + 90 * k, "receive"))
    timeline[2].append(("pp", 90_000, 90_400, "send"))
    run = make_profile(*job(timeline, skew=[0, MINUTES, -MINUTES]))
    pairs = run.p2p_pairs()
    columns = ["src_rank", "dst_rank", "send_wait_ns", "receive_wait_ns", "transfer_ns"]
    assert (
        pairs[columns].head(12).values.tolist()
        == [[0, 1, 0, 700 * US, 300 * US]] * 6 + [[1, 2, 800 * US, 0, 200 * US]] * 6
    )
    assert pairs["dst_rank"].isna().tolist() == [False] * 12 + [True]
    assert run.clock_offsets()["offset_ns"].tolist() == [0, -MINUTES, MINUTES]
    assert run.pipeline_bubbles()["bubble_ns"].tolist() == [1800 * US, 12_000 * US, 1600 * US]
    assert not run.stragglers()["delay_ns"].any()


def test_batches_of_sends_and_receives_pair_up(make_profile):
    timeline = [[("pp", 900 * k + late, 900 * k + 500, "batchSendRecv") for k in range(3)] for late in (0, 100)]
    pairs = make_profile(*job(timeline)).p2p_pairs()
    assert pairs[["src_rank", "dst_rank", "send_wait_ns"]].values.tolist() == [[0, 1, 100 * US]] * 3


@pytest.mark.parametrize("markers_only", [False, True])
def test_waiting_and_clocks_of_a_job_with_every_kind_of_group(tmp_path, markers_only):
    options = {"clock_skew_ns": MINUTES, "sequence_shift": 9, "devices_per_host": 2, "markers_only": markers_only}
    truth = synthesize(tmp_path / "run", ranks=8, pp=4, steps=2, layers=1, microbatches=3, detail=False, **options)
    run = profnb.open(truth.path)
    split = run.wait_breakdown().groupby("rank").sum()
    assert split["count"].tolist() == truth.comm_calls and not split["unmatched"].any()
    assert (np.abs(split["wait_ns"] - truth.wait_ns) <= 3000 * split["count"]).all()  # ends differ by up to 3 µs
    offsets = run.clock_offsets()["offset_ns"]
    assert np.abs(offsets + truth.clock_offsets_ns).max() < 10_000
    assert offsets[::2].tolist() == offsets[1::2].tolist()
    pairs = run.p2p_pairs()
    assert len(pairs) == 2 * 3 * 3 * 2 * 2 and set(pairs["dst_rank"] - pairs["src_rank"]) == {2, -2}
    assert run.pipeline_bubbles(steps=1)["stage"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_ranks_that_never_meet_keep_their_clocks(make_profile):
    offsets = make_profile(*job([[("a", 0, 5)], [("b", 0, 5)]], skew=[0, MINUTES])).clock_offsets()
    assert offsets[["offset_ns", "reference"]].values.tolist() == [[0, 0], [0, 1]]


def test_a_named_peer_tells_simultaneous_transfers_apart(make_profile, monkeypatch):
    """Ranks 0 and 1 send to 3 and 2 at the same time, where nearness alone would pair neighbours."""
    dbs = [Db(rank, rank).step(1, T0, 10**7) for rank in range(4)]
    for db, kind in zip(dbs, ("send", "send", "receive", "receive"), strict=True):
        db.comm(f"hcom_{kind}__1_0_1", T0 + 10**6, 10**6, count=8)
    recorded = tables.comm_op

    def with_peers(job):
        return f"SELECT * REPLACE (3 - rank AS peer) FROM ({recorded(job)})"

    monkeypatch.setitem(BUILDERS.shared, "comm_op", with_peers)
    assert make_profile(*dbs).p2p_pairs()[["src_rank", "dst_rank"]].values.tolist() == [[0, 3], [1, 2]]
