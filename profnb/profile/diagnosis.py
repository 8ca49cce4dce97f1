"""Why it is slow, on a profile."""

from profnb.analysis import attribution as origins
from profnb.profile.binding import Namespace
from profnb.store import Store


class Analyses(Store):
    attribution = origins.attribution
    device_time = origins.device_time
    device_tree = origins.device_tree


class Plots(Namespace):
    pass


class Views(Namespace):
    pass
