"""A chart where no script runs."""

from __future__ import annotations

import base64

import plotly.graph_objects as go

from profnb.ui.page import Html, tag
from profnb.ui.svg import svg
from profnb.ui.svg.ink import words

SVG_URI = "data:image/svg+xml;base64,"


def picture(figure: go.Figure, width: int) -> Html:
    """An image, since sanitizers remove inline SVG."""
    source = SVG_URI + base64.b64encode(svg(figure, width).encode()).decode()
    return tag("img", src=source, alt=f"Chart: {words(figure.layout.title.text)}", style="max-width:100%")
