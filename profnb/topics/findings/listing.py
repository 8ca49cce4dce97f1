"""Runs the rules, and lists what they find by what each fix would gain."""

from __future__ import annotations

import json
from collections.abc import Iterable
from string import ascii_lowercase
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError
from profnb.model.units import duration
from profnb.query.analysis import analysis, covering
from profnb.query.arguments import one_of, top_count
from profnb.query.case import Case
from profnb.query.lacking import how_to_get
from profnb.query.place import Place
from profnb.query.rule import Rule, short
from profnb.query.scope import Scope
from profnb.store import Selection, Store, remembered
from profnb.store.selection import spell
from profnb.topics.findings import sample
from profnb.topics.findings.pricing import Priced, Pricer
from profnb.topics.findings.rules import RULES
from profnb.topics.kernels.rules.quicker import type_names
from profnb.topics.replay.records import replayed_ranks
from profnb.topics.replay.replay import Replay

NOTHING = "No known fix would gain 0.5 % of a step."
TOGETHER, MOST_ROWS = 3, 200
#: The first two hold what others read again.
READ_OF_ALL_RANKS = ("task", "api_call", "step_time", "idle", "comm_arrival", "comm_group", "transfer", "frequency")
COLUMNS = {
    "title": str,
    "gain_ns": "int64",
    "gain_share": "float64",
    "cost_ns": "int64",
    "share": "float64",
    **dict.fromkeys(("evidence", "advice", "symptoms", "rule", "finding", "basis", "part_of", "ranks"), object),
    "rank": "int64",
    **dict.fromkeys(("step", "start_ns", "end_ns", "row_id"), "Int64"),
    **dict.fromkeys(("row_table", "search", "table", "options", "rows"), object),
    "is_minor": bool,
}
ROW_COLUMNS = {
    **dict.fromkeys(("rank", "step"), "Int64"),
    **dict.fromkeys(("name", "input_shapes"), "string"),
    **dict.fromkeys(("start_ns", "dur_ns", "lost_ns", "task_id", "op_id"), "Int64"),
}


@analysis
def findings(
    profile: Store,
    ranks: Selection = None,
    steps: Selection = None,
    top: int | None = None,
    *,
    rules: str | Iterable[str] | None = None,
    minor: bool = False,
    replay: bool = True,
) -> pd.DataFrame:
    """What makes the steps slow, with the largest gain first.

    Gains do not add up: `attrs["together_ns"]` is what the top three gain together, and `attrs["summary"]` says it.
    Without findings, the summary names the largest kernels.
    `attrs["skipped"]` names the rules that the capture has no data for, each with what it lacks.

    Args:
        rules: runs only some, by name, and lists all that they find.
        minor: also lists what gains under 0.5 % of a step, and symptoms as rows of their own.
        replay: False reads only the chosen ranks. Each gain is then the time lost, which is the most that it can be.

    Columns:
        title, evidence, advice: what is wrong, its numbers, and what to try.
        gain_ns, gain_share: how much shorter a mean step would be with the fix, by replay, and its part of the step.
        cost_ns, share: the time lost in a mean step, on the rank where it is largest, and its part of that step.
        symptoms: what else in the capture follows from it.
        rule, finding: the rule's name, and a name that also tells apart the findings of one rule.
        basis: `measured` time lost, or an `estimate`: the time beyond a bound that the evidence states.
        part_of: the rule whose time includes this one's.
        ranks: the ranks that have at least half that cost.
        rank, step, start_ns, end_ns: where the timeline shows it.
        row_table, row_id, search: the kernel or op at that place, and its name.
        table, options: the analysis that lists the evidence, and its arguments as JSON.
    """
    found = _all_findings(profile, ranks, steps, rules, replay)
    listed = found if minor or rules is not None else found[~found["is_minor"]]
    return listed.drop(columns=["rows", "is_minor"]).reset_index(drop=True).iloc[: top_count(top)]


