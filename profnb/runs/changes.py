"""Where a series of measurements changed by more than its noise."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from profnb.topics.compare.significance import t_quantile

Floats = NDArray[np.float64]
#: The chance that a steady series shows a change.
RISK = 0.01
#: Shorter series cannot show how much runs differ, so the spread within the runs stands for it.
FEWEST_FOR_NOISE = 4
#: The median distance between two normal values, in standard deviations.
MEDIAN_DISTANCE = 0.954
LEAST_NOISE = 1e-4


def levels(values: Floats, spreads: Floats, counts: Floats, tolerance: float) -> list[int]:
    """The places at which a new level begins. Each value is the median of `counts` with the relative `spreads`.

    Noise is judged from the differences between neighbours, most of which are no change. A change counts if it
    passes a t-test that allows for having tried every place, and is larger than the fraction `tolerance`.
    """
    logs, has_spread = np.log(values), np.isfinite(spreads) & (counts > 1)
    if len(logs) >= FEWEST_FOR_NOISE:
        within = np.median((spreads / np.sqrt(counts))[has_spread]) if has_spread.any() else 0
        noise, freedom = max(np.median(np.abs(np.diff(logs))) / MEDIAN_DISTANCE, within), None
    elif len(logs) > 1 and has_spread.any():
        noise, freedom = np.median(spreads[has_spread]), (counts[has_spread] - 1).sum()
    else:
        return []
    noise = max(noise, LEAST_NOISE)
    starts = _partition(logs / noise)
    while starts:
        parts = np.split(logs, starts)
        left_over = max(1, len(logs) - len(parts))
        scatter = np.sqrt(sum(((part - part.mean()) ** 2).sum() for part in parts) / left_over)
        t = t_quantile(np.array([RISK / 2 / len(logs)]), np.array([float(freedom or left_over)]))[0]
        strengths = [
            abs(after.mean() - before.mean())
            / max(t * max(noise, scatter) * np.sqrt(1 / len(before) + 1 / len(after)), np.log1p(tolerance))
            for before, after in pairwise(parts)
        ]
        if min(strengths) > 1:
            break
        del starts[int(np.argmin(strengths))]
    return starts


def _partition(scores: Floats) -> list[int]:
    """The starts of the level stretches that fit best, at a price for each stretch. `scores` have unit noise."""
    count, price = len(scores), 8 + 2 * np.log(len(scores))
    scores = scores - scores.mean()
    sums, squares = np.r_[0, scores.cumsum()], np.r_[0, (scores**2).cumsum()]
    best, last_start = np.zeros(count + 1), np.zeros(count + 1, int)
    for end in range(1, count + 1):
        misfit = squares[end] - squares[:end] - (sums[end] - sums[:end]) ** 2 / np.arange(end, 0, -1)
        last_start[end] = np.argmin(best[:end] + misfit)
        best[end] = best[last_start[end]] + misfit[last_start[end]] + price
    starts = [count]
    while last_start[starts[0]]:
        starts.insert(0, int(last_start[starts[0]]))
    return starts[:-1]
