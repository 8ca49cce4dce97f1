"""Leaving out the start of each run."""

from __future__ import annotations

from typing import Any

from profnb.errors import ProfnbError
from profnb.model.units import counted
from profnb.query.scope import Scope
from profnb.store import Selection, Store


def after_warm_up(store: Store, warm_up: int, ranks: Selection = None, steps: Selection = None) -> dict[str, Any]:
    """The argument of `op_stats` that leaves out the first steps or, without steps, each kernel's first calls."""
    if not warm_up:
        return {}
    if not store.has_steps(ranks):
        return {"skip_first": warm_up}
    every = Scope.of(store, ranks, steps).step_ids
    if len(every) <= warm_up:
        raise ProfnbError(f"{store.name} has only {counted(len(every), 'step')}. Give a smaller warm_up.")
    return {"steps": every[warm_up:]}


def warm_selection(
    store: Store, base: Store | None, warm_up: int, ranks: Selection, steps: Selection
) -> dict[str, Any]:
    """The arguments for a view of one run, or of a pair, without their warm-up steps."""

    def steps_of(side: Store) -> Selection:
        return after_warm_up(side, warm_up, ranks, steps).get("steps", steps)

    against = {} if base is None else {"baseline": base, "base_steps": steps_of(base)}
    return {"ranks": ranks, "steps": steps_of(store), **against}


def warm_up_note(warm_up: int, arguments: dict[str, Any]) -> str:
    """What the result of `after_warm_up` leaves out."""
    if "steps" in arguments:
        return f"Left out as warm-up: the first {counted(warm_up, 'step')}."
    return f"Left out as warm-up: the first {counted(warm_up, 'call')} of each kernel." if arguments else ""
