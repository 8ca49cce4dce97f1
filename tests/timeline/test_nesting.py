import numpy as np
import pytest

from profnb.query.nesting import nest
from tests.timeline.brute import brute_nesting


@pytest.mark.parametrize("seed", range(40))
def test_depth_parent_and_self_time_match_brute_force(seed):
    random = np.random.default_rng(seed)
    count = random.choice([0, 1, 5, 40, 600])
    starts = random.integers(0, random.choice([10, 200, 5000]), count)
    ends = starts + random.integers(0, random.choice([2, 12, 60]), count)
    lanes = random.integers(0, random.choice([1, 3]), count) * 10**12
    found = nest(starts, ends, lanes)
    depth, self_ns = brute_nesting(starts.tolist(), ends.tolist(), lanes.tolist())
    assert found.depth.tolist() == depth
    assert found.self_ns.tolist() == self_ns
    for child, parent in enumerate(found.parent):
        holders = (lanes == lanes[child]) & (found.depth == depth[child] - 1)
        holders &= (starts <= starts[child]) & (ends >= ends[child])
        assert holders[parent] if parent >= 0 else not holders.any()


def test_a_parent_stays_on_top_of_a_child_with_the_same_start():
    found = nest(np.array([0, 0, 4, 10]), np.array([4, 10, 9, 12]))
    assert [column.tolist() for column in found] == [[1, 0, 1, 0], [1, -1, 1, -1], [4, 1, 5, 2]]
