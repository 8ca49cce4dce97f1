"""The entry object for many runs. It gets its analyses from `Profile`, so none is listed here."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, overload

import pandas as pd

from profnb.errors import ProfnbWarning
from profnb.frames import with_units
from profnb.model.units import counted
from profnb.profile import Profile
from profnb.query.arguments import whole
from profnb.query.export import PathLike
from profnb.runs.calling import for_each_run
from profnb.runs.collection import Collection
from profnb.runs.summary import summary, trend
from profnb.store import Selection

if TYPE_CHECKING:
    from profnb.runs.chart import Plots
    from profnb.runs.view import RunsView

    Analyses = Profile  # which shows editors the methods that `_add_analyses` adds
else:
    Analyses = object

P = ParamSpec("P")


def _bind(function: Callable[Concatenate[Collection, P], pd.DataFrame]) -> Callable[Concatenate[Any, P], pd.DataFrame]:
    """A method that calls a function with the owner's runs, and warns of what is left out."""

    @functools.wraps(function)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> pd.DataFrame:
        frame = function(self._runs, *args, **kwargs)
        for text in frame.attrs["warnings"]:
            warnings.warn(text, ProfnbWarning, stacklevel=2)
        return with_units(frame)

    return method


class Runs(Analyses):
    """Labelled runs, from `profnb.open_many`.

    Every analysis of `Profile` is here, and returns the runs' frames as one, behind the label columns. Its `baseline`
    may be a profile, a run's name, or a dict such as `{"impl": "naive"}`, which sets each run against the one that
    has those labels and otherwise its own. `runs["fused", 8]`, `runs["fused_b8"]` and `runs[0]` give one `Profile`.
    """

    def __init__(self, runs: Collection) -> None:
        self._runs = runs

    @property
    def labels(self) -> pd.DataFrame:
        """The label columns, with a row for each run and its name as the index."""
        return pd.DataFrame([run.labels for run in self._runs], [run.name for run in self._runs])

    @property
    def unreadable(self) -> dict[str, str]:
        """The runs that did not open, each with the reason."""
        return dict(self._runs.unreadable)

    def select(self, **labels: Any) -> Runs:
        """The runs with these labels, each a value or a list of values."""
        return Runs(self._runs.only(self._runs.having(labels), labels))

    def without_warm_up(self, count: int) -> Runs:
        """The same runs, with `count` as the `warm_up` of `open_many`."""
        return Runs(replace(self._runs, warm_up=whole(count, "warm_up", 0)))

    def items(self) -> Iterator[tuple[str, Profile]]:
        """Each run's name and profile."""
        return ((run.name, Profile(run.store)) for run in self._runs)

    @overload
    def __getitem__(self, key: slice) -> Runs: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, key: Any) -> Profile: ...
    def __getitem__(self, key: Any) -> Profile | Runs:
        if isinstance(key, slice):
            return Runs(self._runs.only(self._runs.runs[key], key))
        return Profile(self._runs.find(key).store)

    def __iter__(self) -> Iterator[Profile]:
        return (profile for _, profile in self.items())

    def __contains__(self, name: object) -> bool:
        return any(run.name == name for run in self._runs)

    def __len__(self) -> int:
        return len(self._runs.runs)

    def _ipython_key_completions_(self) -> list[str]:
        return [run.name for run in self._runs]

    summary = _bind(summary)
    trend = _bind(trend)

    # What follows loads plotly or the widgets, which take long to import, only when it is used.

    @property
    def plot(self) -> Plots:  # type: ignore[override]
        """The charts across runs."""
        from profnb.runs.chart import Plots

        return Plots(self._runs)

    def view(  # type: ignore[override]
        self, *, x: str | None = None, color: str | None = None, baseline: Any = None, **options: Any
    ) -> RunsView:
        """A chart and a table across the runs. A click opens a run, or compares it with the baseline.

        Args:
            x, color: the labels for the chart's axis and lines.
            baseline: a run's name, or a dict of labels, as for the analyses.
        """
        from profnb.runs.view import RunsView

        return RunsView(self._runs, x=x, color=color, baseline=baseline, **options)

    def report(  # type: ignore[override]
        self,
        out: PathLike | None = None,
        *,
        baseline: Any = None,
        ranks: Selection = None,
        steps: Selection = None,
        anonymize: bool = False,
    ) -> Path:
        """Write one HTML file with the charts and tables across the runs, and return its path.

        With a `baseline`, it also says what changed in the runs that differ most from it. `anonymize` replaces host
        names, addresses and absolute paths.
        """
        from profnb.runs.report import report

        return report(self._runs, out, baseline, ranks, steps, anonymize)

    def __repr__(self) -> str:
        facts = [f"{counted(len(self), 'run')} by {', '.join(self._runs.fields)}"]
        if self._runs.unreadable:
            facts.append(f"{len(self._runs.unreadable):,} left out")
        return f"<Runs: {'; '.join(facts)}>"

    def _ipython_display_(self) -> None:
        self.view()._ipython_display_()


def _over_runs(method: Callable[..., pd.DataFrame]) -> Callable[..., pd.DataFrame]:
    """A method of `Profile` as one of `Runs`."""

    @functools.wraps(method)
    def of_runs(runs: Collection, /, *args: Any, **kwargs: Any) -> pd.DataFrame:
        return runs.together(for_each_run(runs, method.__wrapped__, *args, **kwargs))  # type: ignore[attr-defined]

    return _bind(of_runs)


def _is_analysis(method: Any) -> bool:
    is_bound = hasattr(method, "__wrapped__")
    return is_bound and inspect.signature(method).return_annotation in (pd.DataFrame, "pd.DataFrame")


def _add_analyses() -> None:
    for name, member in inspect.getmembers(Profile):
        if _is_analysis(member):
            setattr(Runs, name, _over_runs(member))
        elif isinstance(member, property) and member.fget and _is_analysis(member.fget):
            setattr(Runs, name, property(_over_runs(member.fget)))


_add_analyses()
