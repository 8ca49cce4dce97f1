"""The finding that some kernels could be quicker."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from profnb.query.case import Case, losing
from profnb.query.rule import Finding, Fix, listed


def quicker(
    case: Case, least_ns: pd.Series, title: str, detail: str, advice: str, variant: str = ""
) -> Iterator[Finding]:
    """`least_ns` is the bound for some of the busiest rank's kernels. `{types}` in the title stands for theirs."""
    kernels = case.kernels.loc[least_ns.dropna().index]
    rows = losing(kernels, kernels["dur_ns"] - least_ns, case.busiest)
    if rows.empty:
        return
    new_ns = case.on_all_ranks(least_ns[rows.index])
    types = rows["lost_ns"].groupby(type_names(rows)).sum().sort_values(ascending=False).index
    total = case.weighted(rows, rows["dur_ns"]).clip(upper=case.mean_step["compute_ns"])
    yield Finding(
        title.replace("{types}", listed(types, 2)),
        case.saved_by(new_ns)[[case.busiest]],
        f"They take {case.of_step(total)}. {detail}",
        advice,
        Fix(work_ns=new_ns),
        rows,
        basis="estimate",
        variant=variant,
    )


def type_names(kernels: pd.DataFrame) -> pd.Series:
    return kernels["op_type"].astype(object).fillna(kernels["name"].astype(object)).fillna("?")
