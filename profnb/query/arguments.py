"""Checking the arguments that users give."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from profnb.errors import ProfnbError

if TYPE_CHECKING:
    pass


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
    """None and -1 mean all."""
    return None if top is None or whole(top, "top", -1) == -1 else int(top)


def amount(value: Any, what: str, most: float = math.inf) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not (0 < number <= most and math.isfinite(number)):
        limit = f", up to {most:g}" if most < math.inf else ""
        raise ProfnbError(f"{what}={value!r} is out of range. Give a number above 0{limit}.")
    return number
