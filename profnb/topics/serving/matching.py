"""The steps of two serving runs that can be set against each other."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.formats.llm_names import Role, kernel_role
from profnb.model.units import counted
from profnb.query.baseline import Comparison
from profnb.query.scope import Scope

#: Steps with prompts are alike if their numbers of tokens differ by about this factor at most.
SIMILAR_TOKENS = 1.1
KEYS = ["kind", "size"]


def like_against_like(comparison: Comparison) -> tuple[Comparison, list[str]]:
    """The comparison with the same mix of steps on both sides, and notes on what that leaves out.

    It keeps one kind of step, decode if both sides have it, and as many steps of each size on either side.
    Steps that are not those of a server stay as they are.
    """
    now, base = (_sized_steps(scope) for scope in comparison.sides)
    if now.empty or base.empty:
        return comparison, []
    counts = pd.concat([steps.groupby(KEYS).size() for steps in (now, base)], axis=1, join="inner").min(axis=1)
    if counts.empty:
        return comparison, ["The runs have no steps of the same kind and size, so their work differs too."]
    by_kind = counts.groupby("kind").sum()
    kind = "decode" if "decode" in by_kind else by_kind.idxmax()
    sizes = counts[kind]
    kept = [_spread_over(steps[steps["kind"] == kind], sizes) for steps in (now, base)]
    if [len(steps) for steps in kept] == [len(now), len(base)]:
        return comparison, []

    same = "batch" if kind == "decode" else "number of tokens"
    notes = [
        f"Like is set against like: {counted(len(kept[0]), f'{kind} step')} of {len(now)}, against {len(kept[1])} of "
        f"the baseline's {len(base)} with the same {same}.",
        *(_change_of(other, now, base) for other in by_kind.index if other != kind),
    ]
    return Comparison(comparison.now._replace(steps=kept[0]), comparison.base._replace(steps=kept[1])), notes


def _sized_steps(scope: Scope) -> pd.DataFrame:
    """The serving steps, each with the `kind` and `size` that its busiest rank has."""
    if not scope.store.has_times or _trains(scope):
        return pd.DataFrame()
    size = f"if(kind = 'decode', batch, round(ln(greatest(tokens, 1)) / ln({SIMILAR_TOKENS})))"
    return scope.store.query(
        f"""SELECT step, kind, coalesce({size}, -1) AS size, dur_ns {scope.rows("step")}
            AND kind IN ('prefill', 'decode', 'mixed')
        QUALIFY row_number() OVER (PARTITION BY step ORDER BY tokens DESC, rank) = 1 ORDER BY step""",
        ranks=scope.ranks,
    )


def _trains(scope: Scope) -> bool:
    """From the names of one rank's kernels, which spares a training job the search for its layers."""
    names = scope.store.arrow("SELECT DISTINCT name FROM kernel WHERE name NOT NULL", ranks=scope.ranks[0])["name"]
    return any(kernel_role(name) & (Role.GRADIENT | Role.OPTIMIZER) for name in names.to_pylist())


def _spread_over(steps: pd.DataFrame, sizes: pd.Series) -> list[int]:
    """So many steps of each size, from all over the capture. With one size, there is no mix to keep."""
    kept: list[int] = []
    for size, count in sizes.items():
        ids = steps.loc[steps["size"] == size, "step"].to_numpy()
        kept += (ids if len(sizes) == 1 else ids[np.arange(count) * len(ids) // count]).tolist()
    return sorted(kept)


def _change_of(kind: str, now: pd.DataFrame, base: pd.DataFrame) -> str:
    medians = [steps[steps["kind"] == kind].groupby("size")["dur_ns"].median() for steps in (now, base)]
    paired = pd.concat(medians, axis=1, join="inner").sum()
    change = 100 * (paired.iloc[0] / max(paired.iloc[1], 1) - 1)
    return f'Like {kind} steps take {change:+.1f} %; steps="{kind}" compares those.'
