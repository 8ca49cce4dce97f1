"""What the charts of a dataset's folders and of its trainers share."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.ui import theme
from profnb.ui.theme import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, TEAL

FAINT, YELLOW, MAGENTA = "rgba(128,136,150,0.25)", theme.PALETTE[6], theme.PALETTE[7]
EPOCH_COLOURS = {
    "trained": BLUE,
    "ready": TEAL,
    "downloading": PURPLE,
    "detected": YELLOW,
    "complete": GREEN,
    "incomplete": ORANGE,
    "missing": GREY,
    "pending": FAINT,
    "failed": RED,
}
HOVER_TEXT_ONLY = {"hovertemplate": "%{hovertext}<extra></extra>"}


def wall_times(times: pd.Series, unit: str = "m") -> np.ndarray:
    """Zoned datetimes as text, far quicker than strftime."""
    return np.char.replace(np.datetime_as_string(times.dt.tz_localize(None).to_numpy(), unit), "T", " ")  # type: ignore[call-overload]
