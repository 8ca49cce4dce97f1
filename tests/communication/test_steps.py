from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import profnb
from profnb.synthetic import synthesize
from tests.support.tiny import T0, Db, write_run

PROFILERS_NAMES = {
    "compute_ns": "computing",
    "comm_ns": "communication",
    "overlap_ns": "overlapped",
    "exposed_comm_ns": "communication_not_overlapped",
    "free_ns": "free",
    "preparing_ns": "preparing",
    "bubble_ns": "bubble",
}
PARTS = ["preparing_ns", "compute_ns", "exposed_comm_ns", "free_ns", "remainder_ns"]


def ns(microseconds):
    return round(Decimal(microseconds) * 1000)


@pytest.mark.parametrize("level", ["level0", "level1"])
def test_equals_the_profilers_own_split(data, level):
    ours = profnb.open(data / "db" / level).step_breakdown()
    assert ours[["rank", "step"]].values.tolist() == [[0, 50], [1, 50]]
    for rank, row in ours.iterrows():
        theirs = pd.read_csv(data / "expected" / level / f"analysis_rank{rank}.StepTraceTime.csv", dtype=str).iloc[0]
        assert {name: row[name] for name in PROFILERS_NAMES} == {a: ns(theirs[b]) for a, b in PROFILERS_NAMES.items()}


def test_equals_the_peers_waiting_and_transfer(data, level1):
    theirs = pd.read_csv(data / "expected/level1/cluster_time_summary.ClusterTimeSummary.csv", dtype=str)
    ours = level1.wait_breakdown()
    assert ours["wait_ns"].tolist() == [*map(ns, theirs["communicationWaitStageTime"])]
    assert ours["transfer_ns"].tolist() == [*map(ns, theirs["communicationTransmitStageTime"])]
    assert level1.step_breakdown()["step_ns"].tolist() == [*map(ns, theirs["stepTime"])]
    assert level1.wait_breakdown(ranks=0).equals(ours.head(1))


WORK = st.tuples(st.sampled_from(["kernel", "allReduce", "receive"]), *map(st.integers, (0, 0, 0), (299, 150, 60)))


@given(st.lists(WORK, max_size=12))
def test_equals_counting_nanoseconds(tmp_path_factory, work):
    db = Db().step(1, T0, 99).step(2, T0 + 100, 99).step(3, T0 + 200, 99)
    for kind, launch, lag, dur in work:
        times = {"start": T0 + launch + lag, "dur": dur, "launch": T0 + launch}
        db.kernel("Add", **times) if kind == "kernel" else db.comm(f"hcom_{kind}__1_0_1", **times)
    frame = profnb.open(write_run(tmp_path_factory.mktemp("run"), db)).step_breakdown()
    assert len(frame) == 3 and frame[PARTS].sum(axis=1).equals(frame["step_ns"])
    for index, row in frame.iterrows():
        own = [(kind, at + lag, at + lag + dur) for kind, at, lag, dur in work if at // 100 == index]
        kernel, collective, receive = (
            {t for kind, start, end in own if kind == wanted for t in range(start, end)}
            for wanted in ("kernel", "allReduce", "receive")
        )
        comm = collective | receive
        first, last = min([w[1] for w in own] or [100 * index]), max([w[2] for w in own] or [100 * index])
        assert row[list(PROFILERS_NAMES)].tolist() == [
            *map(len, (kernel, comm, kernel & comm, comm - kernel)),
            last - first - len(kernel | comm),
            first - 100 * index,
            len(receive - kernel - collective),
        ]


@pytest.mark.parametrize("by", ["rank", "step"])
@pytest.mark.parametrize("device_lag", [False, True])
def test_the_charts_parts_add_up_to_the_step(tmp_path, by, device_lag):
    run = profnb.open(synthesize(tmp_path / "run", layers=1, device_lag=device_lag, detail=False).path)
    frame, figure = run.step_breakdown(), run.plot.steps(by)
    assert (frame["backlog_ns"] > 0).any() == device_lag
    heights = [sum(parts) for parts in zip(*(trace.y for trace in figure.data), strict=True)]
    assert heights == pytest.approx((frame.groupby(by)["step_ns"].mean() / 1e6).tolist())


def test_without_steps_a_range_is_named_or_the_capture_is_one(tmp_path):
    truth = synthesize(tmp_path / "run", steps=3, layers=1, step_time=False, detail=False)
    whole, named = (profnb.open(truth.path, step=step).step_breakdown(ranks=0) for step in (False, "iteration"))
    assert named["step"].tolist() == [0, 1, 2]
    assert whole[["step", "preparing_ns", "remainder_ns"]].values.tolist() == [[0, 0, 0]]
    assert whole["compute_ns"].sum() == named["compute_ns"].sum() == sum(ns[0] for ns in truth.kernel_ns.values())
    assert len(profnb.open(truth.path, step=False).step_breakdown(steps=0)) == 2


def test_a_collective_on_the_vector_cores_is_not_compute(make_profile):
    db = Db().comm("hcom_allReduce__1_0_1", T0, 50)
    db.kernel("hcom_allReduce_", T0, 50, name="hcom_allReduce_AivKernel")
    db.kernel("Add", T0 + 50, 7)
    assert make_profile(db).step_breakdown()[["compute_ns", "exposed_comm_ns"]].values.tolist() == [[7, 50]]


def test_lost_start_times_and_unknown_steps_are_refused(data, level1):
    with pytest.raises(profnb.ProfnbError, match=r"[Ss]tart"):
        profnb.open(data / "odd" / "spreadsheet_saved").step_breakdown()
    with pytest.raises(profnb.ProfnbError, match="no step 7"):
        level1.stragglers(steps=7)
