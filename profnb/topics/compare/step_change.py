"""Whether the step got slower: the change in the mean step, the change in the typical step, and stalls.

Noise is measured on the baseline alone. If this run's own spread counted, a stall would widen the interval and hide
a regression. As it is, time added to any step of this run can only raise `slowdown`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from profnb.model.units import counted, duration
from profnb.store.selection import spell
from profnb.topics.compare.significance import Estimate, Mix, t_quantile

#: A stall exceeds the median step by this part of it, and by this many median absolute deviations.
STALL_EXCESS, STALL_DEVIATIONS = 0.5, 10
#: If more of the steps than this are long, that is the job's rhythm.
MOST_STALLS = 0.25
#: The variance of a median, over that of a mean.
MEDIAN_VARIANCE = math.pi / 2
PHRASES = {
    "regression": "a regression",
    "improvement": "an improvement",
    "noise": "within noise",
    "negligible": "too small to count",
}


class Change(NamedTuple):
    """A time on both sides, and by how much two runs like the baseline may differ in it: NaN if that is unknown."""

    now_ns: float
    base_ns: float
    noise_ns: float

    def fraction(self, offset_ns: float = 0) -> float:
        return (self.now_ns - self.base_ns + offset_ns) / (self.base_ns or math.nan)

    @property
    def is_noise(self) -> bool:
        return abs(self.now_ns - self.base_ns) <= self.noise_ns

    def verdict(self, tolerance: float) -> str:
        if math.isnan(self.noise_ns):
            return "unknown"
        if self.is_noise:
            return "noise"
        if abs(self.fraction()) < tolerance:
            return "negligible"
        return "regression" if self.now_ns > self.base_ns else "improvement"

    def __str__(self) -> str:
        return f"{duration(self.base_ns)} → {duration(self.now_ns)} ({self.fraction() * 100:+.1f} %)"


@dataclass(frozen=True)
class StepChange:
    """`stalls` and `base_stalls` hold each stalled step's time beyond the typical step."""

    mean: Change
    typical: Change
    stalls: dict[int, float]
    base_stalls: dict[int, float]
    confidence: float
    tolerance: float

    @staticmethod
    def of(now: pd.DataFrame, base: pd.DataFrame, confidence: float, tolerance: float) -> StepChange:
        """Each side has a row for each rank and step, with `step`, `batch` and `ns`.

        Where steps are of several kinds, `own_ns` and `usual_ns` are a step's real time and the median of its like.
        """
        times, base_times = (side.groupby("step")["ns"].mean() for side in (now, base))
        base_stalls = _stalls(base)
        batches = base.groupby("batch")["ns"]
        calm = base[~base["step"].isin(base_stalls)].groupby(["batch", "step"])["ns"].mean().groupby("batch")
        mean_noise = _noise(batches.mean(), batches.size(), len(times), len(base_times), confidence)
        typical_noise = _noise(calm.median(), calm.size(), len(times), len(base_times), confidence)
        mean = Change(float(now["ns"].mean()), float(base["ns"].mean()), mean_noise)
        typical = Change(float(times.median()), float(base_times.median()), typical_noise * math.sqrt(MEDIAN_VARIANCE))
        return StepChange(mean, typical, _stalls(now), base_stalls, confidence, tolerance)

    @property
    def verdict(self) -> str:
        """The mean's, unless the typical step regressed, which a stall in the baseline must not hide."""
        return "regression" if self.typical.verdict(self.tolerance) == "regression" else self._mean_verdict

    @property
    def _mean_verdict(self) -> str:
        return self.mean.verdict(self.tolerance)

    @property
    def slowdown(self) -> float:
        """The larger rise, of the mean or the typical step, that is not noise; 0 if there is none."""
        return max([0.0, *(change.fraction() for change in (self.mean, self.typical) if not change.is_noise)])

    def attrs(self, name: str) -> dict[str, Any]:
        is_known = self.verdict != "unknown"
        return {
            "verdict": self.verdict,
            "slowdown": self.slowdown,
            "change": self.mean.fraction(),
            "change_low": self.mean.fraction(-self.mean.noise_ns) if is_known else None,
            "change_high": self.mean.fraction(self.mean.noise_ns) if is_known else None,
            "step_ns": self.mean.now_ns,
            "step_ns_base": self.mean.base_ns,
            "typical_change": self.typical.fraction(),
            "typical_verdict": self.typical.verdict(self.tolerance),
            "typical_ns": self.typical.now_ns,
            "typical_ns_base": self.typical.base_ns,
            "stalls": [{"step": step, "extra_ns": ns} for step, ns in self.stalls.items()],
            "base_stalls": [{"step": step, "extra_ns": ns} for step, ns in self.base_stalls.items()],
            "summary": self._summary(name),
        }

    def _summary(self, name: str) -> str:
        sentences = [f"{name.capitalize()}: {self._judged(self.mean)}."]
        if self.stalls or self.base_stalls or self.verdict != self._mean_verdict:
            sentences.append(f"Typical step: {self._judged(self.typical)}.")
        for stalls, side in ((self.stalls, "This run"), (self.base_stalls, "The baseline")):
            if stalls:
                lost = duration(sum(stalls.values()))
                sentences.append(f"{side} has {counted(len(stalls), 'stall')}: {lost} lost in step {spell(stalls, 4)}.")
        return " ".join(sentences)

    def _judged(self, change: Change) -> str:
        verdict = change.verdict(self.tolerance)
        if verdict == "unknown":
            return f"{change}; with only one step on a side, a regression cannot be told from noise"
        low, high = change.fraction(-change.noise_ns), change.fraction(change.noise_ns)
        interval = f"{self.confidence * 100:g} % interval {low * 100:+.1f} to {high * 100:+.1f} %"
        return f"{change}; {PHRASES[verdict]} ({interval})"


