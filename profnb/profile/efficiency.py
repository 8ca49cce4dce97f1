"""Kernel efficiency, memory and comparison of runs, on a profile."""

from profnb.profile.binding import Namespace
from profnb.store import Store


class Analyses(Store):
    pass


class Plots(Namespace):
    pass


class Views(Namespace):
    pass
