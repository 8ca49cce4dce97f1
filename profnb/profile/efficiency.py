"""Kernel efficiency, memory and comparison of runs, on a profile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from profnb.profile.binding import Lazy, Namespace
from profnb.query import against
from profnb.query.arguments import whole
from profnb.store import Selection, Store
from profnb.topics.compare import compare
from profnb.topics.kernels import efficiency, fusion, peaks
from profnb.topics.memory import usage as memory

if TYPE_CHECKING:
    import plotly.graph_objects as go


class Analyses(Store):
    kernel_efficiency = efficiency.kernel_efficiency
    chip_peaks = peaks.chip_peaks
    fusible_sequences = fusion.fusible_sequences
    memory_curves = memory.memory_curves
    memory_peaks = memory.memory_peaks
    peak_tensors = memory.peak_tensors
    memory_growth = memory.memory_growth
    memory_trend = memory.memory_trend
    kept_tensors = memory.kept_tensors
    compare = compare.compare


class Plots(Namespace):
    def pipes(self, by: str = "type", *, top: int = 12, **options: Any) -> go.Figure:
        """How busy each pipe is in the costliest groups of `kernel_efficiency`."""
        from profnb.topics.kernels.chart import pipes

        return pipes(efficiency.kernel_efficiency(self._profile, by, **options), whole(top, "top", 1))

    def roofline(self, by: str = "shape", **options: Any) -> go.Figure:
        """The TFLOP/s of `kernel_efficiency` under the chip's limits; set those with `peak_tflops` and `peak_gbps`."""
        from profnb.topics.kernels.chart import roofline

        return roofline(efficiency.kernel_efficiency(self._profile, by, **{"pmu": False, **options}))

    def memory(
        self,
        ranks: Selection = None,
        steps: Selection = None,
        component: str | None = None,
        baseline: Store | None = None,
    ) -> go.Figure:
        """Allocated, reserved and active memory over time, on the chosen rank with the highest peak."""
        from profnb.topics.memory.chart import curves

        base = None if baseline is None else memory.highest_curves(against.checked(baseline), component=component)
        return curves(memory.highest_curves(self._profile, ranks, steps, component), base, self._profile.origin_ns)

    def memory_growth(self, ranks: Selection = None, steps: Selection = None) -> go.Figure:
        """The peak of each step, and what is still allocated at its end."""
        from profnb.topics.memory.chart import growth

        return growth(memory.memory_growth(self._profile, ranks, steps))

    def peak_tensors(self, by: str | Sequence[str] = "op", *, top: int = 12, **options: Any) -> go.Figure:
        """The largest groups of `peak_tensors` or, with a baseline, those that changed most."""
        from profnb.topics.memory.chart import tensors

        return tensors(memory.peak_tensors(self._profile, by, **options), whole(top, "top", 1))

    def compare(
        self, baseline: Store | None = None, by: str | None = None, *, top: int = 5, **options: Any
    ) -> go.Figure:
        """The change in step time as a waterfall, with the `top` changes in each part of `compare`."""
        from profnb.topics.compare.chart import waterfall

        return waterfall(compare.compare(self._profile, baseline, by, **options), top=whole(top, "top", 1))


class Views(Namespace):
    efficiency = Lazy("profnb.topics.kernels.view:EfficiencyView")
    memory = Lazy("profnb.topics.memory.view:MemoryView")
    compare = Lazy("profnb.topics.compare.view:CompareView")
