"""`profnb.open_many`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from profnb import profile
from profnb.errors import ProfnbError, ProfnbWarning
from profnb.profile.opening import PathLike
from profnb.runs.collection import Collection, Run, in_parallel, left_out
from profnb.runs.labels import Entry, entries_of, is_pattern, natural_order
from profnb.runs.runs import Runs
from profnb.store.run_folders import SeveralRuns


def open_many(
    paths: PathLike | Iterable[PathLike] | Mapping[Any, PathLike | Iterable[PathLike]],
    *,
    warm_up: int = 0,
    executor: Any = None,
    **options: Any,
) -> Runs:
    """Open several runs, to ask each question of all of them. One that cannot be read is named in a warning.

    Args:
        paths: a pattern such as `bench/{impl}_b{batch}`, whose fields become label columns (numbers, if they are).
            Or a glob, a folder of runs, a list of paths, or a dict of labels to paths; the label is then `run`.
        warm_up: leave out this many first steps of each run, from every analysis that takes `steps`. In a run
            without steps, leave this many first calls of each kernel out of the operator statistics.
        executor: a Dask `distributed.Client` that reads the runs, in place of threads.
        options: for `profnb.open`, such as `step` or `capture`.
    """

    def opened(entry: Entry) -> Run:
        return Run(entry.name, entry.labels, profile.open(entry.path, executor=executor, **options)._store)

    entries = entries_of(paths)
    results = in_parallel(opened, entries, "Opening", executor)
    if isinstance(paths, str | os.PathLike) and not is_pattern(paths) and isinstance(results[0], SeveralRuns):
        entries = entries_of(sorted(results[0].folders, key=lambda folder: natural_order(folder.name)))
        results = in_parallel(opened, entries, "Opening", executor)
    runs = [result for result in results if isinstance(result, Run)]
    if not runs:
        raise ProfnbError(f"No run can be read. {results[0]}")
    unreadable = {
        entry.name: _without_location(str(result), entry)
        for entry, result in zip(entries, results, strict=True)
        if not isinstance(result, Run)
    }
    for text in left_out(unreadable):
        warnings.warn(text, ProfnbWarning, stacklevel=2)
    return Runs(Collection(runs, unreadable)).without_warm_up(warm_up)


def _without_location(reason: str, entry: Entry) -> str:
    """Reasons are shown in views and reports, which never tell where a run lies."""
    for path in entry.path if isinstance(entry.path, list | tuple) else [entry.path]:
        if isinstance(path, str | os.PathLike):
            location = os.path.abspath(os.path.expanduser(path))
            reason = reason.replace(location, os.path.basename(location))
    return reason
