"""The chart of `mfu`."""

from __future__ import annotations

import pandas as pd
import plotly.graph_objects as go

from profnb.store import Selection, Store
from profnb.topics.kernels.mfu import mfu
from profnb.topics.kernels.peaks import Peak
from profnb.ui import theme
from profnb.ui.bins import binned

MOST_BARS = 64


def bars(steps: pd.DataFrame) -> go.Figure:
    """By rank or by step, whichever there are more of."""
    title = "Model FLOPs utilisation"
    if steps["mfu"].isna().all():
        return theme.empty(title, "The kernels' FLOPs or the chip's peak are not known")
    by = "rank" if steps["rank"].nunique() >= steps["step"].nunique() else "step"
    bins, labels = binned(steps[by], MOST_BARS)
    shares = {
        "Model": (steps["mfu"], theme.BLUE),
        "Recomputation": (steps["hardware_share"] - steps["mfu"], theme.PURPLE),
    }
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": labels,
            "y": (100 * share.groupby(bins).mean()).tolist(),
            "marker": {"color": colour},
            "hovertemplate": "%{y:.1f} %",
        }
        for name, (share, colour) in shares.items()
    ]
    return theme.figure(
        traces,
        title,
        280,
        barmode="stack",
        bargap=0.15 if len(labels) > 6 else 0.6,
        legend={"traceorder": "normal"},
        xaxis={"type": "category", "title": {"text": by.capitalize()}},
        yaxis={"title": {"text": "Of the chip's peak (%)"}, "rangemode": "tozero"},
    )


def plot_mfu(
    profile: Store, ranks: Selection = None, steps: Selection = None, *, peak_tflops: Peak = None
) -> go.Figure:
    """`mfu` as bars, with recomputation on top."""
    return bars(mfu(profile, ranks, steps, peak_tflops=peak_tflops))
