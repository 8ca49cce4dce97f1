"""`profnb.report`, which takes paths as well as profiles."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from profnb.profile.opening import open
from profnb.profile.profile import Profile
from profnb.query.export import PathLike


def report(
    profile: Profile | PathLike,
    out: PathLike | None = None,
    *,
    baseline: Profile | PathLike | None = None,
    **options: Any,
) -> Path:
    """Write a report on a profile or its path. The options are those of `Profile.report`."""
    run = profile if isinstance(profile, Profile) else open(profile)
    base = baseline if baseline is None or isinstance(baseline, Profile) else open(baseline)
    return run.report(out, baseline=base, **options)
