"""Labelled stores: choosing among them, working on all in parallel, and putting their frames together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeVar

import pandas as pd

from profnb.errors import ProfnbError
from profnb.model.units import counted
from profnb.store import Store, engine
from profnb.store.progress import REFRESH_S, listener, progress

T = TypeVar("T")
R = TypeVar("R")
MOST_THREADS = 8
#: With Dask, threads only wait for the workers.
DASK_THREADS = 32
MOST_NAMED = 4
MOST_NOTES = 6
VERDICTS = ("summary", "slowdown")


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    labels: dict[str, Any]
    store: Store


@dataclass(frozen=True)
class Collection:
    """`unreadable` has the reason for each run that did not open."""

    runs: list[Run]
    unreadable: dict[str, str]
    warm_up: int = 0

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    @property
    def fields(self) -> list[str]:
        """The names of the label columns."""
        return list(self.runs[0].labels)

    # Choosing

    def label(self, name: Any, what: str) -> str:
        if name not in self.fields:
            raise ProfnbError(f"{what}={name!r} is not a label of these runs. Use one of: {', '.join(self.fields)}.")
        return name

    def having(self, labels: Mapping[str, Any]) -> list[Run]:
        """The runs with these labels, each a value or a list of values."""
        wanted = {
            self.label(name, "label"): list(value) if pd.api.types.is_list_like(value) else [value]
            for name, value in labels.items()
        }
        return [run for run in self if all(run.labels[name] in values for name, values in wanted.items())]

    def only(self, runs: list[Run], what: object) -> Collection:
        if not runs:
            raise ProfnbError(f"No run fits {what!r}. See runs.labels.")
        return replace(self, runs=runs)

    def find(self, key: Any) -> Run:
        """By name, by labels (a value, a tuple or a dict) or by position. Of numbers, a label comes first."""
        if isinstance(key, Mapping):
            found = self.having(key)
        else:
            values = key if isinstance(key, tuple) else (key,)
            found = [run for run in self if run.name == key or tuple(run.labels.values()) == values]
        if not found and isinstance(key, Integral) and -len(self.runs) <= int(key) < len(self.runs):
            could_be_label = not any(isinstance(label, str) for label in self.runs[0].labels.values())
            if int(key) <= 0 or len(self.fields) > 1 or not could_be_label:
                return self.runs[int(key)]
        if len(found) == 1:
            return found[0]
        if isinstance(key, str) and key in self.unreadable:
            raise ProfnbError(f"{key} cannot be read. {self.unreadable[key]}")
        outcome = f"fits {named(found)}" if found else f"is none of the runs {named(self.runs)}"
        raise ProfnbError(f"{key!r} {outcome}. Give a run's name or its {', '.join(self.fields)}; see runs.labels.")

    def baselines(self, baseline: Any) -> Callable[[Run], Store]:
        """The baseline of each run: a profile, a key for `find`, or a dict of the labels in which it differs."""
        if isinstance(store := getattr(baseline, "_store", baseline), Store):
            return lambda _run: store
        if not isinstance(baseline, Mapping):
            found = self.find(baseline).store
            return lambda _run: found
        others = [name for name in self.fields if name not in baseline]
        candidates = self.only(self.having(baseline), baseline)
        by_others = {tuple(run.labels[name] for name in others): run for run in candidates}

        def counterpart(run: Run) -> Store:
            if (match := by_others.get(tuple(run.labels[name] for name in others))) is None:
                raise ProfnbError(f"No run with {dict(baseline)} has the same {', '.join(others)}.")
            return match.store

        return counterpart

    # Working

    def frames(self, work: Callable[[Run], pd.DataFrame]) -> tuple[dict[Run, pd.DataFrame], dict[str, str]]:
        """The frames of the runs that answer, and the reasons of those that do not. If none answers, it raises."""
        results = in_parallel(work, self.runs, "Reading", self.runs[0].store.executor)
        outcomes = dict(zip(self.runs, results, strict=True))
        frames = {run: frame for run, frame in outcomes.items() if not isinstance(frame, ProfnbError)}
        if not frames:
            raise results[0]  # type: ignore[misc]
        failed = {run.name: run.store.without_location(str(why)) for run, why in outcomes.items() if run not in frames}
        return frames, self.unreadable | failed

    def together(self, work: Callable[[Run], pd.DataFrame]) -> pd.DataFrame:
        """Each run's frame, one below another, behind the label columns."""
        return self.stacked(*self.frames(work))

    def stacked(self, frames: dict[Run, pd.DataFrame], failed: dict[str, str]) -> pd.DataFrame:
        """A column that has a label's name gets `own_` before it."""
        rows = _concatenated(list(frames.values())).rename(columns={name: f"own_{name}" for name in self.fields})
        labels = pd.DataFrame([run.labels for run in frames])
        labels = labels.loc[labels.index.repeat([len(frame) for frame in frames.values()])]
        whole = pd.concat([labels.reset_index(drop=True), rows], axis=1)
        warnings = [*left_out(failed), *_merged(frames, "warnings")]
        whole.attrs = {
            "analysis": next(iter(frames.values())).attrs.get("analysis"),
            "labels": self.fields,
            "origin_ns": min(run.store.origin_ns for run in frames),
            "origins_ns": [(*run.labels.values(), run.store.origin_ns) for run in frames],
            "left_out": list(failed),
            "warnings": warnings,
            **_verdicts(frames),
            "notes": list(dict.fromkeys([*warnings, *_merged(frames, "notes")])),
        }
        return whole


