import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from profnb.query.intervals import Intervals

SPANS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 10)), max_size=8)


def of(spans):
    starts, durs = np.array(spans, dtype=np.int64).reshape(-1, 2).T
    return Intervals.union(starts, starts + durs), {t for start, dur in spans for t in range(start, start + dur)}


def points(intervals):
    assert (intervals.ends > intervals.starts).all() and (intervals.starts[1:] > intervals.ends[:-1]).all()
    return {t for start, end in zip(*intervals, strict=True) for t in range(start, end)}


@settings(max_examples=300)
@given(SPANS, SPANS, st.integers(0, 25), st.integers(25, 55))
def test_against_sets_of_nanoseconds(first, second, start, end):
    (a, in_a), (b, in_b) = of(first), of(second)
    assert (points(a | b), points(a & b), points(a - b)) == (in_a | in_b, in_a & in_b, in_a - in_b)
    assert a.length == len(in_a) and points(a.gaps(start, end)) == set(range(start, end)) - in_a
    assert a.covered(np.array([start]), np.array([end])).item() == len(in_a & set(range(start, end)))
