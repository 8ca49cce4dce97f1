"""Charging each lost nanosecond once, to its root cause."""

from __future__ import annotations

from profnb.analysis.findings.rule import Case, Finding
from profnb.model.units import duration

LATE, UNEVEN, EXPOSED = "late rank", "uneven ranks", "exposed communication"
#: They say that the host was slow but not why, so on a late rank they are only the symptom.
VAGUE = ("launch-bound host", "host pause", "unexplained idle")
#: They make communication take longer.
IN_TRANSFER = ("slow link", "retransmission", "pipeline bubble")
#: A late rank stays on the list if other findings leave this much of its delay unexplained.
UNEXPLAINED = 0.3


def settle(case: Case, found: list[Finding]) -> list[Finding]:
    """Take from each finding the time that a more specific one explains; drop those left with nothing."""
    measured = [finding for finding in found if finding.basis == "measured" and not finding.part_of]
    late = {int(finding.costs.index[0]): finding for finding in found if finding.rule == LATE}
    causes = [finding for finding in measured if finding.rule not in (LATE, UNEVEN, EXPOSED, *VAGUE, *IN_TRANSFER)]
    dropped = [finding for finding in found if finding.rule == UNEVEN and late]
    before = {id(finding): finding.cost for finding in found}

    for rank, finding in late.items():
        delay = finding.cost
        for cause in causes:
            if (explained := min(finding.cost, _excess(cause, rank, late))) >= 0.1 * delay:
                finding.costs = finding.costs - explained
                cause.evidence += f" It makes rank {rank} late: other ranks wait {duration(explained)} a step for it."
        for vague in (other for other in measured if other.rule in VAGUE and rank in other.costs.index):
            vague.costs[rank] -= min(finding.cost, _excess(vague, rank, late))
        if finding.cost < UNEXPLAINED * delay:
            dropped.append(finding)

    for exposed in (finding for finding in found if finding.rule == EXPOSED):
        if late:
            # A rank that comes last waits for nobody: what the others have beyond its time is waiting.
            delays = sum(before[id(finding)] for finding in late.values())
            own = exposed.costs.reindex(list(late)).min()
            exposed.costs = exposed.costs - (exposed.costs - own).clip(0, delays)
        for other in (finding for finding in found if finding.rule in IN_TRANSFER):
            exposed.costs = (exposed.costs - other.costs.reindex(exposed.costs.index, fill_value=0)).clip(lower=0)
        for part in (finding for finding in found if finding.part_of == EXPOSED):
            part.costs = part.costs.clip(upper=exposed.cost)

    for finding in found:
        if (moved := before[id(finding)] - finding.cost) > 0.01 * before[id(finding)]:
            finding.evidence += f" {duration(moved)} of this is charged to its cause, in another finding."
            if not case.is_notable(finding.costs):
                dropped.append(finding)
    return [finding for finding in found if not any(finding is other for other in dropped)]


def _excess(finding: Finding, rank: int, late: dict[int, Finding]) -> float:
    """How much more a finding costs on one rank than on those that are on time."""
    others = finding.costs.drop(list(late), errors="ignore")
    return max(0.0, finding.costs.get(rank, 0.0) - (others.median() if len(others) else 0.0))
