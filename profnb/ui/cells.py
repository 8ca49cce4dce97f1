"""How a column reads on screen. Its name decides, unless a `Col` says otherwise."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from profnb.model import columns, units


@dataclass(frozen=True)
class Col:
    """`bar` draws the value's size in the cell; `format` turns a value that is not missing into text.

    `hint` is the header's tooltip, by default what the rows' analysis says that the column means.
    """

    name: str
    label: str = ""
    bar: bool = False
    format: Callable[[Any], str] | None = None
    wrap: bool = False
    higher_is_better: bool = False
    hint: str = ""

    @property
    def stem(self) -> str:
        return columns.stem(self.name)

    @property
    def is_diff(self) -> bool:
        return self.name.endswith("_diff")

    @property
    def title(self) -> str:
        return self.label or columns.label(self.name)

    def tone(self, change: float) -> str:
        """`better` or `worse`, for a difference that is not 0."""
        wants_more = self.higher_is_better or columns.higher_is_better(self.name)
        return "better" if (change > 0) == wants_more else "worse"

    def text(self, value: Any, origin_ns: int = 0) -> str:
        if is_missing(value):
            return ""
        if self.format:
            return self.format(value)
        if isinstance(value, (bool, np.bool_)):
            return "yes" if value else "no"
        if isinstance(value, pd.Timestamp):
            return value.strftime("%Y-%m-%d %H:%M:%S %Z").strip()
        return self._number(value, origin_ns) if isinstance(value, numbers.Real) else str(value)

    def _number(self, number: Any, origin_ns: int) -> str:
        if math.isinf(number):
            return "∞" if number > 0 else "-∞"
        unit = columns.unit(self.name)
        sign = "+" if self.is_diff and number else ""
        is_whole = number == int(number)
        if unit == "instant":
            return f"{(number - origin_ns) / 1e6:,.3f} ms"
        if unit == "duration":
            return units.duration(number, signed=self.is_diff)
        if unit == "size":
            return units.size(number, signed=self.is_diff)
        if unit == "share":
            return f"{number * 100:{sign}.1f} %"
        if unit == "rate":
            return f"{number:{sign},.2f}"
        if unit == "id" and is_whole:
            return str(int(number))
        return f"{number:{sign},.0f}" if is_whole or abs(number) >= 1000 else f"{number:{sign}.4g}"


#: A comparison's `status`, shown only for what is added or removed.
STATUS = Col("status", format=lambda status: "" if status == "both" else status)


def percent_change(fraction: float) -> str:
    return f"{round(fraction * 100, 1) + 0.0:+,.1f} %"  # never -0.0


def is_missing(value: Any) -> bool:
    return (
        value is None
        or value is pd.NA
        or value is pd.NaT
        or (isinstance(value, float | np.floating) and value != value)
    )
