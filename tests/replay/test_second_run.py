"""A quick part of `benchmarks/what_if_accuracy.py`."""

import pytest

from tests.replay.pairs import KINDS, trial


@pytest.mark.parametrize("kind", KINDS)
def test_the_prediction_comes_close_to_a_healthy_run(tmp_path, kind):
    result = trial(tmp_path, kind, seed=1)
    assert result.error < 0.03 and result.is_in_range
