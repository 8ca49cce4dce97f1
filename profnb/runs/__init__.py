"""Many runs at once: every analysis of `Profile` over all of them, and charts and a view across them."""

from profnb.runs.opening import open_many
from profnb.runs.runs import Runs

__all__ = ["Runs", "open_many"]
