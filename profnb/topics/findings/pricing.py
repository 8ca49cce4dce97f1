"""What each finding's fix would gain, and which findings are only symptoms of another."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from profnb.errors import ProfnbError
from profnb.model.units import duration
from profnb.query.case import Case, worst
from profnb.query.rule import Finding, Fix, named_ranks, sentences
from profnb.topics.communication.rules.exposed import exposed
from profnb.topics.findings.rules import CAUSED_BY, EXPLAINED, HARDWARE, HOLD_UP, SYMPTOMS
from profnb.topics.replay.change import Change
from profnb.topics.replay.replay import Replay

#: A finding that gains less than this part of a step is minor.
LEAST_GAIN = 0.005
#: Less than this part of a finding is not worth moving to its cause, nor of a step worth calling a symptom.
SMALL, SMALL_OF_STEP = 0.1, 0.02


@dataclass(eq=False)
class Priced:
    """`parent` is the finding that this one is a part or a symptom of."""

    rule: str
    finding: Finding
    gain: float = 0.0
    cost: float = 0.0
    parent: Priced | None = None
    is_symptom: bool = False
    symptoms: list[str] = field(default_factory=list)


class Pricer:
    """Without a replay, a fix is taken to gain all the time that its finding costs."""

    def __init__(self, case: Case, replay: Replay | None) -> None:
        self.case, self.replay = case, replay
        #: What gains are a part of: the length of a mean step's critical path.
        self.step_ns = case.step_ns(case.busiest)
        if replay is not None:
            self.step_ns = max(float(replay.step_ns @ case.sample.weights.to_numpy()), 1)

    def gain(self, *found: Priced) -> float:
        """How much shorter a mean step is with all of their fixes."""
        fixes = [each.finding.fix for each in found if each.finding.fix is not None]
        if self.replay is None:
            return sum(each.finding.cost for each in found if each.finding.fix is not None)
        change, replayed = self._change(self.replay, fixes), 0.0
        if not change.is_none:
            replayed = (self.replay.step_ns - self.replay.lengths(change)) @ self.case.sample.weights.to_numpy()
        return max([0.0, float(replayed), *(fix.unreplayed_ns for fix in fixes)])

    def _change(self, replay: Replay, fixes: list[Fix]) -> Change:
        factors = [self._work_factors(replay, fix) for fix in fixes if fix.work_ns is not None]
        # Where two fixes shorten the same work the better one counts. Work that moves to another rank stays there.
        work = np.minimum(np.min(factors, axis=0), 1) * np.maximum(np.max(factors, axis=0), 1) if factors else None
        idle: dict[str, np.ndarray] = {}
        for fix in fixes:
            for cause, removed in fix.idle.items():
                # Ranks that were not chosen are taken to change as the chosen ones do.
                usual = np.where(np.isin(replay.ranks, self.case.scope.ranks), 0, removed.max() if len(removed) else 0)
                shares = removed.reindex(replay.ranks).to_numpy()
                idle[cause] = np.maximum(idle.get(cause, 1) - np.where(np.isnan(shares), usual, shares), 0)
        on_time = frozenset(rank for fix in fixes for rank in fix.on_time)
        return Change(work, idle, absent=0 if any(fix.absent for fix in fixes) else 1, on_time=on_time)

    @staticmethod
    def _work_factors(replay: Replay, fix: Fix) -> np.ndarray:
        assert fix.work_ns is not None
        if fix.link is not None:
            with suppress(ProfnbError):  # the sample has no timed transfer on it
                return np.asarray(replay.change_link(*fix.link).work)
        factors, rows = np.ones(len(replay.work)), fix.work_ns.index.to_numpy(np.intp)
        old_ns = replay.time_ns[rows]
        factors[rows] = np.divide(fix.work_ns.to_numpy(float), old_ns, out=np.ones(len(rows)), where=old_ns > 0)
        return np.nan_to_num(factors, nan=1)

    def is_minor(self, found: Priced) -> bool:
        if found.finding.fix is None:
            return False
        at_stake = found.cost if found.rule in HARDWARE else found.gain
        return found.is_symptom or at_stake < LEAST_GAIN * self.step_ns

    def price(self, found: list[Priced]) -> None:
        for each in found:
            each.gain, each.cost = self.gain(each), each.finding.cost
        for each in found if self.replay is not None else ():
            self._charge_to_causes(each, found)
        for each in found:
            self._link_part(each, found)
            if each.gain > each.cost:
                if each.finding.basis == "measured" and each.gain > (1 + SMALL) * each.cost:
                    each.finding.evidence += f" With the waiting that it causes, a step loses {duration(each.gain)}."
                each.cost = each.gain
            elif each.gain < each.cost / 2 and not each.parent:
                each.finding.evidence += " Other work holds the step up as well, so this fix alone gains less."
        self._name_waiting(found)

    def _charge_to_causes(self, effect: Priced, found: list[Priced]) -> None:
        """Leaves a finding what it still gains once those that can cause it are mended."""
        alone, possible = effect.gain, CAUSED_BY.get(effect.rule, ())
        causes = [each for each in found if each.rule in possible and self._may_cause(each, effect)]
        if not causes or not alone:
            return
        left = max(self.gain(effect, *causes) - self.gain(*causes), 0)
        if left > (1 - SMALL) * alone:
            return
        cause = max(causes, key=lambda each: each.gain)
        if effect.rule in SYMPTOMS and alone - left >= EXPLAINED * alone:
            effect.parent, effect.is_symptom, effect.gain = cause, True, min(alone, cause.gain)
            cause.symptoms.append(f"{effect.finding.title} ({duration(effect.cost)} a step).")
            return
        effect.gain, effect.cost = left, effect.cost * left / alone
        moved = duration(effect.finding.cost - effect.cost)
        effect.finding.evidence += f" {moved} of this counts under the finding that causes it."

    def _may_cause(self, cause: Priced, effect: Priced) -> bool:
        """What costs all ranks the same makes none of them late."""
        if cause.finding.fix and cause.finding.fix.absent:
            return False  # that waiting is measured apart from all else
        if effect.rule not in SYMPTOMS or cause.rule in SYMPTOMS:
            return cause.gain > 0
        costs, behind = cause.finding.costs, effect.finding.costs
        others = costs.drop(behind.index[behind >= behind.max() / 2], errors="ignore")
        extra = costs.get(effect.finding.rank, 0) - (others.median() if len(others) else 0)
        return bool(extra >= SMALL * effect.cost)

    @staticmethod
    def _link_part(part: Priced, found: list[Priced]) -> None:
        wholes = (each for each in found if each.rule == part.finding.part_of and not each.finding.part_of)
        if (whole := next(wholes, None)) is not None and whole.finding.costs.get(part.finding.rank, 0) > 0:
            part.parent, part.gain, part.cost = whole, min(part.gain, whole.gain), min(part.cost, whole.cost)

    def _name_waiting(self, found: list[Priced]) -> None:
        """Ranks' waiting for each other is a symptom of the finding that holds them up most."""
        case = self.case
        causes = [each for each in found if each.rule in HOLD_UP and not each.parent and self._is_uneven(each)]
        if not causes or not len(case.ops):
            return
        cause, parts, barriers = max(causes, key=lambda each: each.gain), case.shared(exposed), case.sample.barriers
        waits = {
            "in sends and receives": parts.pipeline.costs,
            "in collectives": parts.collective.costs,
            "at a barrier that is not recorded": case.weighted(barriers, barriers["dur_ns"]),
        }
        for where, costs in waits.items():
            extra: pd.Series = costs - costs[cause.finding.rank]
            if case.is_notable(extra, SMALL_OF_STEP) and cause.gain >= SMALL * extra.max():
                waiting = named_ranks(extra.index[extra >= extra.max() / 2])
                longest = duration(costs[worst(extra)])
                cause.symptoms.append(sentences(f"Waiting {where}, up to {longest} a step, on {waiting}."))

    def _is_uneven(self, cause: Priced) -> bool:
        costs = cause.finding.costs.reindex(self.case.step_counts.index, fill_value=0)
        return cause.rule in SYMPTOMS or bool(costs.min() < costs.max() / 2)
