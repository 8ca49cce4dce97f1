"""What a rule of `findings` gives back: what is wrong, and the change that would mend it.

Rules live in their topics and know nothing of replay. `topics/findings` lists them and prices their fixes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pandas as pd

from profnb.query.case import Case, worst
from profnb.query.place import Place
from profnb.store.selection import spell

LONGEST_NAME = 40


@dataclass(frozen=True)
class Fix:
    """A change to the job.

    Attributes:
        work_ns: new times for rows of `Case.kernels`, or for the transfers of rows of `Case.ops`, with their index.
        idle: for each cause of idle time, the part of it that goes, by rank.
        on_time: ranks that no collective waits for any more.
        absent: no op waits for ranks that are missing any more.
        link: a sender, a receiver and a factor on the time of their transfers.
        unreplayed_ns: the gain, for a change to the schedule itself, which a replay cannot make.
    """

    work_ns: pd.Series | None = None
    idle: Mapping[str, pd.Series] = field(default_factory=dict)
    on_time: tuple[int, ...] = ()
    absent: bool = False
    link: tuple[int, int, float] | None = None
    unreplayed_ns: float = 0


@dataclass
class Finding:
    """One thing that is wrong.

    Attributes:
        costs: the time lost in a mean step, by rank.
        fix: None if it is no matter of time, as with a leak. Such a finding is always listed.
        rows: the kernels, ops or gaps that it is about, worst first, with `lost_ns`.
        table: an analysis and its arguments, which list the evidence in place of `rows`.
        place: where the timeline shows it, if not at the first of `rows`.
        part_of: the rule whose time includes this one's.
        variant: tells the findings of one rule apart.
    """

    title: str
    costs: pd.Series
    evidence: str
    advice: str
    fix: Fix | None
    rows: pd.DataFrame | None = None
    table: tuple[str, dict[str, Any]] | None = None
    place: Place | None = None
    basis: Literal["measured", "estimate"] = "measured"
    part_of: str | None = None
    variant: str = ""

    @property
    def cost(self) -> float:
        return float(self.costs.max())

    @property
    def rank(self) -> int:
        return worst(self.costs)


Check = Callable[[Case], Iterable[Finding]]


class Rule(NamedTuple):
    """It runs on captures that have the tables it `needs` and, if `timed`, start times."""

    name: str
    check: Check
    needs: tuple[str, ...] = ("kernel",)
    timed: bool = True
    reads_all_ranks: bool = False


def listed(names: Iterable[object], limit: int = 3) -> str:
    """`a, b, c and 4 more`, with long names cut."""
    distinct = [short(name) for name in dict.fromkeys(map(str, names))]
    shown = ", ".join(distinct[:limit])
    return shown if len(distinct) <= limit else f"{shown} and {len(distinct) - limit:,} more"


def short(name: object) -> str:
    """A long name without its middle: kernels of one family differ at the end."""
    text, end = str(name), LONGEST_NAME * 2 // 5
    return text if len(text) <= LONGEST_NAME else f"{text[: LONGEST_NAME - end - 1]}…{text[-end:]}"


def named_ranks(ranks: Iterable[int]) -> str:
    """`rank 3` or `ranks 0-1, 4`."""
    numbers = list(ranks)
    return f"{'rank' if len(numbers) == 1 else 'ranks'} {spell(numbers, 4)}"


def sentences(*parts: str) -> str:
    """Those that are not empty, each with a capital."""
    return " ".join(part[0].upper() + part[1:] for part in parts if part)
