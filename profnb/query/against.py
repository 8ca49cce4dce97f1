"""Frames of totals beside a baseline's, which may have another number of steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from profnb.errors import ProfnbError
from profnb.store import Selection, Store
from profnb.topics.steps.breakdown import chosen_steps

if TYPE_CHECKING:
    import pandas as pd

TOTALS = ("total_bytes", "total_ns", "wait_ns", "transfer_ns", "delay_ns", "comm_ns", "exposed_comm_ns", "tokens")


def checked(baseline: Store) -> Store:
    if not isinstance(baseline, Store):
        raise ProfnbError(f"baseline={baseline!r} is not a profile. Give the result of profnb.open().")
    return baseline


def step_ratio(profile: Store, steps: Selection, baseline: Store) -> float:
    """The chosen steps of a profile for each step of its baseline."""
    return len(chosen_steps(profile, steps) or profile.step_ids or [0]) / len(checked(baseline).step_ids or [0])


def scaled(base: pd.DataFrame, ratio: float) -> pd.DataFrame:
    """A baseline's frame as if it had `ratio` times its steps."""
    return base.assign(**{name: base[name].astype(float) * ratio for name in TOTALS if name in base})


def beside(frame: pd.DataFrame, base: pd.DataFrame, keys: Sequence[str], values: Sequence[str]) -> pd.DataFrame:
    """The frame with `X_base` and `X_diff` for each value: the mean of the baseline's rows with the same keys."""
    means = base.astype(dict.fromkeys(values, float)).groupby(list(keys), dropna=False)[list(values)].mean()
    kinds = {key: object for key in keys if frame[key].dtype != base[key].dtype}
    before = frame[list(keys)].astype(kinds).merge(means.reset_index().astype(kinds), "left", list(keys))
    frame = frame.copy()
    for name in values:
        frame[f"{name}_base"] = before[name].to_numpy()
        frame[f"{name}_diff"] = frame[name].astype(float) - frame[f"{name}_base"]
    return frame
