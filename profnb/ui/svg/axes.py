"""An axis: from a trace's values to numbers, from numbers to pixels, and its ticks."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import pandas as pd

from profnb.ui.svg.ink import at, words

DATE = re.compile(r"\d{4}-\d\d-\d\d([ T].*)?")
EPOCH = datetime(1970, 1, 1)
DATE_STEPS_S = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400)
PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def figure_of(value: float) -> str:
    """A number in a few characters."""
    size, prefix = next(((size, prefix) for size, prefix in PREFIXES if abs(value) >= size * 10), (1, ""))
    return f"{value / size:.4g}{prefix}"


def round_step(least: float) -> float:
    power = 10 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


class Axis:
    def __init__(self, options: dict[str, Any], values: list[Any]) -> None:
        """`values` are all that the traces put on it."""
        self.options = options
        self.kind = options.get("type", "-")
        if self.kind == "-":
            first = next((value for value in values if value is not None), 0)
            self.kind = "linear" if not isinstance(first, str) else "date" if DATE.fullmatch(first) else "category"
        self.categories: dict[str, int] = {}
        if self.kind == "category":
            names = [str(value) for value in (*options.get("categoryarray", ()), *values) if value is not None]
            if (order := options.get("categoryorder", "")).startswith("category"):
                names.sort(reverse=order.endswith("descending"))
            self.categories = {name: i for i, name in enumerate(dict.fromkeys(names))}
        self.visible = options.get("visible", True)
        self.title = words(at(options, "title.text")) if self.visible else ""
        self.low, self.high = 0.0, 1.0
        self.start, self.end = 0.0, 1.0  # in pixels

    def number(self, value: Any) -> float:
        """Dates count in milliseconds. What has no place on the axis is NaN."""
        if self.categories and str(value) in self.categories:
            return self.categories[str(value)]
        try:
            if self.kind == "date" and isinstance(value, str):
                return pd.Timestamp(value).tz_localize(None).value / 1e6
            return float(value)
        except (TypeError, ValueError):
            return math.nan

    def _linear(self, number: float) -> float:
        return number if self.kind != "log" else math.log10(number) if number > 0 else -math.inf

    def fit(self, numbers: Iterable[float], margin: float) -> None:
        known = [value for value in map(self._linear, numbers) if math.isfinite(value)]
        if self.options.get("rangemode") == "tozero" and self.kind != "log":
            known.append(0)
        low, high = min(known, default=0), max(known, default=1)
        pad = (high - low) * margin if high > low else 1
        self.low, self.high = low - (pad if low else 0), high + (pad if high or not low else 0)
        given = [self.number(v) if isinstance(v, str) else v for v in self.options.get("range") or (None, None)]
        self.low, self.high = (own if v is None else v for own, v in zip((self.low, self.high), given, strict=True))
        if self.low == self.high:
            self.high += 1
        if "reversed" in str(self.options.get("autorange")) and self.low < self.high:
            self.low, self.high = self.high, self.low

    def pixel(self, number: float) -> float:
        share = (self._linear(number) - self.low) / (self.high - self.low)
        return self.start + min(max(share, -10), 11) * (self.end - self.start)

    def holds(self, pixel: float) -> bool:
        return min(self.start, self.end) - 0.5 <= pixel <= max(self.start, self.end) + 0.5

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Numbers and labels. Ticks that the figure names are all given; the caller leaves out those that collide."""
        if not self.visible:
            return []
        prefix, suffix = (words(self.options.get(key)) for key in ("tickprefix", "ticksuffix"))
        if (values := self.options.get("tickvals")) is not None:
            texts = self.options.get("ticktext") or [f"{prefix}{value}{suffix}" for value in values]
            ticks = [(self.number(value), words(text)) for value, text in zip(values, texts, strict=False)]
        elif self.kind == "category":
            ticks = [(i, words(name)) for name, i in self.categories.items()]
        else:
            ticks = [(number, f"{prefix}{text}{suffix}") for number, text in self._even_ticks(max(most, 2))]
        shown = self.options.get("showticklabels", True)
        return [(n, text if shown else "") for n, text in ticks if not math.isnan(n) and self.holds(self.pixel(n))]

    def _even_ticks(self, most: int) -> list[tuple[float, str]]:
        low, high = sorted((self.low, self.high))
        least = (high - low) / most
        if self.kind == "log":
            factors = (1,) if high - low > 2.5 else (1, 2, 5) if high - low > 0.8 else range(1, 10)
            powers = range(math.floor(low), math.ceil(high) + 1, math.ceil(least))
            return [(f * 10.0**power, figure_of(f * 10.0**power)) for power in powers for f in factors]
        step = round_step(least)
        if self.kind == "date" and least > 500:
            step = next((s * 1000 for s in DATE_STEPS_S if s * 1000 >= least), round_step(least / 864e5) * 864e5)
        elif isinstance(asked := self.options.get("dtick"), (int, float)) or self.options.get("tickformat") == "d":
            step = max(step, asked or 1)
        numbers = [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
        if self.kind == "date":
            form = "%Y-%m-%d" if step >= 864e5 else "%m-%d %H:%M" if step >= 6e4 else "%H:%M:%S"
            times = [EPOCH + timedelta(milliseconds=number) for number in numbers]
            fractions = [f".{time.microsecond // 1000:03}" if step < 1000 else "" for time in times]
            return [(n, time.strftime(form) + f) for n, time, f in zip(numbers, times, fractions, strict=True)]
        is_share = str(self.options.get("tickformat")).endswith("%")
        size, unit = (0.01, "%") if is_share else next((p for p in PREFIXES if step >= p[0] * 2), (1, ""))
        digits = max(0, -math.floor(math.log10(step / size) + 1e-9))
        return [(n, f"{n / size:,.{digits}f}{unit if n or is_share else ''}") for n in numbers]
