"""Like against like: serving steps are compared only with steps of the same kind and size."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from profnb.model.units import counted
from profnb.query.baseline import Comparison
from profnb.query.scope import Scope

SERVING = "kind IN ('prefill', 'decode', 'mixed')"
#: What steps must share, and what that is called. The first in which the sides share any step is used.
LIKENESSES = (
    (["kind", "batch", "tokens"], "kind, batch and tokens"),
    (["kind", "batch"], "kind and batch"),
    (["kind"], "kind"),
)


class LikeSteps(NamedTuple):
    """For each side, the group of each step that is compared; None where all steps are alike."""

    groups: tuple[pd.Series | None, pd.Series | None] = (None, None)
    note: str = ""

    @staticmethod
    def of(comparison: Comparison) -> LikeSteps:
        if not all(map(_serves, comparison.sides)):
            return LikeSteps()
        steps = pd.concat([_loads(scope).assign(side=side) for side, scope in enumerate(comparison.sides)])
        for columns, likeness in LIKENESSES:
            steps["like"] = steps.groupby(columns, dropna=False).ngroup().to_numpy()
            if steps["like"].nunique() == 1:
                return LikeSteps(note="" if len(columns) == 3 else f"The steps are alike only in their {likeness}.")
            shared = steps[(steps.groupby("like")["side"].transform("nunique") == 2).to_numpy()]
            if len(shared):
                now, base = (shared[shared["side"] == side].set_index("step")["like"] for side in (0, 1))
                note = f"Steps are compared with steps of the same {likeness}, in this run's proportions."
                if len(shared) < len(steps):
                    here, there = (
                        int((steps["side"] == side).sum()) - len(kept) for side, kept in enumerate((now, base))
                    )
                    note += f" Left out for lack of any: {counted(here, 'step')} here and {there:,} in the baseline."
                return LikeSteps((now, base), note)
        return LikeSteps(note="The sides have no kind of step in common, so unlike steps are compared.")


def _serves(scope: Scope) -> bool:
    """Judged by one rank, so that the kinds of a large training job's steps need not be worked out."""
    if not scope.store.has_times:
        return False
    return len(scope.store.arrow(f"SELECT 1 {scope.rows('step')} AND {SERVING} LIMIT 1", ranks=scope.ranks[0])) > 0


def _loads(scope: Scope) -> pd.DataFrame:
    """Ranks wait for each other, so a step is as large as on its fullest rank."""
    return scope.store.query(
        f"""SELECT step, if(count(DISTINCT kind) > 1, 'mixed', min(kind)) AS kind, max(batch) AS batch,
            max(tokens) AS tokens {scope.rows("step")} GROUP BY step""",
        ranks=scope.ranks,
    )
