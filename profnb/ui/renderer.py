"""Gives each figure in a notebook a picture beside plotly's own output, which nbconvert and GitHub do not show."""

from __future__ import annotations

from typing import Any

import plotly.io as pio
from plotly.io.base_renderers import MimetypeRenderer

from profnb.ui.svg import svg

NAME = "profnb_picture"
#: Defaults under which a figure has no other form. Any other is the user's choice.
BARE = ("plotly_mimetype", "jupyterlab", "vscode", "nteract")


class PictureRenderer(MimetypeRenderer):
    def to_mimebundle(self, fig_dict: dict[str, Any]) -> dict[str, str]:
        try:
            return {"image/svg+xml": svg(fig_dict)}
        except Exception:  # a user's own figure must show, whatever is in it
            return {"text/plain": "This chart shows in JupyterLab, and through profnb export."}


def install() -> None:
    if NAME not in pio.renderers and pio.renderers.default in BARE:
        pio.renderers[NAME] = PictureRenderer()
        pio.renderers.default += f"+{NAME}"
