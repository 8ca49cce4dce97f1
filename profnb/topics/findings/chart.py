"""The chart of `findings`."""

from __future__ import annotations

import pandas as pd
import plotly.graph_objects as go

from profnb.store import Selection, Store
from profnb.topics.findings import findings
from profnb.topics.operators.chart import totals
from profnb.ui import theme


def gains(found: pd.DataFrame, title: str = "What each fix would gain") -> go.Figure:
    """The frame of `findings`. Estimates, and parts of another finding, are paler."""
    if found.empty:
        return theme.empty(title, "No findings")
    firm = (found["basis"] == "measured") & found["part_of"].isna()
    figure = totals(pd.DataFrame({"name": found["title"], "total_ns": found["gain_ns"]}), title, len(found))
    figure.update_traces(marker_color=[theme.BLUE if is_firm else "#a9c4f2" for is_firm in firm])
    figure.update_xaxes(title_text=f"Per step ({theme.time_scale(found['gain_ns'])[0]})")
    return figure.update_yaxes(ticktext=[theme.plain(text, 64) for text in found["title"]])


def plot_findings(profile: Store, ranks: Selection = None, steps: Selection = None, top: int | None = 12) -> go.Figure:
    """How much shorter a step would be with each finding's fix."""
    return gains(findings(profile, ranks, steps, top))
