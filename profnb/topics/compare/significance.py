"""Intervals for the difference of two means, from steps that need not be independent of their neighbours."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

#: asinh(t) of the points at which Student's density is integrated.
GRID = np.r_[np.linspace(0, 3, 3000, endpoint=False), np.linspace(3, 45, 6000)]


class Mix(NamedTuple):
    """For each batch, its group of like steps, and the weight that gives the groups this run's proportions.

    Only differences within a group are noise.
    """

    groups: NDArray[np.integer[Any]]
    weights: Floats


class Estimate(NamedTuple):
    """Means, the variances of those means, and their degrees of freedom. One sample gives no variance."""

    mean: Floats
    variance: Floats
    freedom: int

    @staticmethod
    def of(sums: Floats, sizes: Floats, mix: Mix | None = None) -> Estimate:
        """`sums` has a column for each batch of neighbouring steps, which holds `sizes` values."""
        groups, weights = mix or Mix(np.zeros(len(sizes), int), np.ones(len(sizes)))
        scatter, batches, freedom = np.zeros(len(sums)), 0, 0
        for group in np.unique(groups):
            own = groups == group
            if (count := int(own.sum())) > 1:
                group_mean = sums[:, own].sum(axis=1, keepdims=True) / sizes[own].sum()
                deviations = (sums[:, own] / sizes[own] - group_mean) * weights[own]
                scatter += (deviations**2 * sizes[own]).sum(axis=1) * count / (count - 1)
                batches, freedom = batches + count, freedom + count - 1
        return Estimate(
            (sums * weights).sum(axis=1) / sizes.sum(), scatter / (batches or np.nan) / sizes.sum(), freedom
        )


def margin(a: Estimate, b: Estimate, risk: Floats) -> Floats:
    """Half the width of Welch's interval for `a - b`, which misses the truth with probability `risk`."""
    variance = a.variance + b.variance
    if not (a.freedom and b.freedom):
        return variance
    part = np.divide(a.variance, variance, out=np.ones_like(variance), where=variance > 0)
    freedom = 1 / (part**2 / a.freedom + (1 - part) ** 2 / b.freedom)
    return t_quantile(risk / 2, freedom) * np.sqrt(variance)


def t_quantile(tail: Floats, freedom: Floats) -> Floats:
    """The value that Student's t exceeds with probability `tail`. Degrees of freedom are rounded down to tenths."""
    freedom = np.floor(freedom * 10 + 1e-6) / 10
    found = np.empty(len(tail))
    for degrees in np.unique(freedom):
        density = (1 + np.sinh(GRID) ** 2 / degrees) ** (-(degrees + 1) / 2) * np.cosh(GRID)
        beyond = np.cumsum(((density[1:] + density[:-1]) * np.diff(GRID))[::-1])[::-1]
        surprise = -np.log(np.maximum(beyond / beyond[0] / 2, 1e-300))
        found[freedom == degrees] = np.sinh(np.interp(-np.log(tail[freedom == degrees]), surprise, GRID[:-1]))
    return found