def levelled(now: pd.DataFrame, base: pd.DataFrame, mix: Mix) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The sides for `StepChange.of`, without the differences between their groups of `like` steps.

    This run keeps its mean, and the baseline gets the mean that it would have in this run's proportions: its `mix`.
    """
    means, weights = base.groupby("like")["ns"].mean(), mix.weights[base["batch"]]
    level = (base["ns"] * weights).mean()
    batches = base.groupby("like")["batch"].transform("nunique")
    # Deviations from a group's own mean understate its noise, and a group of one batch shows none.
    widening = np.sqrt(batches / (batches - 1).clip(lower=1) / max((batches > 1).mean(), 1e-9))
    base_ns = level + (base["ns"] - base["like"].map(means)) * weights * widening.where(batches > 1, 0)
    now_ns = level + now["ns"] - now["like"].map(means).fillna(level)
    if batches.max() == 1:
        base = base.assign(batch=0)

    def with_time(side: pd.DataFrame, ns: pd.Series) -> pd.DataFrame:
        usual = side.groupby(["like", "step"])["ns"].mean().groupby("like").median()
        return side.assign(own_ns=side["ns"], usual_ns=side["like"].map(usual), ns=ns)

    return with_time(now, now_ns), with_time(base, base_ns)


def _stalls(side: pd.DataFrame) -> dict[int, float]:
    steps = side.groupby("step")
    times = steps["own_ns" if "own_ns" in side else "ns"].mean()
    if len(times) < 3:
        return {}
    usual = steps["usual_ns"].first() if "usual_ns" in side else times.median()
    extra = times - usual
    stalled = extra[extra > np.maximum(STALL_EXCESS * usual, STALL_DEVIATIONS * extra.abs().median())]
    return stalled.to_dict() if len(stalled) <= max(1, MOST_STALLS * len(times)) else {}


def _noise(batch_times: pd.Series, batch_sizes: pd.Series, steps: int, base_steps: int, confidence: float) -> float:
    """Half of Student's prediction interval for the mean of `steps` further steps of the baseline."""
    if min(steps, len(batch_times)) < 2:
        return math.nan
    sizes = batch_sizes.to_numpy(dtype=float)
    base = Estimate.of(np.array([batch_times.to_numpy(dtype=float) * sizes]), sizes)
    quantile = t_quantile(np.array([(1 - confidence) / 2]), np.array([float(base.freedom)]))[0]
    return float(quantile * math.sqrt(base.variance[0] * (1 + base_steps / steps)))
