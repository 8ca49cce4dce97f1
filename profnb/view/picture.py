"""A chart where no script runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.view.page import Html, tag

if TYPE_CHECKING:
    import plotly.graph_objects as go


def picture(figure: go.Figure) -> Html:
    return tag("i", f"Chart: {figure.layout.title.text}")
