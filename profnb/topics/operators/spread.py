"""The deviation and quartiles of many groups of durations at once."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

QUARTILES = {"q1_ns": 0.25, "median_ns": 0.5, "q3_ns": 0.75}


def spread(durations: pa.ChunkedArray, calls: pa.ChunkedArray) -> dict[str, NDArray[np.float64]]:
    """`std_ns` and `QUARTILES` of each group: a list of durations, beside a list of how many calls took each.

    The calls stay counted, so that memory does not grow with their number.
    """
    sizes = pc.list_value_length(durations).to_numpy()
    group = np.repeat(np.arange(len(sizes)), sizes)
    duration, count = pc.list_flatten(durations).to_numpy(), pc.list_flatten(calls).to_numpy()
    order = _by_group_and_duration(group, duration)
    duration, count = duration[order], count[order]

    def summed(values: NDArray[np.number]) -> NDArray[np.float64]:
        return np.bincount(group, values, len(sizes)).astype(float)

    total_calls = summed(count)
    mean = summed(count * duration) / total_calls
    squares = summed(count * (duration - mean[group]) ** 2)
    columns = {"std_ns": np.sqrt(squares / np.where(total_calls > 1, total_calls - 1, np.nan))}

    calls_up_to, calls_before = count.cumsum(), total_calls.cumsum() - total_calls
    for name, quantile in QUARTILES.items():
        place = (total_calls - 1) * quantile
        below, above = (
            duration[calls_up_to.searchsorted((calls_before + rounded).astype(np.int64), "right")]
            for rounded in (np.floor(place), np.ceil(place))
        )
        columns[name] = below + (above - below) * (place % 1)
    return columns


def _by_group_and_duration(group: NDArray[np.intp], duration: NDArray[np.int64]) -> NDArray[np.intp]:
    """`np.lexsort` takes four times as long."""
    place = np.empty(len(duration), np.int64)
    place[duration.argsort()] = np.arange(len(duration))
    return np.argsort(group * len(duration) + place)
