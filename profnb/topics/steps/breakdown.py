"""Where the time of each step went."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.model.sqltext import integers
from profnb.store import Selection, Store, remembered
from profnb.store.selection import choose, is_all

if TYPE_CHECKING:
    import pandas as pd


def chosen_steps(profile: Store, steps: Selection) -> list[int] | None:
    """Like `pick_steps`, but a capture without steps has step 0."""
    return None if is_all(steps) else choose(steps, profile.step_ids or [0], "step")


def among(column: str, ids: list[int] | None) -> str:
    return "true" if ids is None else f"{column} IN ({integers(ids)})"


@remembered
def step_breakdown(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Where each step's time went, one row per rank and step. Device work belongs to the step that launched it.

    A capture without steps is one step, 0; `profnb.open(path, step="name")` makes steps of a range or host op.
    `preparing_ns + compute_ns + exposed_comm_ns + free_ns + remainder_ns` is `step_ns`.

    Columns:
        rank, step: the key.
        step_ns: the step's length on the host.
        compute_ns, comm_ns: time in which a kernel, or a communication op, ran.
        overlap_ns, exposed_comm_ns: communication with and without a kernel beside it.
        free_ns: neither ran, between the step's first and last device work.
        preparing_ns: from the step's start to its first device work.
        remainder_ns: from its last device work to its end; negative if the device finished later.
        bubble_ns: the part of `exposed_comm_ns` in which only sends and receives ran.
        backlog_ns: the part of `preparing_ns` before the device had finished earlier steps.
        start_ns: the step's start.
    """
    profile.need_times()
    query = f"""SELECT * EXCLUDE (start_ns), start_ns FROM step_time
        WHERE {among("step", chosen_steps(profile, steps))} ORDER BY rank, step"""
    return profile.query(query, ranks=ranks)