def in_parallel(work: Callable[[T], R], items: Sequence[T], label: str, executor: Any) -> list[R | ProfnbError]:
    """The result or the error of each. An interrupt stops those that have not begun."""

    def attempt(item: T) -> R | ProfnbError:
        listener.set(lambda _text: None)  # the count of runs is the only progress shown
        try:
            return work(item)
        except ProfnbError as error:
            return error

    pool = ThreadPoolExecutor(DASK_THREADS if executor else min(engine.CORES, MOST_THREADS), "profnb-runs")
    try:
        futures = [pool.submit(attempt, item) for item in items]
        with progress(label, len(items), "runs") as update:
            while pending := wait(futures, REFRESH_S).not_done:
                update(len(items) - len(pending))
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def named(runs: Sequence[Run | str]) -> str:
    names = [run if isinstance(run, str) else run.name for run in runs]
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def left_out(failed: Mapping[str, str]) -> list[str]:
    """Sentences that name every run that gave no answer, the first few with their reasons."""
    sentences = [f"Left out: {name}. {reason}" for name, reason in list(failed.items())[:MOST_NAMED]]
    if rest := list(failed)[MOST_NAMED:]:
        sentences.append(f"Also left out: {', '.join(rest)}.")
    return sentences


def _verdicts(frames: dict[Run, pd.DataFrame]) -> dict[str, Any]:
    """The `summary` and `slowdown` of comparisons, each by the run's name."""
    kept = {
        name: {run.name: frame.attrs[name] for run, frame in frames.items() if name in frame.attrs} for name in VERDICTS
    }
    return {name: by_run for name, by_run in kept.items() if by_run}


def _merged(frames: dict[Run, pd.DataFrame], kind: str) -> list[str]:
    """The runs' notes or warnings, each said once, with the runs that it is about."""
    runs_by_text = defaultdict(list)
    for run, frame in frames.items():
        for text in frame.attrs.get(kind, ()):
            runs_by_text[text].append(run)
    texts = [text if len(runs) == len(frames) else f"In {named(runs)}: {text}" for text, runs in runs_by_text.items()]
    if len(texts) <= MOST_NOTES:
        return texts
    rest = list(dict.fromkeys(run for runs in list(runs_by_text.values())[2:] for run in runs))
    noun = kind.removesuffix("s")
    return [*texts[:2], f"There are {counted(len(texts) - 2, f'more {noun}')}, in the results of {named(rest)}."]


def _concatenated(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Integers stay exact where only some of the frames have their column."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    everywhere = set.intersection(*(set(frame.columns) for frame in frames))

    def nullable(frame: pd.DataFrame) -> pd.DataFrame:
        partial = [name for name in frame if name not in everywhere and pd.api.types.is_integer_dtype(frame[name])]
        return frame.astype(dict.fromkeys(partial, "Int64")) if partial else frame

    return pd.concat(map(nullable, frames), ignore_index=True)
