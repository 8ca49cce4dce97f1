"""Like against like: serving steps are compared only with steps of the same kind and size."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from profnb.formats.llm_names import Role, kernel_role
from profnb.model.steps import ON_DEVICE
from profnb.model.units import counted
from profnb.query.baseline import Comparison
from profnb.query.scope import Scope

SERVING = "kind IN ('prefill', 'decode', 'mixed')"
#: Steps with prompts are of one size if their numbers of tokens differ by about this factor at most.
SIMILAR_TOKENS = 1.1
#: What steps must share, and what that is called. The first in which the sides share any step is used.
LIKENESSES = ((["kind", "size"], "kind and size (batch, or tokens of prompts)"), (["kind"], "kind"))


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
                return LikeSteps(note="" if "size" in columns else "The sides' steps differ in size (batch or tokens).")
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
    """Judged by one rank, and first by its kernels' names, which spares a training job the search for its layers."""
    names = scope.store.arrow("SELECT DISTINCT name FROM kernel WHERE name NOT NULL", ranks=scope.ranks[0])["name"]
    trains = any(kernel_role(name) & (Role.GRADIENT | Role.OPTIMIZER) for name in names.to_pylist())
    if trains or not scope.store.has_times:
        return False
    return len(scope.store.arrow(f"SELECT 1 {scope.rows('step')} AND {SERVING} LIMIT 1", ranks=scope.ranks[0])) > 0


def _loads(scope: Scope) -> pd.DataFrame:
    """Ranks wait for each other, so a step has the `kind` and `size` of its fullest rank."""
    size = f"if(kind = 'decode' OR tokens IS NULL, batch, round(ln(greatest(tokens, 1)) / ln({SIMILAR_TOKENS})))"
    steps = scope.store.query(
        f"""SELECT step, kind, {size} AS size, found_by {scope.rows("step")}
        QUALIFY row_number() OVER (PARTITION BY step ORDER BY tokens DESC, rank) = 1""",
        ranks=scope.ranks,
    )
    # A step that is found in the kernels lasts until the next, so the capture's last one lacks its gap.
    is_cut_short = steps["found_by"].isin(ON_DEVICE) & (steps["step"] == max(scope.store.step_ids(scope.ranks)))
    return steps[~is_cut_short] if len(steps) > 2 else steps
