"""The one rule for what a baseline is, and the one way to set its rows beside this side's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from profnb.errors import ProfnbError
from profnb.formats.communicating import KIND
from profnb.model.units import counted
from profnb.query.scope import Scope
from profnb.store import Selection, Store, remembered, store_of
from profnb.store.selection import is_all, is_by_value
from profnb.store.store import HoldsStore

T = TypeVar("T")
#: Another profile. Without one, `base_ranks` and `base_steps` choose from this profile.
Baseline = Store | HoldsStore | None
#: With fewer kernels than this on a rank, a run is no loop whose length could differ.
FEWEST_CALLS = 10


@dataclass(frozen=True)
class Comparison:
    """Two sides. The baseline's totals are scaled to this side's numbers of steps and ranks.

    Runs without steps are scaled by their numbers of calls instead, and their `count` stays as recorded.
    """

    now: Scope
    base: Scope
    per_step: bool = False  # both sides' totals are already those of one step

    @staticmethod
    def of(
        store: Store,
        ranks: Selection = None,
        steps: Selection = None,
        baseline: Baseline = None,
        base_ranks: Selection = None,
        base_steps: Selection = None,
    ) -> Comparison | None:
        """None if there is nothing to compare with.

        The baseline's ranks and steps are `base_ranks` and `base_steps` if given. Otherwise they are this side's
        choice, where the baseline has all of it, and else all that the baseline has.
        """
        if baseline is None and base_ranks is None and base_steps is None:
            return None
        now = Scope.of(store, ranks, steps)
        other = store if baseline is None else store_of(baseline)
        try:
            if base_ranks is None:
                chosen_ranks = _following(other.pick_ranks, ranks, now.ranks, other.pick_ranks(None))
            else:
                chosen_ranks = other.pick_ranks(base_ranks)
            if base_steps is None:
                chosen_steps = _following(lambda ids: other.pick_steps(ids, chosen_ranks), steps, now.steps, None)
            else:
                chosen_steps = other.pick_steps(base_steps, chosen_ranks)
        except ProfnbError as error:
            raise ProfnbError(f"In the baseline: {error}") from None
        return Comparison(now, Scope(other, chosen_ranks, chosen_steps))

    def both(self, analysis: Callable[..., T], **options: Any) -> tuple[T, T]:
        """An analysis of this side, and of the baseline."""
        now, base = (analysis(side.store, ranks=side.ranks, steps=side.steps, **options) for side in self.sides)
        return now, base

    @property
    def sides(self) -> tuple[Scope, Scope]:
        return self.now, self.base

    @cached_property
    def step_ratio(self) -> float:
        """This side's steps for each of the baseline's; 1 if either is not divided into steps."""
        if self.per_step or not all(side.store.has_steps(side.ranks) for side in self.sides):
            return 1
        return self.now.steps_per_rank() / self.base.steps_per_rank()

    @cached_property
    def calls(self) -> tuple[float, float] | None:
        """How often each side calls its typical kernel on a rank, if neither has steps and the counts differ.

        That is the median over the kernels of both sides, so that one which is new or is called more often still
        counts as a change. Where they have few kernels in common, it is the number of all calls.
        """
        if any(side.store.has_steps(side.ranks) for side in self.sides):
            return None
        now, base = (_calls(side.store, side.ranks).set_index("name")["calls"] / len(side.ranks) for side in self.sides)
        if min(now.sum(), base.sum()) < FEWEST_CALLS:
            return None
        shared = (now / base).dropna().sort_values().index
        weights = np.minimum(now[shared], base[shared])
        if 2 * weights.sum() < min(now.sum(), base.sum()):
            counts = float(now.sum()), float(base.sum())
        else:
            typical = shared[np.searchsorted(weights.cumsum(), weights.sum() / 2)]
            counts = float(now[typical]), float(base[typical])
        return None if counts[0] == counts[1] else counts

    @property
    def call_ratio(self) -> float:
        """This side's `calls` for each of the baseline's; 1 unless they are compared per call."""
        return self.calls[0] / self.calls[1] if self.calls else 1

    def scale(self, *, per_rank: bool) -> float:
        """The factor on the baseline's totals: those of one rank, or those pooled over its ranks."""
        return self.step_ratio * self.call_ratio * (1 if per_rank else len(self.now.ranks) / len(self.base.ranks))

    def call_note(self) -> str:
        """Empty unless the sides are compared per call."""
        if not self.calls:
            return ""
        return (
            f"Neither run has steps, and this one makes {self.calls[0]:,.0f} calls where the baseline makes "
            f"{self.calls[1]:,.0f}. They are compared per call: the baseline's times are scaled to as many calls."
        )

    @property
    def rank_of(self) -> dict[int, int]:
        """This side's rank for each of the baseline's: in order if there are as many, else the same number."""
        if len(self.now.ranks) == len(self.base.ranks):
            return dict(zip(self.base.ranks, self.now.ranks, strict=True))
        return {rank: rank for rank in self.base.ranks}

    @cached_property
    def comm_types(self) -> dict[str, str]:
        """This side's spelling for each of the baseline's types of communication op that it spells otherwise."""
        query = f"SELECT DISTINCT op_type, {KIND} AS kind FROM comm_op WHERE op_type NOT NULL"
        now, base = (
            side.store.query(query, ranks=side.ranks).drop_duplicates("kind", keep=False) for side in self.sides
        )
        pairs = base.merge(now, on="kind")
        return {theirs: ours for theirs, ours in pairs[["op_type_x", "op_type_y"]].to_numpy() if theirs != ours}

    def note(self, scale: float = 1) -> str:
        """What was compared, and how if the baseline's totals were multiplied by `scale`."""
        text = f"Compared: {self.now} against {self.base}."
        if self.calls and scale != 1:
            text += f" {self.call_note()}"
        elif scale != 1:
            sizes = f"{counted(len(self.now.step_ids), 'step')} on {counted(len(self.now.ranks), 'rank')}"
            text += f" The baseline's totals are scaled by {scale:.3g}, to this side's {sizes}."
        if len({side.store.has_steps(side.ranks) for side in self.sides}) > 1:
            text += " Only one side is divided into steps, so totals are not compared per step."
        return text

    def scaled(self, base: pd.DataFrame, totals: Sequence[str]) -> pd.DataFrame:
        """A frame of the baseline in this side's terms: with its rank numbers, and its `totals` scaled."""
        ranks = [name for name in ("rank", "src_rank", "dst_rank") if name in base]
        base = base.assign(**{name: _renumbered(base[name], self.rank_of) for name in ranks})
        scale = self.scale(per_rank=bool(ranks)) if totals else 1
        if scale != 1:
            factors = {name: scale / self.call_ratio if name == "count" else scale for name in totals if name in base}
            base = base.assign(**{name: base[name].astype(float) * by for name, by in factors.items() if by != 1})
        base.attrs = {"notes": [self.note(scale)]}
        return base

    def pair(
        self,
        now: pd.DataFrame,
        base: pd.DataFrame,
        keys: Sequence[str],
        values: Sequence[str],
        totals: Sequence[str] = (),
        *,
        removed: bool = True,
    ) -> pd.DataFrame:
        """The rows of `now` with `status`, and `X_base`, `X_diff` and `X_ratio` for each of `values`.

        `totals` are the values that grow with the number of steps and ranks. Several baseline rows with the same
        keys count as their mean. If `removed`, rows that only the baseline has are added, all are in key order,
        and a missing side counts as 0; otherwise `now` keeps its rows and order, and a missing side stays missing.
        """
        keys, base = list(keys), self.scaled(base, totals)
        notes = base.attrs["notes"]
        if base.duplicated(keys).any():
            numbers = base.astype(dict.fromkeys(values, float))
            base = numbers.groupby(keys, dropna=False, as_index=False)[list(values)].mean()
        pairs = _pairs(now, base, keys, removed)
        fill = 0 if removed else np.nan

        def aligned(side: pd.DataFrame, rows: str, name: str, missing: Any) -> pd.Series:
            column = side[name].reset_index(drop=True)
            return column.reindex(pairs[rows], fill_value=missing).reset_index(drop=True)

        columns = {name: pairs[name] if removed else now[name].reset_index(drop=True) for name in keys}
        columns["status"] = pd.Series("both", pairs.index).mask(pairs["base_row"] < 0, "added")
        columns["status"] = columns["status"].mask(pairs["now_row"] < 0, "removed")
        for name in (name for name in now if name not in keys):
            if name in values:
                current, before = aligned(now, "now_row", name, fill), aligned(base, "base_row", name, fill)
                columns |= {name: current, f"{name}_base": before, f"{name}_diff": current - before}
                columns[f"{name}_ratio"] = current / before.where(before != 0)
            else:
                columns[name] = aligned(now, "now_row", name, None)
        frame = pd.DataFrame(columns)
        frame.attrs = {**now.attrs, "notes": [*notes, *now.attrs.get("notes", ())]}
        return frame


