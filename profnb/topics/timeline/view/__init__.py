"""The timeline view. Python decides what to draw; the `timeline*.js` modules draw it, pan and zoom."""

from profnb.topics.timeline.view.view import TimelineView

__all__ = ["TimelineView"]
