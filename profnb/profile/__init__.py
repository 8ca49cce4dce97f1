"""The one entry object. Each area binds its analyses, plots and views in a module of its own."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from profnb.errors import ProfnbError
from profnb.model.units import counted
from profnb.profile import communication, diagnosis, efficiency, epochs, operators, sharing, timeline
from profnb.store.cache import Cache, parse_size
from profnb.store.registry import Registry
from profnb.store.settings import Settings
from profnb.topics.overview import contents as overview
from profnb.topics.tables import BUILDERS

PathLike = str | os.PathLike[str]


class Plots(operators.Plots, timeline.Plots, communication.Plots, diagnosis.Plots, efficiency.Plots, epochs.Plots):
    """Charts: each method returns a plotly Figure."""


class Views(operators.Views, timeline.Views, communication.Views, diagnosis.Views, efficiency.Views, epochs.Views):
    """Widgets: each has a `frame` of the data on screen."""


class Profile(
    operators.Analyses,
    timeline.Analyses,
    communication.Analyses,
    diagnosis.Analyses,
    efficiency.Analyses,
    epochs.Analyses,
    sharing.Analyses,
):
    """An opened capture. Analyses return frames, `plot` has the charts and `view` the widgets."""

    ranks = property(overview.ranks)
    captures = property(overview.captures)
    find_rank = overview.find_rank
    missing = overview.missing
    problems = overview.problems

    @property
    def plot(self) -> Plots:
        return Plots(self)

    @property
    def view(self) -> Views:
        return Views(self)

    def __repr__(self) -> str:
        facts = [counted(len(self.registry), "rank")]
        if self.registry.problems:
            facts.append(f"{counted(len(self.registry.problems), 'file')} left out")
        if others := len(self.registry.captures) - 1:
            facts.append(counted(others, "other capture"))
        return f"<Profile {self.name}: {', '.join(facts)}>"

    def _ipython_display_(self) -> None:
        self.view.overview()._ipython_display_()

    def _repr_html_(self) -> str:
        view = self.view.overview()
        view.settle()
        return view._repr_html_()


def open(
    path: PathLike | Iterable[PathLike],
    *,
    capture: int = -1,
    step: str | None = None,
    memory_limit: str | None = None,
    executor: Any = None,
) -> Profile:
    """Open a profile. Little is read until a question needs it, and nothing in it is ever changed.

    Args:
        path: a file, a rank folder, a run folder, or a list of them.
        capture: which one, where ranks were captured several times (see `run.captures`); -1 is the newest.
        step: the name of an MSTX range or host op that stands for a step, as in inference.
        memory_limit: such as "2GB"; work beyond it spills to the cache folder.
        executor: a Dask `distributed.Client` that runs the work on each rank, in place of threads.
    """
    try:
        given = [path] if isinstance(path, (str, os.PathLike)) else list(path)
        paths = [Path(os.path.abspath(os.path.expanduser(one))) for one in given if os.fspath(one)]
    except (TypeError, ValueError):
        paths = []
    if not paths:
        raise ProfnbError(f"path={path!r} names nothing. Give a file or folder, or a list of them.")
    limit = parse_size(memory_limit, "memory_limit") if memory_limit else None
    if executor is not None and not hasattr(executor, "submit"):
        raise ProfnbError(f"executor={executor!r} cannot run work. Give a distributed.Client.")
    cache = Cache.default()
    profile = Profile(Registry(paths, capture, cache), Settings(cache, BUILDERS, limit, step), executor)
    if step:
        _ = profile.step_ids  # refuses an unknown name
    return profile
