"""Checking the arguments that users give."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection
from typing import Any

from profnb.errors import ProfnbError

SAME_GROUPS = [("type", "op_type"), ("shape", "input_shapes"), ("size", "bytes"), ("group", "group_name")]


def one_of(value: Any, known: Collection[str], what: str) -> str:
    if not isinstance(value, str) or value not in known:
        raise ProfnbError(f"{what}={value!r} is unknown. Use one of: {', '.join(known)}.")
    return value


def whole(value: Any, what: str, least: int, most: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = least - 1
    if number < least or (most is not None and number > most):
        raise ProfnbError(f"{what}={value!r} is out of range. Give a whole number from {least} to {most or 'any'}.")
    return number


def top_count(top: int | None) -> int | None:
    """`top` keeps that many of the costliest rows, of each rank with `per_rank`. None and -1 mean all."""
    if top is None or whole(top, "top", -1) == -1:
        return None
    if top == 0:
        raise ProfnbError("top=0 keeps nothing. Give 1 or more, or None for all rows.")
    return int(top)


def group_names(by: Any, known: Collection[str]) -> list[str]:
    """The one or several names in `by`, as they are spelled in `known`. Each has a short form and a column's."""
    given = list(by) if isinstance(by, list | tuple) and by else [by]
    spelled = {alias: name for pair in SAME_GROUPS for name in pair if name in known for alias in pair}
    names = (spelled.get(name, name) if isinstance(name, str) and name not in known else name for name in given)
    return list(dict.fromkeys(one_of(name, known, "by") for name in names))


def group_name(by: Any, known: Collection[str]) -> str:
    """`group_names` where only one is allowed."""
    return group_names([by], known)[0]


def amount(value: Any, what: str, most: float = math.inf) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not (0 < number <= most and math.isfinite(number)):
        limit = f", up to {most:g}" if most < math.inf else ""
        raise ProfnbError(f"{what}={value!r} is out of range. Give a number above 0{limit}.")
    return number


def key_columns(per_rank: bool, by_step: bool = False) -> list[str]:
    """The columns that `per_rank` and `by_step` put in front of a result's key."""
    keys = ["rank"] if per_rank else []
    if by_step:
        keys.append("step")
    return keys
