"""Frames in a notebook: shown with units and notes, and converted to a unit for plotting."""

from __future__ import annotations

import html
import re
import sys
from collections.abc import Callable
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError
from profnb.formats.source import UNIX_CLOCK_NS
from profnb.model import columns
from profnb.ui.cells import Col

UNIT_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "µs": 10**3, "μs": 10**3, "ns": 1}
SHOWN_UNITS = ("instant", "duration", "size", "share")
#: How DuckDB names an aggregate that keeps its argument's unit.
AGGREGATE = re.compile(r"(?:sum|avg|mean|min|max|median)\((\w+)\)")
COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3
NOTE_STYLE = "font-size:0.9em;max-width:60em;text-align:left;color:var(--jp-ui-font-color2,#757575)"


class Originals(str):
    """The columns with units, as profnb returned them.

    pandas keeps `attrs` and column names through `frame / 1000` and `count()`, so only the values tell whether a
    column still has its unit. This is text, so that `attrs` can be saved as JSON, and copies of a frame share it.
    """

    columns: dict[str, pd.Series]

    def __deepcopy__(self, memo: object) -> Originals:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def vouch_for(self, name: str, values: pd.Series) -> bool:
        if name not in self.columns or not _is_numeric(values):
            return False
        original, values = self.columns[name], values.dropna()
        return bool(values.isin(original[original.isin(values)]).all())


def with_units(frame: pd.DataFrame) -> pd.DataFrame:
    """Mark a result, so that IPython shows it with units and notes."""
    originals = Originals("profnb")
    originals.columns = {
        str(name): values.copy(deep=not COPIES_ON_WRITE)
        for name, values in frame.items()
        if _is_numeric(values) and columns.unit(_quantity(name)) in SHOWN_UNITS
    }
    frame.attrs["units"] = originals
    if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        formatter = shell.display_formatter.mimebundle_formatter
        if pd.DataFrame not in formatter:
            formatter.for_type(pd.DataFrame, _display)
    return frame


def in_unit(frame: pd.DataFrame, unit: str = "ms", *, origin_ns: int | None = None) -> pd.DataFrame:
    """A copy of a frame with its times in `ms`, `us`, `s` or `ns`: `dur_ns` becomes `dur_ms`, and so on.

    Instants, such as `start_ns`, count from the capture's start; in a frame of many runs, from that of their own run.

    Args:
        origin_ns: the instant that becomes 0. Give `run.origin_ns` if the frame has lost its `attrs`, as in a merge.
    """
    if not isinstance(frame, pd.DataFrame):
        raise ProfnbError(f"in_unit converts a DataFrame, not a {type(frame).__name__}.")
    if not isinstance(unit, str) or unit not in UNIT_NS:
        raise ProfnbError(f"unit={unit!r} is unknown. Use s, ms, us or ns.")
    suffix = "us" if UNIT_NS[unit] == 1000 else unit
    converted = frame.copy()
    names = list(frame.columns)
    for place, (name, values) in enumerate(frame.items()):
        if _is_numeric(values) and columns.stem(_quantity(name)).endswith("_ns"):
            if _is_instant(name, values):
                values = _since_start(frame, values, origin_ns)
            converted.isetitem(place, values if unit == "ns" else values.astype(float) / UNIT_NS[unit])
            names[place] = re.sub(r"_ns(?=(_base|_diff)?\)?$)", f"_{suffix}", name)
    converted.columns = pd.Index(names, name=frame.columns.name) if frame.columns.nlevels == 1 else frame.columns
    return converted


def _is_numeric(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def _quantity(name: Any) -> str:
    """The column name that tells the unit."""
    aggregate = AGGREGATE.fullmatch(str(name))
    return aggregate[1] if aggregate else str(name)


def _is_instant(name: Any, values: pd.Series) -> bool:
    """By its name or, as SQL may give it any name, by being far too large for a duration."""
    unit = columns.unit(_quantity(name))
    return unit == "instant" or (unit == "duration" and bool((values > UNIX_CLOCK_NS).any()))


def _since_start(frame: pd.DataFrame, instants: pd.Series, origin_ns: int | None = None) -> pd.Series:
    origin = frame.attrs.get("origin_ns") if origin_ns is None else origin_ns
    if origin is None:
        raise ProfnbError(f"The frame no longer says from when {instants.name} counts. Give origin_ns=run.origin_ns.")
    if not (instants >= origin // 2).any():  # it has been subtracted already
        return instants
    labels = frame.attrs.get("labels", ())
    if origin_ns is None and labels and set(labels) <= set(frame):
        by_run = {tuple(key): its for *key, its in frame.attrs["origins_ns"]}
        origin = [by_run.get(key, origin) for key in frame[labels].itertuples(index=False, name=None)]
    return instants - origin


def _display(frame: pd.DataFrame) -> dict[str, str] | None:
    """None leaves the frame to pandas."""
    originals = frame.attrs.get("units")
    if not isinstance(originals, Originals) or not frame.columns.is_unique:
        return getattr(frame, "_repr_mimebundle_", lambda: None)()
    options = pd.options.display
    most = options.max_rows or None
    if most and len(frame) > most:
        most = min(most, options.min_rows or most)
    ends = frame if most is None or len(frame) <= most else frame.iloc[[*range(most), *range(-most, 0)]]
    names = [name for name, values in ends.items() if originals.vouch_for(name, values)]
    instants = [name for name in names if _is_instant(name, ends[name])]
    notes = list(frame.attrs.get("notes", ()))
    if instants and len(frame):
        notes.append(f"{', '.join(instants)}: shown from the capture's start; the values are Unix nanoseconds.")
    formats = {name: _format(ends, name, name in instants) for name in names}
    layout = {"formatters": formats, "max_rows": most, "show_dimensions": options.show_dimensions}
    width = options.width if options.expand_frame_repr else None
    text = frame.to_string(**layout, max_cols=options.max_columns, max_colwidth=options.max_colwidth, line_width=width)
    bundle = {"text/plain": "\n".join([text, *notes])}
    if options.notebook_repr_html:
        lines = (f'<div class="tex2jax_ignore" style="{NOTE_STYLE}">{html.escape(note)}</div>' for note in notes)
        bundle["text/html"] = frame.to_html(**layout, max_cols=options.max_columns, notebook=True) + "".join(lines)
    return bundle


def _format(rows: pd.DataFrame, name: str, is_instant: bool) -> Callable[[Any], str]:
    """Spaces do not break, so that a unit stays beside its number."""
    column = Col("start_ns" if is_instant else _quantity(name))
    since = {}
    if is_instant and "origin_ns" in rows.attrs:
        since = dict(zip(rows[name], _since_start(rows, rows[name]), strict=True))
    return lambda value: " " + column.text(since.get(value, value)).replace(" ", "\u00a0")
