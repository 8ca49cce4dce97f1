"""The one entry object."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from profnb.model.units import counted
from profnb.profile.binding import bind
from profnb.query.analysis import analysis
from profnb.query.export import PathLike
from profnb.store import Selection, Store
from profnb.topics.communication.arrivals import collective, collectives
from profnb.topics.communication.balance import expert_load, throttling
from profnb.topics.communication.bandwidth import comm_bandwidth
from profnb.topics.communication.clocks import clock_offsets
from profnb.topics.communication.groups import comm_groups, exposed_comm, missing_ranks
from profnb.topics.communication.late_ops import late_ops
from profnb.topics.communication.links import awaited_ranks, link_matrix, packet_sizes, slow_links
from profnb.topics.communication.pipeline import p2p_pairs, pipeline_bubbles
from profnb.topics.communication.stragglers import stragglers
from profnb.topics.communication.waiting import wait_breakdown
from profnb.topics.compare.compare import compare
from profnb.topics.data_waits.loader import epoch_time, loader_time
from profnb.topics.findings import finding_rows, findings
from profnb.topics.host.attribution import attribution, device_time, device_tree
from profnb.topics.host.idle import idle_causes, idle_gaps
from profnb.topics.host.launching import host_ops, launch_queue
from profnb.topics.kernels.efficiency import kernel_efficiency
from profnb.topics.kernels.fusion import fusible_sequences
from profnb.topics.kernels.mfu import mfu
from profnb.topics.kernels.peaks import chip_peaks
from profnb.topics.layers.analyses import block_times, layer_times, layers, typical_layer
from profnb.topics.layout.measures import layout
from profnb.topics.layout.ranks import find_rank, ranks
from profnb.topics.layout.schedule import pipeline_schedule
from profnb.topics.memory.usage import (
    kept_tensors,
    memory_curves,
    memory_growth,
    memory_peaks,
    memory_trend,
    peak_tensors,
)
from profnb.topics.operators.calls import op_calls
from profnb.topics.operators.metrics import kernels
from profnb.topics.operators.statistics import api_stats, op_durations, op_stats
from profnb.topics.overview.contents import captures, missing, problems
from profnb.topics.replay.path import critical_path, critical_time
from profnb.topics.replay.what_if import what_if
from profnb.topics.serving.analyses import between_steps, serving, serving_steps
from profnb.topics.steps.breakdown import step_breakdown
from profnb.topics.steps.finding.listing import steps
from profnb.topics.steps.ranges import mstx_stats
from profnb.topics.timeline.detail import slice_detail
from profnb.topics.timeline.flows import flows
from profnb.topics.timeline.ranges import range_stats
from profnb.topics.timeline.search import search_slices
from profnb.topics.timeline.slices import counters, find_slices, slices, tracks

if TYPE_CHECKING:
    from profnb.profile.plots import Plots
    from profnb.profile.views import Views


@analysis
def sql(profile: Store, query: str, /, **params: Any) -> pd.DataFrame:
    """Run DuckDB SQL over the model tables of all ranks. Keyword arguments bind `$name` parameters."""
    return profile.user_sql(query, params)


@analysis
def raw_sql(profile: Store, query: str, /, **params: Any) -> pd.DataFrame:
    """Run DuckDB SQL on the vendor tables of each rank's SQLite file, and add a `rank` column."""
    return profile.raw_sql(query, params)


