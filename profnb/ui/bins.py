"""Fitting many ranks and steps into a few bars or heat-map cells."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from profnb.ui import theme


def binned(ids: pd.Series, most: int) -> tuple[np.ndarray, list[str]]:
    """Each id's bin among at most `most` runs of neighbours, and the bins' labels."""
    known, place = np.unique(ids.to_numpy(), return_inverse=True)
    width = max(1, -(-len(known) // most))
    runs = [known[i : i + width] for i in range(0, len(known), width)]
    return place // width, [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]


class Grid:
    """A frame's rows in the cells of a heat map, by two columns of ids. Of those in one cell, the last shows."""

    def __init__(self, frame: pd.DataFrame, across: str, down: str, most_columns: int, most_rows: int) -> None:
        (x, self.columns), (y, self.rows) = binned(frame[across], most_columns), binned(frame[down], most_rows)
        self.is_reduced = len(self.columns) < frame[across].nunique() or len(self.rows) < frame[down].nunique()
        self._frame = frame
        self._shown = np.full((len(self.rows), len(self.columns)), -1)
        np.maximum.at(self._shown, (y, x), np.arange(len(frame)))

    def trace(self, values: pd.Series, unit: str, ids: list[str], hover: str, diverging: bool) -> dict[str, Any]:
        """`values` has one for each row of the frame. The columns `ids` become the `customdata` that `hover` names."""
        gap = 1 if max(self._shown.shape) <= 64 else 0
        return {
            "type": "heatmap",
            "x": self.columns,
            "y": self.rows,
            "z": np.where(self._shown < 0, np.nan, values.to_numpy()[self._shown]).astype(np.float32),
            "customdata": self._frame[ids].to_numpy()[self._shown].tolist(),
            "hovertemplate": f"{hover}: %{{z:,.2f}} {unit}<extra></extra>",
            "xgap": gap,
            "ygap": gap,
            "hoverongaps": False,
            "colorbar": {"title": {"text": unit}, "thickness": 10, "outlinewidth": 0, "lenmode": "fraction", "len": 1},
            **({"colorscale": theme.DIVERGING, "zmid": 0} if diverging else {"colorscale": theme.SEQUENTIAL}),
        }


def cell_axes(across: str, down: str) -> dict[str, Any]:
    axis = {"type": "category", "showgrid": False, "nticks": 17}
    return {
        "xaxis": {**axis, "title": {"text": across}},
        "yaxis": {**axis, "title": {"text": down}, "autorange": "reversed"},
        "margin": {"t": 36},
    }
