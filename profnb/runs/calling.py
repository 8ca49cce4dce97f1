"""An analysis of one run as an analysis of many."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from profnb.query.analysis import noted
from profnb.runs.collection import Collection, Run
from profnb.runs.warm_up import after_warm_up, warm_up_note
from profnb.store import Store
from profnb.topics.compare.compare import compare

Analysis = Callable[..., pd.DataFrame]


def for_each_run(runs: Collection, analysis: Analysis, /, *args: Any, **kwargs: Any) -> Callable[[Run], pd.DataFrame]:
    """A function that calls the analysis on one run, with that run's baseline and without its warm-up."""
    signature = inspect.signature(analysis)
    given = signature.bind(None, *map(_reusable, args), **{name: _reusable(value) for name, value in kwargs.items()})
    kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
    positional = [value for name, value in given.arguments.items() if kinds[name] is inspect.Parameter.POSITIONAL_ONLY]
    if positional:  # SQL, whose keywords are the user's own
        return lambda run: analysis(run.store, *given.args[1:], **given.kwargs)

    named: dict[str, Any] = {}
    for name, value in list(given.arguments.items())[1:]:
        named |= value if kinds[name] is inspect.Parameter.VAR_KEYWORD else {name: value}
    if analysis is compare and all(named.get(name) is None for name in ("baseline", "base_ranks", "base_steps")):
        named["baseline"] = runs.runs[0].store
    baseline_of = None if named.get("baseline") is None else runs.baselines(named["baseline"])
    takes_any = inspect.Parameter.VAR_KEYWORD in kinds.values()

    def warm(store: Store) -> dict[str, Any]:
        if "steps" not in kinds:
            return {}
        wanted = after_warm_up(store, runs.warm_up, named.get("ranks"), named.get("steps"))
        return {name: value for name, value in wanted.items() if name in kinds or takes_any}

    def answer(run: Run) -> pd.DataFrame:
        left_out = warm(run.store)
        arguments = named | left_out
        if baseline_of:
            arguments["baseline"] = baseline_of(run)
            if named.get("base_steps") is None and "steps" in (of_base := warm(arguments["baseline"])):
                arguments["base_steps"] = of_base["steps"]
        note = warm_up_note(runs.warm_up, left_out)
        if runs.warm_up and "steps" in kinds and not left_out:
            note = "This result includes the warm-up."
        return noted(analysis(run.store, **arguments), note)

    return answer


def _reusable(value: Any) -> Any:
    """Each run reads the arguments anew, which would use up an iterator."""
    return list(value) if isinstance(value, Iterator) else value
