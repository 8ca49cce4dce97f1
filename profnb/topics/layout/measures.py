"""A mean step of each rank, beside its place in the layout."""

from __future__ import annotations

import pandas as pd

from profnb.model.ranks import DIMENSIONS
from profnb.query.analysis import analysis, noted
from profnb.query.arguments import group_names, one_of
from profnb.store import Selection, Store
from profnb.topics.communication.waiting import with_waiting
from profnb.topics.kernels.mfu import mfu
from profnb.topics.layout.ranks import ranks as rank_table
from profnb.topics.layout.ranks import same_work
from profnb.topics.steps.breakdown import step_breakdown

MEASURES = {
    "compute_ns": "Compute",
    "step_ns": "Step time",
    "comm_ns": "Communication",
    "exposed_comm_ns": "Exposed communication",
    "overlap_ns": "Overlap",
    "bubble_ns": "Pipeline bubble",
    "free_ns": "Free",
    "preparing_ns": "Preparing",
    "wait_ns": "Waiting in collectives",
    "transfer_ns": "Transfer in collectives",
    "mfu": "MFU",
}


@analysis
def layout(
    profile: Store,
    measure: str = "compute_ns",
    ranks: Selection = None,
    steps: Selection = None,
    *,
    by: str | list[str] | None = None,
) -> pd.DataFrame:
    """A measure of the mean step, one row per rank or, with `by="pp"` and the like, per group of ranks.

    `measure` is a time of `step_breakdown` or `wait_breakdown`, or `mfu`.

    Columns:
        rank, host, tp, pp, dp, ep, cp: as in `run.ranks`.
        compute_ns: the measure, averaged over the steps. Another measure has its own name here.
        excess_share: how far the measure lies above its median over the ranks that do the same work.
        ranks: with `by`, how many there are; the measure is their mean.
    """
    one_of(measure, MEASURES, "measure")
    rows = mfu(profile, ranks, steps) if measure == "mfu" else step_breakdown(profile, ranks, steps)
    notes = rows.attrs["notes"]
    if measure not in rows:
        rows = with_waiting(profile, rows)
    places = rank_table(profile)
    means = rows[measure].astype(float).groupby(rows["rank"]).mean()
    frame = places[["rank", "host", *DIMENSIONS]].merge(means.reset_index(), on="rank")
    if by is None:
        usual = frame[measure].groupby(frame["rank"].map(same_work(profile))).transform("median")
        frame["excess_share"] = frame[measure] / usual.where(usual != 0) - 1
    else:
        groups = frame.groupby(group_names(by, ["host", *DIMENSIONS]), dropna=False)
        frame = groups.agg(ranks=("rank", "size"), **{measure: (measure, "mean")}).reset_index()
    return noted(frame, *places.attrs.get("notes", ()), *notes)


def sizes(places: pd.DataFrame) -> str:
    """`2 pp × 4 dp`: as many along each dimension as these rows show."""
    counts = {name: places[name].nunique() for name in ("pp", "dp", "cp", "tp")}
    text = " × ".join(f"{count:,} {name}" for name, count in counts.items() if count > 1)
    if (experts := places["ep"].nunique()) > 1:
        return f"{text}, {experts:,} ep" if text else f"{experts:,} ep"
    return text
