"""The entry object, and the lines that bind each topic's analyses, charts and views to it."""

from profnb.profile.opening import open
from profnb.profile.profile import Profile

__all__ = ["Profile", "open"]
