"""`Delay` is in `background.py`; the timeline still imports it from here."""

from profnb.ui.background import Delay

__all__ = ["Delay"]
