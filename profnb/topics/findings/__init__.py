"""Why is it slow? One list, by the step time at stake.

A rule is a generator of `Finding`s under `@rule`, in the module for its area.
"""

from __future__ import annotations

import json
from collections.abc import Iterable

import pandas as pd

from profnb.model import TABLES
from profnb.query.analysis import analysis
from profnb.query.arguments import one_of, top_count
from profnb.query.scope import Scope
from profnb.store import Selection, Store, remembered
from profnb.store.selection import spell
from profnb.topics.findings import cluster, fused, host, kernels, network, setup  # noqa: F401
from profnb.topics.findings.blame import settle
from profnb.topics.findings.rule import RULES, Case, Finding, Place, worst

TYPES = {"cost_ns": "int64", "share": "float64", "rank": "int64", "start_ns": "Int64", "end_ns": "Int64"}
COLUMNS = "title cost_ns share evidence advice rule basis part_of ranks rank start_ns end_ns search table options"


@analysis
def findings(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    top: int | None = None,
    *,
    rules: str | Iterable[str] | None = None,
) -> pd.DataFrame:
    """What makes the steps slow, costliest first. `rules` runs only some, by name.

    Waiting is charged to its cause, so measured costs that are not `part_of` another do not count any time twice.
    `attrs["skipped"]` names the rules that the capture has no data for, each with the option that records it.

    Columns:
        title, evidence, advice: what is wrong, its numbers, and what to try.
        cost_ns, share: the time at stake in a mean step, on the rank where it is largest, and its part of that step.
        rule: the rule's name.
        basis: `measured` time lost, or an `estimate` of what a change could save.
        part_of: the rule whose time includes this one's.
        ranks: the ranks that have at least half that cost.
        rank, start_ns, end_ns, search: where the timeline shows it.
        table, options: the analysis that lists the evidence, and its arguments as JSON.
    """
    names = list(RULES) if rules is None else [rules] if isinstance(rules, str) else list(rules)
    chosen = profile.pick_steps(steps, ranks)
    found = _findings(
        profile, profile.pick_ranks(ranks), chosen, sorted({one_of(name, RULES, "rule") for name in names})
    )
    return found.iloc[: top_count(top)]


@remembered
def _findings(profile: Store, ranks: list[int], steps: list[int] | None, names: list[str]) -> pd.DataFrame:

    case = Case(Scope(profile, ranks, steps).within_steps())
    found, skipped = [], {}
    for name, rule in RULES.items():
        if name not in names:
            continue
        if lacking := [table for table in rule.needs if not profile.has(table)]:
            skipped[name] = TABLES[lacking[0]].recorded_by
        elif rule.timed and not case.has_times:
            skipped[name] = "start times"
        elif len(case.times):
            for finding in rule.check(case):
                finding.rule = name
                found.append(finding)
    found = sorted(settle(case, found), key=lambda finding: (-finding.cost, bool(finding.part_of)))
    selection = {"ranks": spell(ranks, len(ranks))} if len(ranks) < len(profile.registry) else {}
    selection |= {"steps": spell(steps, len(steps))} if steps else {}
    rows = [_row(case, finding, selection, {other.rule for other in found}) for finding in found]
    frame = pd.DataFrame(rows, columns=COLUMNS.split(), dtype=object).astype(TYPES).infer_objects()
    frame.attrs["skipped"] = skipped
    return frame


def _row(case: Case, finding: Finding, selection: dict[str, str], reported: set[str]) -> list[object]:
    place, (table, options) = finding.place or Place(worst(finding.costs)), finding.table
    affected = finding.costs.index[finding.costs >= finding.cost / 2]
    return [
        *(finding.title, round(finding.cost), finding.cost / case.step_ns(worst(finding.costs))),
        *(finding.evidence, finding.advice, finding.rule, finding.basis),
        finding.part_of if finding.part_of in reported else None,
        spell(affected),
        *place,
        table,
        json.dumps({name: value for name, value in (selection | options).items() if value is not None}),
    ]