class Profile:
    """An opened capture, from `profnb.open`. Analyses return frames, `plot` has the charts and `view` the widgets."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def name(self) -> str:
        """The folder's or file's name."""
        return self._store.name

    @property
    def origin_ns(self) -> int:
        """The earliest start of any rank's capture, in Unix nanoseconds. Views show times from here."""
        return self._store.origin_ns

    ranks = property(bind(ranks))
    steps = property(bind(steps))
    captures = property(bind(captures))
    sql = bind(sql)
    raw_sql = bind(raw_sql)
    missing = bind(missing)
    problems = bind(problems)
    find_rank = bind(find_rank)
    layout = bind(layout)
    pipeline_schedule = bind(pipeline_schedule)

    op_stats = bind(op_stats)
    api_stats = bind(api_stats)
    op_durations = bind(op_durations)
    op_calls = bind(op_calls)
    kernels = bind(kernels)

    step_breakdown = bind(step_breakdown)
    mstx_stats = bind(mstx_stats)

    layers = bind(layers)
    block_times = bind(block_times)
    layer_times = bind(layer_times)
    typical_layer = bind(typical_layer)
    serving = bind(serving)
    serving_steps = bind(serving_steps)
    between_steps = bind(between_steps)

    wait_breakdown = bind(wait_breakdown)
    stragglers = bind(stragglers)
    late_ops = bind(late_ops)
    clock_offsets = bind(clock_offsets)
    comm_groups = bind(comm_groups)
    missing_ranks = bind(missing_ranks)
    exposed_comm = bind(exposed_comm)
    collectives = bind(collectives)
    collective = bind(collective)
    comm_bandwidth = bind(comm_bandwidth)
    link_matrix = bind(link_matrix)
    packet_sizes = bind(packet_sizes)
    slow_links = bind(slow_links)
    awaited_ranks = bind(awaited_ranks)
    p2p_pairs = bind(p2p_pairs)
    pipeline_bubbles = bind(pipeline_bubbles)
    expert_load = bind(expert_load)
    throttling = bind(throttling)

    attribution = bind(attribution)
    device_time = bind(device_time)
    device_tree = bind(device_tree)
    host_ops = bind(host_ops)
    launch_queue = bind(launch_queue)
    idle_gaps = bind(idle_gaps)
    idle_causes = bind(idle_causes)

    kernel_efficiency = bind(kernel_efficiency)
    mfu = bind(mfu)
    chip_peaks = bind(chip_peaks)
    fusible_sequences = bind(fusible_sequences)

    memory_curves = bind(memory_curves)
    memory_peaks = bind(memory_peaks)
    peak_tensors = bind(peak_tensors)
    memory_growth = bind(memory_growth)
    memory_trend = bind(memory_trend)
    kept_tensors = bind(kept_tensors)

    tracks = bind(tracks)
    slices = bind(slices)
    find_slices = bind(find_slices)
    counters = bind(counters)
    slice_detail = bind(slice_detail)
    search_slices = bind(search_slices)
    flows = bind(flows)
    range_stats = bind(range_stats)

    loader_time = bind(loader_time)
    epoch_time = bind(epoch_time)
    critical_path = bind(critical_path)
    critical_time = bind(critical_time)
    what_if = bind(what_if)
    compare = bind(compare)
    findings = bind(findings)
    finding_rows = bind(finding_rows)

    # What follows loads plotly or the widgets, which take long to import, only when it is used.

    @property
    def plot(self) -> Plots:
        """The charts."""
        from profnb.profile.plots import Plots

        return Plots(self._store)

    @property
    def view(self) -> Views:
        """The widgets."""
        from profnb.profile.views import Views

        return Views(self._store)

    def report(
        self,
        out: PathLike | None = None,
        *,
        baseline: Profile | None = None,
        ranks: Selection = None,
        steps: Selection = None,
        base_ranks: Selection = None,
        base_steps: Selection = None,
        anonymize: bool = False,
    ) -> Path:
        """Write a report as one interactive file that needs no kernel and no network.

        Args:
            out: by default NAME-report.html.
            baseline, base_ranks, base_steps: what to compare with, as for `compare`.
            anonymize: replace host names, addresses and absolute paths.
        """
        from profnb.share.reports import report  # loads every view

        chosen = {"ranks": ranks, "steps": steps, "base_ranks": base_ranks, "base_steps": base_steps}
        return report(self._store, out, baseline=baseline, anonymize=anonymize, **chosen)

    def trace(
        self,
        out: PathLike | None = None,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
        align: bool = False,
        anonymize: bool = False,
    ) -> Path:
        """Write the slices, flows and counters of some steps or a window as a Chrome trace, for Perfetto.

        Args:
            out: by default NAME-trace.json. An ending of `.gz` compresses it.
            start_ns, end_ns: the window, in recorded Unix nanoseconds.
            align: correct each rank's times by `clock_offsets`.
            anonymize: replace host names, addresses and absolute paths.
        """
        from profnb.share.traces import trace  # loads parts of the views

        return trace(
            self._store,
            out,
            ranks=ranks,
            steps=steps,
            start_ns=start_ns,
            end_ns=end_ns,
            align=align,
            anonymize=anonymize,
        )

    def __repr__(self) -> str:
        registry = self._store.registry
        facts = [counted(len(registry), "rank")]
        if left_out := len(registry.problems) + len(self._store.damaged):
            facts.append(f"{counted(left_out, 'file')} left out")
        if others := len(registry.captures) - 1:
            facts.append(counted(others, "other capture"))
        return f"<Profile {self.name}: {', '.join(facts)}>"

    def _ipython_display_(self) -> None:
        self.view.overview()._ipython_display_()

    def _repr_html_(self) -> str:
        view = self.view.overview()
        view.settle()
        return view._repr_html_()
