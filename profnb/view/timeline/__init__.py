"""The timeline view. Python decides what to draw; the `timeline*.js` modules draw it, pan and zoom."""

from profnb.view.timeline.view import TimelineView

__all__ = ["TimelineView"]
