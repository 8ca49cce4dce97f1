"""Charging each lost nanosecond once, to its root cause."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.model.diagnosis import CAUSES
from profnb.model.units import duration
from profnb.topics.findings.rule import NOTABLE, Case, Finding
from profnb.topics.host.idle import idle_causes

LATE, UNEVEN, EXPOSED = "late rank", "uneven ranks", "exposed communication"
#: They say that a rank was slow but not why, so on a late rank they are only the symptom.
VAGUE = ("launch-bound host", "host pause", "unexplained idle")
#: They make communication take longer.
IN_TRANSFER = ("slow link", "retransmission", "pipeline bubble")
#: A late rank stays on the list if other findings leave this much of its delay unexplained.
UNEXPLAINED = 0.3
#: Lateness below this part of the exposed communication is listed as a part of it, not as its cause.
MINOR = 0.1


def settle(case: Case, found: list[Finding]) -> list[Finding]:
    """Take from each finding the time that a more specific one explains; drop those left with nothing."""
    before = [finding.cost for finding in found]
    by_rule = {finding.rule: finding for finding in found}
    late = {int(finding.costs.index[0]): finding for finding in found if finding.rule == LATE}
    delays = {rank: finding.cost for rank, finding in late.items()}
    exposed = by_rule.get(EXPOSED)
    if exposed and sum(delays.values()) < MINOR * exposed.cost:
        for finding in late.values():
            finding.part_of = EXPOSED
        late = {}
    causes = [
        finding
        for finding in found
        if finding.basis == "measured"
        and not finding.part_of
        and finding.rule not in (LATE, UNEVEN, EXPOSED, *VAGUE, *IN_TRANSFER)
    ]

    for cause in causes:
        leads = _excess(cause, list(late))
        if exposed and cause.rule in CAUSES:
            leads = leads.clip(lower=_charge_waiting(case, cause, exposed).reindex(leads.index, fill_value=0))
        for rank, finding in late.items():
            if (explained := min(finding.cost, leads.get(rank, 0))) >= 0.1 * delays[rank]:
                finding.costs = finding.costs - explained
                cause.evidence += f" It makes rank {rank} late for the others."
    for vague in (by_rule[name] for name in VAGUE if name in by_rule):
        excess = _excess(vague, list(late))
        for rank, finding in late.items():
            vague.costs[rank] -= min(finding.cost, excess[rank])

    if exposed:
        if late:
            # A rank that comes last waits for nobody: what the others have beyond its time is waiting.
            own = exposed.costs.reindex(list(late)).min()
            exposed.costs = exposed.costs - (exposed.costs - own).clip(0, sum(delays.values()))
        for other in (finding for finding in found if finding.rule in IN_TRANSFER):
            other.costs = other.costs.clip(upper=exposed.costs)
            exposed.costs = exposed.costs - other.costs.reindex(exposed.costs.index, fill_value=0)
        for part in (finding for finding in found if finding.part_of == EXPOSED):
            part.costs = part.costs.clip(upper=exposed.cost)

    kept = []
    for finding, was in zip(found, before, strict=True):
        is_spent = finding.rule == UNEVEN and LATE in by_rule
        if finding.cost < 0.99 * was:
            finding.evidence += f" {duration(was - finding.cost)} of this counts under the finding that causes it."
            is_spent |= not case.is_notable(finding.costs) or (
                finding.rule == LATE and finding.cost < UNEXPLAINED * was
            )
        if not is_spent:
            kept.append(finding)
    return kept


def _excess(finding: Finding, late: list[int]) -> pd.Series:
    """How much more a finding costs on each rank than on those that are on time."""
    others = finding.costs.drop(late, errors="ignore")
    return (finding.costs - (others.median() if len(others) else 0.0)).clip(lower=0)


def _charge_waiting(case: Case, cause: Finding, exposed: Finding) -> pd.Series:
    """In each step the ranks wait for the one that stalls longest. Move that waiting to the stall's finding.

    Returns the time per step by which each rank held the others up.
    """

    rows = case.shared(_idle_by_step)
    waits, lengths = (case.times.pivot(index="step", columns="rank", values=c) for c in ("exposed_comm_ns", "step_ns"))
    rows = rows[rows["cause"] == cause.rule].pivot(index="step", columns="rank", values="total_ns")
    stalls = rows.reindex_like(waits).to_numpy(float, na_value=0)
    waiting, slowest = waits.to_numpy(float, na_value=0), stalls.argmax(axis=1)[:, None]
    ahead = np.take_along_axis(stalls, slowest, 1) - stalls
    moved = np.minimum(ahead, waiting - np.take_along_axis(waiting, slowest, 1))
    moved[moved < NOTABLE * lengths.to_numpy(float, na_value=np.inf)] = 0
    per_step = moved.sum(axis=0) / case.step_counts
    exposed.costs = (exposed.costs - per_step).clip(lower=0)
    if (waited := (cause.costs + per_step).max() - cause.costs.max()) > 0.05 * cause.cost:
        cause.waited = waited
        cause.evidence += f" It strikes ranks at different steps, so waiting for them adds {duration(waited)} a step."
    return np.bincount(slowest[:, 0], moved.max(axis=1), len(per_step)) / case.step_counts


def _idle_by_step(case: Case) -> pd.DataFrame:
    return case.ask(idle_causes, per_rank=True, by_step=True).fillna({"step": 0})
