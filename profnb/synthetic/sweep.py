"""Synthetic series of small runs: a kernel benchmark over implementations and batch sizes, and a nightly job."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from profnb.errors import ProfnbError
from profnb.synthetic.folder import new_folder

#: The time of each implementation's kernel: a fixed part, and a part for each sample of the batch.
IMPLEMENTATIONS = {"naive": (12_000, 9_000), "tiled": (20_000, 5_000), "fused": (45_000, 3_000)}
BATCHES = (1, 2, 4, 8, 16, 32, 64)
WARM_UP_FACTOR = 8
#: The kernels of a nightly job's step, with their times.
STEP = (("MatMulV3", 900_000), ("FlashAttentionScore", 600_000), ("RmsNorm", 80_000), ("Add", 40_000)) * 4
START_NS = 1_767_603_600_000_000_000  # 2026-01-05 09:00 UTC
DAY_NS, GAP_NS = 86_400 * 10**9, 4_000
HEADER = ["Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "Stream ID", "Input Shapes"]


def synthesize_sweep(
    dest: str | os.PathLike[str],
    *,
    implementations: Mapping[str, tuple[int, int]] = IMPLEMENTATIONS,
    batches: Sequence[int] = BATCHES,
    calls: int | Mapping[str, int] = 101,
    warm_up: int = 3,
    seed: int = 0,
) -> pd.DataFrame:
    """Writes a benchmark of one kernel, without steps, into `dest/{impl}_b{batch}`.

    Returns `impl`, `batch` and the planted `median_ns` of the calls after the warm-up.

    Args:
        implementations: the fixed time of each one's kernel, and the time for each sample, in ns.
        calls: after the warm-up; one number, or one for each implementation.
        warm_up: that many much slower calls come first.
    """
    root, random = new_folder(dest), np.random.default_rng(seed)
    planted: list[dict[str, object]] = []
    for impl, (fixed_ns, sample_ns) in implementations.items():
        for batch in batches:
            median_ns, count = fixed_ns + sample_ns * batch, calls[impl] if isinstance(calls, Mapping) else calls
            offsets = np.abs(random.normal(0, 0.02 * median_ns, count // 2)).astype(int)
            steady = random.permutation(np.r_[offsets, -offsets, np.zeros(count % 2, int)]) + median_ns
            durations = [median_ns * WARM_UP_FACTOR] * warm_up + steady.tolist()
            kernels = [(None, f"attention_{impl}", "Attention", dur_ns) for dur_ns in durations]
            start_ns = START_NS + len(planted) * 60 * 10**9
            _write_kernels(root / f"{impl}_b{batch}", start_ns, kernels, f"{batch},2048,128")
            planted.append({"impl": impl, "batch": batch, "median_ns": median_ns})
    return pd.DataFrame(planted)


def synthesize_series(
    dest: str | os.PathLike[str],
    *,
    days: int = 14,
    changes: Mapping[int, tuple[str, float]] | None = None,
    steps: int = 6,
    noise: float = 0.004,
    seed: int = 0,
) -> list[str]:
    """Writes a job's capture for each day into `dest/{date}`, and returns the dates.

    Args:
        changes: from a day on, counted from 0, a kernel type takes a factor longer: `{8: ("MatMulV3", 1.2)}`.
        noise: the relative deviation between days, and between a day's kernels.
    """
    root, random, factors, dates = new_folder(dest), np.random.default_rng(seed), {}, []
    for day in range(days):
        if changes and day in changes:
            factors[changes[day][0]] = changes[day][1]
        pace = random.normal(1, noise)
        kernels = [
            (step, f"aclnn{kind}", kind, round(dur_ns * factors.get(kind, 1) * random.normal(pace, noise)))
            for step in range(1, steps + 1)
            for kind, dur_ns in STEP
        ]
        dates.append(str(date(2026, 1, 5) + timedelta(day)))
        _write_kernels(root / dates[-1], START_NS + day * DAY_NS, kernels, "8,2048,4096")
    return dates


def _write_kernels(run: Path, start_ns: int, kernels: Iterable[tuple[int | None, str, str, int]], shapes: str) -> None:
    """A `kernel_details.csv` of kernels that run one after another, each given as step, name, type and duration."""
    rows, has_steps = [], False
    for step, name, kind, dur_ns in kernels:
        has_steps = step is not None
        times = [f"{ns // 1000}.{ns % 1000:03}" for ns in (start_ns, dur_ns)]
        rows.append([*([step] if has_steps else []), name, kind, "AI_CORE", *times, 2, f'"{shapes}"'])
        start_ns += dur_ns + GAP_NS
    path = run / "synthetic_ascend_pt" / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv"
    try:
        path.parent.mkdir(parents=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["Step Id", *HEADER] if has_steps else HEADER, *rows])
    except OSError as error:
        raise ProfnbError(f"Cannot write to {run}: {error.strerror}. Choose another folder.") from error
