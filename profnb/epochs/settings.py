"""Checks shared by everything that a user configures."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Iterable

from profnb.epochs.errors import SettingError
from profnb.errors import ProfnbWarning


def shown(value: object) -> str:
    """A value for a message. Lists and mappings are not spelt out: they may hold a password."""
    if value is None:
        return "nothing"
    if isinstance(value, str):
        return repr(value[:80])
    return str(value) if isinstance(value, numbers.Number) else f"a {type(value).__name__}"


def _number(value: object) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan


def whole(setting: str, value: object, low: int, high: int, step: int = 1) -> int:
    """`value`, a number or its text, as an integer from `low` to `high` that `step` divides."""
    number = _number(value)
    if not (low <= number <= high and number % step == 0):
        kind = "a whole number" if step == 1 else f"a multiple of {step}"
        raise SettingError(setting, f"must be {kind} from {low} to {high}, not {shown(value)}")
    return int(value) if isinstance(value, numbers.Integral) else int(number)


def seconds(setting: str, value: object) -> float:
    number = _number(value)
    if not number >= 0:
        raise SettingError(setting, f"must be a number of seconds, 0 or more, not {shown(value)}")
    return number


def text(setting: str, value: object, *, empty: bool = False) -> str:
    if not isinstance(value, str) or "\0" in value or not (value or empty):
        raise SettingError(setting, f"must be text, not {shown(value)}")
    return value


def choice(setting: str, value: object, options: Iterable[str]) -> str:
    """The option that `value` names, in any letter case."""
    known = {option.lower(): option for option in options}
    if not isinstance(value, str) or value.strip().lower() not in known:
        raise SettingError(setting, f"must be one of {', '.join(known.values())}, not {shown(value)}")
    return known[value.strip().lower()]


def warn(message: str) -> None:
    warnings.warn(message, ProfnbWarning, stacklevel=3)