@remembered
def _calls(store: Store, ranks: list[int]) -> pd.DataFrame:
    return store.query("SELECT coalesce(name, '') AS name, count(*) AS calls FROM kernel GROUP BY ALL", ranks=ranks)


def _following(pick: Callable[[Any], T], given: Selection, chosen: list[int] | None, everything: T) -> T:
    """This side's choice in the baseline. One by value, such as "decode", means the baseline's own such steps."""
    if is_all(given):
        return everything
    try:
        return pick(given if is_by_value(given) else chosen)
    except ProfnbError:
        return everything


def _renumbered(ranks: pd.Series, rank_of: dict[int, int]) -> pd.Series:
    return ranks.map(rank_of).fillna(ranks).astype(ranks.dtype)


def _pairs(now: pd.DataFrame, base: pd.DataFrame, keys: list[str], removed: bool) -> pd.DataFrame:
    """The keys, each with its `now_row` and `base_row`; -1 where a side lacks it."""
    mixed = {key: object for key in keys if now[key].dtype != base[key].dtype}
    left = now[keys].astype(mixed).assign(now_row=np.arange(len(now)))
    right = base[keys].astype(mixed).assign(base_row=np.arange(len(base)))
    # pandas cannot outer-join two empty frames on Arrow strings.
    pairs = left.merge(right, how="outer" if removed and len(base) else "left", on=keys)
    if removed:
        pairs = pairs.sort_values(keys, ignore_index=True)
    return pairs.assign(**{name: pairs[name].fillna(-1).astype("int64") for name in ("now_row", "base_row")})
