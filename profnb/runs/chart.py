"""Charts across runs: `runs.plot`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from profnb.model import columns
from profnb.model.units import duration
from profnb.query.arguments import one_of, whole
from profnb.runs.collection import Collection
from profnb.runs.operators import operator_rows
from profnb.runs.summary import MEASURES, axis_of, series_labels, series_of, trend
from profnb.store import Selection
from profnb.topics.operators.grouping import STATISTICS
from profnb.ui import theme
from profnb.ui.cells import Col, percent_change

DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
#: Values that span more than this factor get a logarithmic axis.
WIDEST_LINEAR = 50


class Plots:
    """Charts across runs: each method returns a plotly Figure. Those of one run are in `runs[name].plot`."""

    def __init__(self, runs: Collection) -> None:
        self._runs = runs

    def ops(
        self,
        x: str | None = None,
        color: str | None = None,
        y: str = "median_ns",
        by: str | Sequence[str] = "type",
        *,
        top: int = 3,
        **options: Any,
    ) -> go.Figure:
        """A statistic of the costliest operators across the runs.

        Args:
            x: the label on the axis; by default the last one that is a number, or else the last.
            color: the label that sets the colour; by default the other labels or, if there are none, the operator.
            y: a statistic of `op_stats`. The median has its quartiles as error bars.
            by, options: for `op_stats`; `search="Attention"` chooses operators.
            top: how many of the costliest operators of each series to draw.
        """
        rows = operator_rows(self._runs, by, **options)
        color = None if color is None else self._runs.label(color, "color")
        return ops_chart(rows, axis_of(self._runs, x, color), color, one_of(y, STATISTICS, "y"), whole(top, "top", 1))

    def trend(
        self,
        x: str | None = None,
        color: str | None = None,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        tolerance: float = 0.01,
    ) -> go.Figure:
        """The median step of each run, with its quartiles, and a mark where a series changed beyond noise.

        `color` is a label, and the other arguments are those of `runs.trend`.
        """
        color = None if color is None else self._runs.label(color, "color")
        x = axis_of(self._runs, x, color)
        return trend_chart(trend(self._runs, x, ranks, steps, tolerance=tolerance), x, color)

    steps = trend

    def __repr__(self) -> str:
        return "<ops(), trend()>"


def ops_chart(rows: pd.DataFrame, x: str, color: str | None, y: str, top: int) -> go.Figure:
    """The frame of `operator_rows`."""
    title = "Calls" if y == "count" else f"{columns.label(y)} time" + ("" if y == "total_ns" else " of a call")
    if rows.empty:
        return theme.empty(title, "No operators")
    apart = series_labels(rows.drop_duplicates(rows.attrs["labels"]), x)
    costs = rows.groupby([*apart, "operator"], sort=False, as_index=False)["share"].sum()
    costs = costs.sort_values("share", ascending=False, kind="stable")
    costliest = costs.groupby(apart).head(top) if apart else costs.head(top)
    shown = rows[pd.MultiIndex.from_frame(rows[[*apart, "operator"]]).isin(list(map(tuple, costliest.values[:, :-1])))]
    if len(costliest) > len(costliest.drop_duplicates(apart) if apart else [None]):
        apart = [*apart, "operator"]
    elif shown["operator"].nunique() == 1:
        title += f": {shown['operator'].iloc[0]}"
    return _lines(shown, x, y, color, apart, title, ["operator", "count"])


def trend_chart(rows: pd.DataFrame, x: str, color: str | None) -> go.Figure:
    """The frame of `trend`."""
    measure = rows.attrs["measure"]
    shown = rows[rows[measure] > 0]
    if shown.empty:
        return theme.empty(MEASURES[measure], "No kernels")
    counted = "steps" if measure == "step_ns" else "calls"
    figure = _lines(shown, x, measure, color, series_labels(rows, x), MEASURES[measure], [counted])
    changed = shown[shown["shift"].notna()]
    if len(changed):
        tones = [theme.WORSE if shift > 0 else theme.BETTER for shift in changed["shift"]]
        figure.add_scatter(
            x=_positions(changed[x]),
            y=(changed[measure] / _scale(shown[measure])[1]).tolist(),
            name="Change beyond noise",
            mode="markers+text",
            text=[percent_change(shift) for shift in changed["shift"]],
            textposition="top left",
            textfont={"color": tones},
            marker={"symbol": "circle-open", "size": 15, "color": tones, "line": {"width": 2}},
            hoverinfo="skip",
            cliponaxis=False,
            showlegend=True,
        )
    return figure


def _scale(values: pd.Series) -> tuple[str, int]:
    return theme.time_scale([float(values.median())])


def _positions(labels: pd.Series) -> list[Any]:
    return [theme.plain(label) if isinstance(label, str) else label for label in labels.tolist()]


def _lines(
    rows: pd.DataFrame, x: str, y: str, color: str | None, apart: list[str], title: str, details: list[str]
) -> go.Figure:
    """A line for each combination of the columns `apart`. A point's `customdata` is its row's place in the frame."""
    unit, size = ("", 1) if y == "count" else _scale(rows[y])
    apart = list(dict.fromkeys([color, *apart])) if color and color != x else apart
    apart = [name for name in apart if rows[name].nunique() > 1 or name in (color, "operator")]
    coloured = [color] if color in apart else [name for name in apart if name != "operator"] or apart
    colours: dict[tuple[Any, ...], list[Any]] = {}
    traces = []
    for series in series_of(rows, x, apart):
        records = series.to_dict("records")
        key = tuple(records[0][name] for name in coloured)
        colours.setdefault(key, []).append(series)
        colour = theme.PALETTE[list(colours).index(key) % len(theme.PALETTE)]
        trace = {
            "type": "scatter",
            "mode": "lines+markers",
            "name": " · ".join(_series_name(name, records[0][name]) for name in apart),
            "showlegend": bool(apart),
            "x": _positions(series[x]),
            "y": (series[y] / size).tolist(),
            "customdata": series.index.tolist(),
            "line": {"color": colour, "width": 1.5, "dash": DASHES[(len(colours[key]) - 1) % len(DASHES)]},
            "hovertext": [_hover(record, rows.attrs["labels"], y, details) for record in records],
            "hoverinfo": "text",
        }
        if y in ("median_ns", "step_ns"):
            above, below = (series["q3_ns"] - series[y]) / size, (series[y] - series["q1_ns"]) / size
            trace["error_y"] = {"array": above.tolist(), "arrayminus": below.tolist(), "thickness": 1, "color": colour}
        traces.append(trace)
    order = _positions(series_of(rows, x, [])[0][x].drop_duplicates())
    xaxis = {"type": "category", "categoryorder": "array", "categoryarray": order, "title": {"text": theme.plain(x)}}
    is_wide = 0 < rows[y].min() * WIDEST_LINEAR < rows[y].max()
    axis_title = "Calls" if y == "count" else f"Time ({unit}{', log scale' if is_wide else ''})"
    yaxis = {"type": "log" if is_wide else "linear", "rangemode": "tozero", "title": {"text": axis_title}}
    return theme.figure(traces, title, 320, xaxis=xaxis, yaxis=yaxis)


def _series_name(label: str, value: Any) -> str:
    return theme.plain(value if isinstance(value, str) else f"{label} {value}", 40)


def _hover(row: dict[str, Any], labels: list[str], y: str, details: list[str]) -> str:
    lines = [", ".join(f"{name} {row[name]}" for name in labels)]
    lines += [f"{columns.label(name)}: {Col(name).text(row[name])}" for name in details]
    if y != "count":
        lines.append(duration(row[y]))
    return "<br>".join(theme.plain(line, 120) for line in lines)
