"""How a column reads on screen. Its name decides, unless a `Col` says otherwise."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from profnb.model import units

INSTANTS = {"start_ns", "end_ns", "ts_ns", "launch_ns", "allocated_ns", "released_ns"}
IDS = ("rank", "step", "stream", "pid", "tid", "device", "capture", "_id")
LABELS = {"op_type": "Type", "dur": "Duration", "std": "Std dev", "input_shapes": "Input shapes", "block_num": "Blocks"}


@dataclass(frozen=True)
class Col:
    """`bar` draws the value's size in the cell; `format` turns a value that is not missing into text."""

    name: str
    label: str = ""
    bar: bool = False
    format: Callable[[Any], str] | None = None
    wrap: bool = False
    higher_is_better: bool = False

    @property
    def stem(self) -> str:
        return self.name.removesuffix("_base").removesuffix("_diff")

    @property
    def is_diff(self) -> bool:
        return self.name.endswith("_diff")

    @property
    def title(self) -> str:
        stem = self.stem.removesuffix("_ns").removesuffix("_bytes")
        words = LABELS.get(stem) or stem.replace("_", " ").capitalize()
        return self.label or (
            f"Δ {words.lower()}" if self.is_diff else f"Base {words.lower()}" if self.name.endswith("_base") else words
        )

    def text(self, value: Any, origin_ns: int = 0) -> str:
        if is_missing(value):
            return ""
        if self.format:
            return self.format(value)
        if isinstance(value, (bool, np.bool_)):
            return "yes" if value else "no"
        if isinstance(value, pd.Timestamp):
            return value.strftime("%Y-%m-%d %H:%M:%S %Z").strip()
        if not isinstance(value, numbers.Real):
            return str(value)
        number: Any = value
        if math.isinf(number):
            return "∞" if number > 0 else "-∞"
        sign = "+" if self.is_diff and number else ""
        if self.name in INSTANTS:
            return f"{(number - origin_ns) / 1e6:,.3f} ms"
        if self.stem.endswith("_ns"):
            return units.duration(number, signed=self.is_diff)
        if self.stem.endswith("bytes"):
            return units.size(number, signed=self.is_diff)
        if self.stem.endswith("share"):
            return f"{number * 100:{sign}.1f} %"
        if self.stem.endswith(IDS) and number == int(number):
            return str(int(number))
        return f"{number:{sign},.0f}" if number == round(number, 0) or abs(number) >= 1000 else f"{number:{sign}.4g}"


#: A comparison's `status`, shown only for what is added or removed.
STATUS = Col("status", format=lambda status: "" if status == "both" else status)


def percent_change(fraction: float) -> str:
    return f"{round(fraction * 100, 1) + 0.0:+,.1f} %"  # never -0.0


def is_missing(value: Any) -> bool:
    return value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value)
