"""What every public analysis has in common: declared columns, and notes on what its answer leaves out."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import pandas as pd

from profnb.model.units import counted
from profnb.query import docstrings
from profnb.store import Store
from profnb.store.selection import named

F = TypeVar("F", bound=Callable[..., pd.DataFrame])
#: Every analysis, by the name that it has in `Profile`.
ANALYSES: dict[str, Callable[..., pd.DataFrame]] = {}
#: Rows of device work always matter. Those of other tables do from this part of a rank's rows on.
NOTABLE_LOSS = 0.01
LOST = {"kernel": "kernel", "comm_op": "communication op"}


def analysis(function: F) -> F:
    """Mark `function(store, ...)` as a public analysis.

    The `Columns:` section of its docstring is the one place that says what its columns mean. Its frames get the
    `attrs` `analysis`, `origin_ns`, `notes`, and `warnings`: those of the notes that say that data is left out.
    """

    @functools.wraps(function)
    def wrapper(store: Store, *args: Any, **kwargs: Any) -> pd.DataFrame:
        damage = -1
        while damage != Store.damage_count:  # no part of an answer may rest on a rank that another part leaves out
            damage = Store.damage_count
            frame = function(store, *args, **kwargs)
        others = {_store_in(value) for value in (*args, *kwargs.values())} - {None, store}
        warnings = list(left_out(store))
        warnings += [f"In {other.name}: {text}" for other in others if other for text in left_out(other)]
        frame.attrs |= {"analysis": function.__name__, "origin_ns": store.origin_ns, "warnings": warnings}
        return noted(frame, *warnings, *store.registry.notes)

    ANALYSES[function.__name__] = wrapper
    return cast(F, wrapper)


def _store_in(value: Any) -> Store | None:
    store = getattr(value, "_store", value)
    return store if isinstance(store, Store) else None


def noted(frame: pd.DataFrame, *notes: str) -> pd.DataFrame:
    """The frame, with more `attrs["notes"]`."""
    frame.attrs["notes"] = list(dict.fromkeys([*frame.attrs.get("notes", ()), *filter(None, notes)]))
    return frame


def covering(frame: pd.DataFrame, store: Store, ranks: Iterable[int], table: str, what: str) -> pd.DataFrame:
    """The frame, with a note if some of the chosen ranks, but not all, lack the table that it rests on."""
    chosen, having = set(ranks), set(store.ranks_with(table))
    if chosen & having and chosen - having:
        covered, lacking = named("rank", chosen & having), named("rank", chosen - having)
        return noted(frame, f"This covers only {covered}: {lacking} recorded no {what}.")
    return frame


def left_out(store: Store) -> Iterator[str]:
    """A sentence for each kind of data that is missing from the answers, as far as it has been read."""
    if store.damaged:
        reason = store.without_location(next(iter(store.damaged.values())))
        yield f"Left out: {named('rank', store.damaged)}, which cannot be read. {reason}"
    by_table = defaultdict(list)
    for loss in store.losses():
        is_notable = loss.table != "task" and loss.rows >= NOTABLE_LOSS * loss.total  # tasks repeat the kernels
        if loss.table in (*LOST, "lost_work") or is_notable:
            by_table[loss.table].append(loss)
    for table, losses in sorted(by_table.items()):
        rows, ranks = sum(loss.rows for loss in losses), named("rank", {loss.rank for loss in losses})
        if table == "lost_work":
            yield f"Left out: {counted(rows, 'step')} of {ranks} whose device records are lost."
        else:
            what = counted(rows, LOST.get(table, f"{table} row"))
            share = rows / sum(loss.total for loss in losses)
            yield f"Left out: {what} of {ranks} ({share:.1%}) without usable times. See run.problems()."


@functools.cache
def meanings(name: str) -> dict[str, str]:
    """What each column of an analysis means, from lines such as `count, total_ns: calls and their time`."""
    return {column: entry.meaning for entry in docstrings.columns(ANALYSES[name]) for column in entry.names}
