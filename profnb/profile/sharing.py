"""Reports and exports, on a profile."""

from profnb.profile.binding import Lazy
from profnb.store import Store


class Analyses(Store):
    report = Lazy("profnb.share:report")
    trace = Lazy("profnb.share:trace")
