"""`run.view`."""

from profnb.profile.binding import Namespace, bind
from profnb.topics.communication.view import CommView
from profnb.topics.compare.view import CompareView
from profnb.topics.data_waits.view import EpochsView
from profnb.topics.findings.view import FindingsView
from profnb.topics.host.attribution_view import AttributionView
from profnb.topics.host.idle_view import IdleView
from profnb.topics.kernels.mfu_view import MfuView
from profnb.topics.kernels.view import EfficiencyView
from profnb.topics.layers.view import LayersView
from profnb.topics.layout.view import LayoutView
from profnb.topics.memory.view import MemoryView
from profnb.topics.operators.view import OpsView
from profnb.topics.overview.explore import ExploreView
from profnb.topics.overview.view import OverviewView
from profnb.topics.replay import path
from profnb.topics.replay.view import WhatIfView
from profnb.topics.serving.view import ServingView
from profnb.topics.steps.view import StepsView
from profnb.topics.timeline.view import TimelineView
from profnb.ui.profile import ProfileView

ProfileView.timeline_class = TimelineView
TimelineView.paths = path


class Views(Namespace):
    """Widgets: each has a `frame` of the data on screen."""

    overview = bind(OverviewView)
    explore = bind(ExploreView)
    ops = bind(OpsView)
    steps = bind(StepsView)
    layers = bind(LayersView)
    serving = bind(ServingView)
    comm = bind(CommView)
    attribution = bind(AttributionView)
    idle = bind(IdleView)
    efficiency = bind(EfficiencyView)
    memory = bind(MemoryView)
    timeline = bind(TimelineView)
    epochs = bind(EpochsView)
    compare = bind(CompareView)
    findings = bind(FindingsView)
    mfu = bind(MfuView)
    layout = bind(LayoutView)
    what_if = bind(WhatIfView)
