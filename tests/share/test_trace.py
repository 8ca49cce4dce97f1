import gzip
import json
from collections import Counter, defaultdict
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import profnb
from profnb.share.trace_events import row_for
from tests.support.tiny import T0, Db


def load(path):
    """The events by phase, with times in nanoseconds, and the origin."""
    content = json.loads((gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()), parse_float=Decimal)
    events = defaultdict(list)
    for event in content["traceEvents"]:
        events[event["ph"]].append(event | {key: int(event[key] * 1000) for key in ("ts", "dur") if key in event})
    return events, int(content["otherData"]["origin_ns"])


def assert_nested(spans):
    assert not [(a, b) for a in spans for b in spans if a[0] < b[0] < a[1] < b[1]]


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 10)), max_size=20))
def test_no_row_has_a_partial_overlap(slices):
    rows, placed = [], defaultdict(list)
    for start, duration in sorted(slices, key=lambda s: (s[0], -s[1])):
        placed[row_for(rows, start, start + duration)].append((start, start + duration))
    for spans in placed.values():
        assert_nested(spans)


def test_real_capture_follows_the_formats_rules(level1, tmp_path):
    events, origin = load(level1.trace(tmp_path / "t.json.gz", ranks=0))
    recorded = level1.raw_sql("SELECT startNs, endNs FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId)")
    kernels = [(e["ts"] + origin, e["ts"] + e["dur"] + origin) for e in events["X"] if "args" in e]
    assert sorted(kernels) == sorted(map(tuple, recorded.query("rank == 0")[["startNs", "endNs"]].values.tolist()))
    assert min(event["ts"] for event in events["X"] + events["C"]) == 0

    threads = defaultdict(set)
    for event in events["X"]:
        threads[event["pid"], event["tid"]].add((event["ts"], event["ts"] + event["dur"]))
    for spans in threads.values():
        assert_nested(spans)
    assert threads.keys() == {(e["pid"], e["tid"]) for e in events["M"] if e["name"] == "thread_name"}

    assert [e["id"] for e in events["s"]] == [e["id"] for e in events["f"]] == list(range(1, len(events["s"]) + 1))
    assert Counter(e["cat"] for e in events["s"])["async_npu"] == 187 + 4
    starts = {(*thread, start) for thread, spans in threads.items() for start, _ in spans}
    for leaving, reaching in zip(events["s"], events["f"], strict=True):
        assert leaving["ts"] <= reaching["ts"]
        assert {(e["pid"], e["tid"], e["ts"]) for e in (leaving, reaching)} <= starts


@pytest.fixture
def three_steps(make_profile):
    db = Db()
    for step in (1, 2, 3):
        db.step(step, T0 + step * 1000, 1000)
        db.kernel(f'"核\\{step}', T0 + step * 1000 + 500, 7, launch=T0 + step * 1000 + 100)
    db.kernel("late", T0 + 2050, 11, launch=T0 + 1900)
    return make_profile(db)


@pytest.mark.parametrize(
    "choice, names",
    [
        ({"steps": 1}, ['"核\\1', "late"]),
        ({"steps": "1,3"}, ['"核\\1', "late", '"核\\3']),
        ({"start_ns": T0 + 2503, "end_ns": T0 + 3500}, ['"核\\2']),
    ],
)
def test_steps_and_windows(three_steps, tmp_path, choice, names):
    events, _ = load(three_steps.trace(tmp_path / "t.json", **choice))
    assert [event["name"] for event in events["X"] if event["cat"] == "stream"] == names


def test_refusals(three_steps, tmp_path, monkeypatch):
    with pytest.raises(profnb.ProfnbError, match="Nothing ran"):
        three_steps.trace(tmp_path / "t.json", start_ns=0, end_ns=5000)
    monkeypatch.setattr("profnb.share.traces.MAX_SLICES", 2)
    with pytest.raises(profnb.ProfnbError, match="fewer steps"):
        three_steps.trace(tmp_path / "t.json")
    assert not list(tmp_path.glob("*.json"))
