"""`run.steps`."""

from __future__ import annotations

import pandas as pd

from profnb.model.steps import ON_DEVICE, PROFILER, WHOLE_CAPTURE
from profnb.query.analysis import analysis, noted
from profnb.store import Store, remembered

UNDIVIDED = "Nothing marks steps and nothing repeats, so the capture counts as one step. See open(path, step=...)."
TILED = "Each lasts until the next one starts. A step that the capture cuts off is left out."


@analysis
@remembered
def steps(store: Store) -> pd.DataFrame:
    """The steps of each rank: the profiler's or, where it recorded none, those that were found.

    Columns:
        rank, step: the key. Ranks that work together have the same number for a step.
        kind: `train`, `prefill`, `decode` or `mixed`, where known.
        batch, tokens: the requests and tokens that it works on, where known.
        start_ns, dur_ns: its time.
        found_by: what marks it, such as `profiler`, `vLLM ranges`, `passes of the model` or `whole capture`.
    """
    frame = store.query("SELECT rank, step, kind, batch, tokens, start_ns, dur_ns, found_by FROM step ORDER BY ALL")
    return noted(frame, *(_how(found_by, store) for found_by in frame["found_by"].unique()))


def _how(found_by: str, store: Store) -> str:
    if found_by == PROFILER or store.settings.step not in (None, True):
        return ""
    if found_by == WHOLE_CAPTURE:
        return UNDIVIDED
    return f"The steps were found from {found_by}. {TILED if found_by in ON_DEVICE else ''}".strip()
