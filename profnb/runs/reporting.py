"""`profnb.report`, which takes paths and patterns as well as profiles."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from profnb.profile.opening import open
from profnb.profile.profile import Profile
from profnb.query.export import PathLike
from profnb.runs.labels import is_pattern
from profnb.runs.opening import open_many
from profnb.runs.runs import Runs


def report(
    profile: Profile | Runs | PathLike,
    out: PathLike | None = None,
    *,
    baseline: Any = None,
    **options: Any,
) -> Path:
    """Write a report on a profile, many runs, a path or a pattern. The options are those of their `report`."""
    if isinstance(profile, Profile | Runs):
        run = profile
    else:
        run = open_many(profile) if isinstance(profile, str | os.PathLike) and is_pattern(profile) else open(profile)
    is_among_runs = isinstance(run, Runs) and (baseline in run or not isinstance(baseline, str | os.PathLike))
    if not (baseline is None or is_among_runs or isinstance(baseline, Profile)):
        baseline = open(baseline)
    return run.report(out, baseline=baseline, **options)