@analysis
def finding_rows(
    profile: Store,
    finding: str | None = None,
    ranks: Selection = None,
    steps: Selection = None,
    *,
    rules: str | Iterable[str] | None = None,
    replay: bool = True,
) -> pd.DataFrame:
    """The kernels, ops or gaps that a finding is about: up to 200 on the rank where it is largest, worst first.

    `finding` is a value of that column of `findings`, whose other arguments these are. Without it, all are listed.

    Columns:
        finding, rank, step, name, input_shapes, start_ns, dur_ns: the finding, and a kernel, op or gap.
        lost_ns: the part of its time that the finding counts as lost.
        task_id, op_id: its id in `kernel` or in `comm_op`.
    """
    found = _all_findings(profile, ranks, steps, rules, replay).set_index("finding")["rows"]
    if finding is not None:
        found = found[[one_of(finding, list(found.index), "finding")]]
    rows = [{"finding": name, **row} for name, text in found.items() for row in json.loads(text)]
    return pd.DataFrame(rows, columns=["finding", *ROW_COLUMNS], dtype=object).astype({"finding": str, **ROW_COLUMNS})


def nested(found: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows of `findings` as they are shown: each part follows the finding that it is a part of.

    A row gains its `number`, such as `2` or `2a`, and whether it `is_nested`.
    """
    rows = found.to_dict("records")
    wholes = {row["rule"]: row for row in reversed(rows) if pd.isna(row["part_of"])}
    shown = []
    for number, row in enumerate((row for row in rows if row["part_of"] not in wholes), 1):
        shown.append(row | {"number": str(number), "is_nested": False})
        parts = [part for part in rows if wholes.get(part["part_of"]) is row]
        for letter, part in zip(ascii_lowercase, parts, strict=False):
            shown.append(part | {"number": f"{number}{letter}", "is_nested": True})
    return shown


def leading(found: pd.DataFrame) -> pd.DataFrame:
    """The top three, which `attrs["summary"]` is about. None is a part of another."""
    return found[found["part_of"].isna()].head(TOGETHER)


def _all_findings(
    store: Store, ranks: Selection, steps: Selection, rules: str | Iterable[str] | None, replay: bool
) -> pd.DataFrame:
    if rules is not None:
        rules = sorted({one_of(name, RULES, "rule") for name in ([rules] if isinstance(rules, str) else rules)})
    return _findings(store, store.pick_ranks(ranks), store.pick_steps(steps, ranks), rules, bool(replay))


@remembered
def _findings(
    store: Store, ranks: list[int], steps: list[int] | None, names: list[str] | None, may_replay: bool
) -> pd.DataFrame:
    rules = [rule for name, rule in RULES.items() if names is None or name in names]
    skipped = {rule.name: lack for rule in rules if (lack := _lack(store, rule, may_replay))}
    if may_replay and store.has_times and names is None:
        store.read_together(*READ_OF_ALL_RANKS)
    scope = Scope(store, ranks, steps)
    scope = scope if steps is not None else scope._replace(steps=scope.step_ids)
    attrs: dict[str, Any] = {"skipped": skipped, "notes": [], "together_ns": 0, "summary": ""}
    rows = []
    if len(times := sample.step_times(scope)):
        pricer = _prepare(scope, times, may_replay, attrs["notes"])
        found = [
            Priced(rule.name, finding)
            for rule in rules
            if rule.name not in skipped
            for finding in rule.check(pricer.case)
        ]
        pricer.price(found)
        found.sort(key=lambda each: (-round(each.gain), each.parent is not None, -each.cost))
        selection = {
            "ranks": spell(ranks, len(ranks)) if len(ranks) < len(store.registry) else None,
            "steps": spell(steps, len(steps)) if steps else None,
        }
        call = {"rules": names, "replay": None if may_replay else False}
        rows = [_row(pricer, each, selection, call) for each in found]
        attrs |= _together(pricer, found)
    frame = pd.DataFrame(rows, columns=list(COLUMNS), dtype=object).astype(COLUMNS).infer_objects()
    frame.attrs = attrs
    return covering(frame, store, ranks, "kernel", "kernels")


def _lack(store: Store, rule: Rule, may_replay: bool) -> str:
    for table in rule.needs:
        if not store.has(table):
            return how_to_get(store, table)
    if rule.timed and not store.has_times:
        return "start times"
    return "reading all ranks" if rule.reads_all_ranks and not may_replay else ""


def _prepare(scope: Scope, times: pd.DataFrame, may_replay: bool, notes: list[str]) -> Pricer:
    store, replay = scope.store, None
    weights = sample.choose_steps(scope, times, len(store.registry) if may_replay else len(scope.ranks))
    if may_replay and store.has_times and set(scope.ranks) & set(replayed_ranks(store)):
        try:
            replay = Replay.of(store, weights.index.tolist(), lean=True)
        except ProfnbError as error:
            notes.append(str(error))
    if replay is None:
        work = sample.recorded(scope, weights, may_replay)
        notes.append("The steps were not replayed, so each gain is the time lost: the most that the fix can gain.")
    else:
        work = sample.replayed(replay, weights)
        notes += [note for note in replay.notes if not note.startswith("Judged on")]
    if len(work.weights) < (count := times["step"].nunique()):
        notes.append(
            f"Gains and the findings on kernels and communication rest on {len(work.weights):,} of {count:,} steps,"
            f" which stand for all of about their length: {spell(work.weights.index, 6)}."
        )
    pricer = Pricer(Case(scope, times, work), replay)
    if (recorded_ns := pricer.case.step_ns(pricer.case.busiest)) > 2 * pricer.step_ns:
        notes.append(
            f"Gains are those of the {duration(pricer.step_ns)} that critical_path() covers of a"
            f" {duration(recorded_ns)} step. For the rest, see idle_gaps()."
        )
    return pricer


def _together(pricer: Pricer, found: list[Priced]) -> dict[str, Any]:
    """The top three leave out what is part of another finding."""
    top = [each for each in found if each.gain and not each.parent and not pricer.is_minor(each)][:TOGETHER]
    if not top:
        return {"summary": _largest_kernels(pricer.case)}
    if pricer.replay is None:
        return {"together_ns": round(top[0].gain)}
    gain = max(pricer.gain(*top), top[0].gain)
    step_ns = max(pricer.step_ns, gain)
    subject = {1: "Fixing it", 2: "Fixing both", 3: "Fixing the top three together"}[len(top)]
    least = "at least " if len(top) > 1 and any(e.finding.fix and e.finding.fix.unreplayed_ns for e in top) else ""
    summary = f"{subject} would gain {least}{duration(gain)} of a {duration(step_ns)} step ({gain / step_ns:.0%})."
    return {"together_ns": round(gain), "summary": summary}


def _largest_kernels(case: Case) -> str:
    """Where to look when no rule finds anything."""
    kernels = case.kernels[case.kernels["rank"] == case.busiest]
    times = kernels["dur_ns"].groupby(type_names(kernels)).sum()
    if not times.sum():
        return ""
    shares = [f"{short(name)} {time / times.sum():.0%}" for name, time in times.nlargest(TOGETHER).items()]
    return f"Most kernel time on rank {case.busiest}: {', '.join(shares)}. what_if() says what faster kernels gain."


def _row(pricer: Pricer, priced: Priced, selection: dict[str, Any], call: dict[str, Any]) -> dict[str, Any]:
    case, finding, rank = pricer.case, priced.finding, priced.finding.rank
    name = f"{priced.rule}: {finding.variant}" if finding.variant else priced.rule
    rows = _plain_rows(case, finding.rows)
    place = finding.place or (Place.of(rows[0]) if rows else Place(rank))
    table, options = finding.table or ("finding_rows", {"finding": name, **call})
    step_ns = max(case.step_ns(rank), priced.cost)
    return {
        "title": finding.title,
        "gain_ns": round(priced.gain),
        "gain_share": min(priced.gain / pricer.step_ns, 1),
        "cost_ns": round(priced.cost),
        "share": priced.cost / step_ns,
        "evidence": finding.evidence,
        "advice": finding.advice,
        "symptoms": " ".join(priced.symptoms),
        "rule": priced.rule,
        "finding": name,
        "basis": finding.basis,
        "part_of": priced.parent and priced.parent.rule,
        "ranks": spell(finding.costs.index[finding.costs >= finding.cost / 2]),
        "rank": place.rank,
        "step": place.step,
        "start_ns": place.start_ns,
        "end_ns": place.end_ns,
        "row_table": place.table,
        "row_id": place.row_id,
        "search": (rows[0]["name"] or "") if place.table else "",
        "table": table,
        "options": json.dumps({key: value for key, value in (selection | options).items() if value is not None}),
        "rows": json.dumps(rows),
        "is_minor": pricer.is_minor(priced),
    }


def _plain_rows(case: Case, rows: pd.DataFrame | None) -> list[dict[str, Any]]:
    if rows is None:
        return []
    rows = rows.head(MOST_ROWS).reindex(columns=list(ROW_COLUMNS)).round({"lost_ns": 0}).astype(ROW_COLUMNS)
    if not case.store.has_times:
        rows["start_ns"] = pd.NA
    return rows.astype(object).where(rows.notna(), None).to_dict("records")
