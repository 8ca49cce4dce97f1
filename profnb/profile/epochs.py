"""Data loading, on a profile."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from profnb.profile.binding import Lazy, Namespace
from profnb.store import Store
from profnb.topics.data_waits import loader

if TYPE_CHECKING:
    import plotly.graph_objects as go

    from profnb.epochs import Dataset


class Analyses(Store):
    loader_time = loader.loader_time
    epoch_time = loader.epoch_time


class Plots(Namespace):
    def loader_time(self, dataset: Dataset | None = None, **options: Any) -> go.Figure:
        """Each step of `loader_time`, split into loader, checkpoint and the rest."""
        from profnb.topics.data_waits.chart import step_bars

        return step_bars(loader.loader_time(self._profile, dataset, **options))

    def epochs(self, dataset: Dataset | None = None, *, offset_seconds: float = 0, **options: Any) -> go.Figure:
        """Steps on the profile's time axis, above a dataset's lanes. Options are those of `loader_time`."""
        from profnb.topics.data_waits.chart import over_time

        steps = loader.loader_time(self._profile, dataset, offset_seconds=offset_seconds, **options)
        lanes = None if dataset is None else loader.shifted_lanes(dataset, offset_seconds)
        return over_time(steps, self._profile.origin_ns, lanes, None if dataset is None else dataset.schedule)


class Views(Namespace):
    epochs = Lazy("profnb.topics.data_waits.view:EpochsView")
