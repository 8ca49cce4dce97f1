"""What bounds the kernels, how fast they compute, and which could be fused."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import traitlets

from profnb.model.units import counted, duration
from profnb.query.arguments import one_of
from profnb.query.paging import matching
from profnb.query.place import Place
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.topics.kernels import chart as plot
from profnb.topics.kernels.efficiency import SIGNATURE, kernel_efficiency
from profnb.topics.kernels.fusion import fusible_sequences
from profnb.topics.kernels.peaks import Peak
from profnb.topics.kernels.pipes import PIPES
from profnb.topics.operators.longest import longest_calls
from profnb.ui.blocks import SEARCH, Chart, Choice, Controls, Entry, Heading, Note, Row
from profnb.ui.cells import Col, is_missing
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView, not_recorded
from profnb.ui.table import Table

TABS = {"pipes": "Pipes", "flops": "TFLOP/s", "fusion": "Fusion"}
#: A larger capture starts on its first rank, as counters are most of a capture.
ALL_RANKS_BYTES, ALL_RANKS = 500_000_000, 16
KEY: list[Col | str] = ["op_type", "input_shapes", "count", Col("total_ns", bar=True)]
RATIOS = [Col(f"{pipe}_ratio", pipe, format=lambda ratio: f"{ratio * 100:.0f} %" if ratio else "") for pipe in PIPES]
RATES: list[Col | str] = [
    "precision",
    Col("tflops", "TFLOP/s", format="{:,.1f}".format),
    Col("peak_share", "Of peak"),
    Col("roof_share", "Of roof"),
    Col("intensity", "FLOPs per byte", format="{:,.0f}".format),
    Col("misaligned", wrap=True),
]
SEQUENCES: list[Col | str] = [
    Col("sequence", wrap=True),
    *("count", "total_ns", "share"),
    Col("saving_ns", "Saving, at most", bar=True),
    Col("gap_ns", "Gaps"),
    Col("busy_share", "Busy"),
    Col("mte_share", "Moving data"),
]


class EfficiencyView(ProfileView):
    """`kernel_efficiency` and `fusible_sequences`."""

    tab = traitlets.Unicode("pipes")
    by = traitlets.Unicode("shape")
    search = traitlets.Unicode()
    peak_tflops = traitlets.Any()
    peak_gbps = traitlets.Any()

    def __init__(
        self,
        profile: Store,
        *,
        ranks: Selection = None,
        steps: Selection = None,
        tab: str | None = None,
        by: str = "shape",
        search: str = "",
        peak_tflops: Peak = None,
        peak_gbps: float | None = None,
        **options: Any,
    ) -> None:
        """Each argument is a trait that can be set later.

        Args:
            ranks, steps: those to show; by default all, or the first rank of a large capture.
            tab: `pipes`, `flops` or `fusion`; by default `pipes`, on a device that has them.
            by, peak_tflops, peak_gbps: as for `kernel_efficiency`.
            search: text that a type, shape or sequence must contain.
        """
        every = profile.pick_ranks(None)
        is_large = len(every) > ALL_RANKS or profile.source_bytes(every) > ALL_RANKS_BYTES
        if is_large and ranks is None:
            ranks = every[0]
        tab = tab or ("pipes" if profile.platform.device == "NPU" else "flops")
        super().__init__(
            profile,
            ranks=ranks,
            steps=steps,
            tab=tab,
            by=by,
            search=search,
            peak_tflops=peak_tflops,
            peak_gbps=peak_gbps,
            **options,
        )

    def content(self) -> Iterator[Block | None]:
        yield Controls(Choice("tab", "", TABS, "tabs"))
        is_flops = self.tab == "flops"
        yield Controls(
            None if self.tab == "fusion" else Choice("by", "Group by", {"shape": "Shape", "type": "Type"}),
            SEARCH,
            self.rank_picker(),
            self.step_picker(),
            Entry("peak_tflops", "Peak TFLOP/s", "estimated", 7) if is_flops else None,
            Entry("peak_gbps", "Peak GB/s", "assumed", 7) if is_flops else None,
        )
        yield from {"pipes": self._pipes, "flops": self._flops, "fusion": self._fusion}[one_of(self.tab, TABS, "tab")]()

    def _kernels(self, **options: Any) -> tuple[pd.DataFrame, object]:
        """The rows that match the search, and all that they depend on."""
        options |= {"by": self.by, **self.selection}
        rows = self.memo(f"{self.tab} rows", options, lambda: kernel_efficiency(self.profile, **options))
        found = matching(rows, self.search, [name for name in ("op_type", "input_shapes", "bound") if name in rows])
        return found, (options, self.search)

    def _pipes(self) -> Iterator[Block | None]:
        if not self.profile.has("pmu"):
            yield not_recorded(self.profile, "pmu", "pipe counters")
            return
        rows, inputs = self._kernels()
        by_bound = rows.groupby("bound")["total_ns"].sum().sort_values(ascending=False)
        if len(by_bound):
            pipe, share = by_bound.index[0], by_bound.iloc[0] / (rows["total_ns"].sum() or 1)
            what = f"is bound by {PIPES[pipe]} ({pipe})" if pipe in PIPES else "saturates no pipe"
            yield Heading(f"{share * 100:.0f} % of kernel time {what}", "Click a row to see it in the timeline.")
        if impossible := int(rows["impossible"].sum()):
            yield Note(f"Impossible counter values in {counted(impossible, 'kernel')} are left out.", "warning")
        if len(rows) and rows["mte2_ratio"].isna().all():
            yield Note("The counters of loads and stores are missing. Record aic_metrics=AiCMetrics.PipeUtilization.")
        ratios = [column for column in RATIOS if rows[column.name].notna().any()]
        yield self._table("pipes", rows, [*KEY, "bound", *ratios, *(["impossible"] if impossible else [])])
        if len(rows):
            yield self.memo(
                "pipes", inputs, lambda: Row(Chart("pipes", plot.pipes(rows, 10)), Chart("bounds", plot.bounds(rows)))
            )

    def _flops(self) -> Iterator[Block | None]:
        entered = {"peak_tflops": self.peak_tflops, "peak_gbps": self.peak_gbps}
        peaks = {name: None if value == "" else value for name, value in entered.items()}
        every, inputs = self._kernels(pmu=False, **peaks)
        rows = every.dropna(subset="tflops")
        if rows.empty:
            needs = "profiler level 1" if self.profile.platform.device == "NPU" else "record_shapes=True"
            why = f" matches “{self.search}”" if self.search else f": they need {needs}"
            yield Note(f"{plot.NO_SHAPES}{why}.", "warning")
            return
        total = rows["total_ns"].sum()
        yield Heading(
            f"{(rows['tflops'] * rows['total_ns']).sum() / total:,.1f} TFLOP/s",
            f"in {duration(total)} of matmul, convolution and attention",
        )
        if basis := rows.attrs["peaks"]["basis"]:
            yield Note(f"The peaks follow from {basis}. Enter your chip's above.")
        if (rows["roof_share"] > 1).any():
            yield Note("A kernel lies above the roof if its tensors are in the L2 cache, or a mask saves it work.")

        def show(point: dict[str, Any]) -> None:
            if point.get("customdata") in rows.index:
                self._show(rows.loc[[point["customdata"]]].to_dict("records")[0])

        yield self.memo("roofline", inputs, lambda: Chart("roofline", plot.roofline(rows), show))
        yield self._table("flops", rows, [*KEY, *RATES, *(["padded"] if rows["padded"].any() else [])])

    def _fusion(self) -> Iterator[Block | None]:
        rows = matching(fusible_sequences(self.profile, self.ranks, self.steps), self.search, ["sequence"])
        if len(rows):
            share = (rows["saving_ns"] / rows["total_ns"] * rows["share"]).sum()
            saving = f"{duration(rows['saving_ns'].sum())}, {share * 100:.1f} % of kernel time"
            yield Heading(f"Fusing saves at most {saving}", "Click a row to see it in the timeline.")
        yield Table(
            "sequences",
            rows,
            SEQUENCES,
            on_click=lambda row: self.show_places([Place.of(row)], title=row["sequence"]),
            sort="saving_ns",
            empty="" if self.search else "No run of kernels that could be fused occurs more than five times on a rank.",
        )

    def _table(self, key: str, rows: pd.DataFrame, columns: list[Col | str]) -> Table:
        return Table(key, rows, columns, self._show, sort="total_ns", page_size=12)

    def _show(self, row: dict[str, Any]) -> None:
        """The kernels of this very type and shapes, longest first."""
        group = {name: row[name] for name in ("rank", "task_id", *SIGNATURE) if name in row}
        title = " · ".join(row[name] for name in ("op_type", "input_shapes") if not is_missing(row.get(name)))
        self.show_places(longest_calls(Scope.of(self.profile, **self.selection), "kernel", group), title=title)
