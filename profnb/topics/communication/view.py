"""Communication: who waits for whom, single collectives, links, bandwidth, and what unbalances ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd
import traitlets

from profnb.model import TABLES
from profnb.model.units import duration
from profnb.query.arguments import one_of
from profnb.query.baseline import Comparison
from profnb.store import Store
from profnb.topics.communication import balance, links, pipeline
from profnb.topics.communication import chart as plot
from profnb.topics.communication.arrivals import collective, collectives, usual_transfer_ns
from profnb.topics.communication.bandwidth import comm_bandwidth
from profnb.topics.communication.groups import comm_groups, exposed_comm, missing_note
from profnb.topics.communication.late_ops import late_ops
from profnb.topics.communication.stragglers import stragglers
from profnb.topics.steps.ranges import mstx_stats
from profnb.ui.blocks import Chart, Choice, Controls, Heading, Note
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.profile import ProfileView, not_recorded
from profnb.ui.table import Table

TABS = {
    "waiting": "Waiting",
    "collectives": "Collectives",
    "links": "Links",
    "bandwidth": "Bandwidth",
    "pipeline": "Pipeline",
    "balance": "Balance",
    "ranges": "MSTX ranges",
}
NEEDS = {"links": "comm_task", "balance": "kernel", "ranges": "mstx"}
#: Where these tables say it better than the common labels.
LABELS = {"total_ns": "Time", "exposed_comm_ns": "Exposed"}


def _columns(names: str, bar: str = "", compared: Sequence[str] = ()) -> list[Col]:
    columns = []
    for name in names.split():
        is_rate = name.endswith("gbps")
        columns.append(Col(name, LABELS.get(name, ""), name == bar, "{:,.2f}".format if is_rate else None))
        if name in compared:
            change = "{:+,.2f}".format if is_rate else None
            columns.append(Col(f"{name}_diff", "Δ", format=change, higher_is_better=is_rate or name.endswith("mhz")))
    return columns


class CommView(ProfileView):
    """One `tab` for each question about communication. `frame` is the tab's first table."""

    tab = traitlets.Unicode("waiting")
    metric = traitlets.Unicode("bandwidth_gbps", help="What the link matrix shows")
    collective = traitlets.Int(None, allow_none=True, help="By default, the one with the most waiting")
    late_rank = traitlets.Int(None, allow_none=True, help="Whose ops are listed; by default, the worst straggler's")

    def content(self) -> Iterator[Block | None]:
        yield Controls(
            Choice("tab", "Show", TABS),
            self.rank_picker(),
            self.step_picker(),
            self.compare_toggle(),
            Choice("metric", "Matrix", plot.LINK_METRICS, "list") if self.tab == "links" else None,
        )
        tab = one_of(self.tab, TABS, "tab")
        if not self.profile.has(table := NEEDS.get(tab, "comm_op")):
            yield not_recorded(
                self.profile, table, "communication ops" if table == "comm_op" else "communication tasks"
            )
            return
        if sides := self._sides:
            yield Note(sides.note(sides.step_ratio))
        own = {"links": self.metric, "collectives": self.collective, "waiting": self.late_rank}.get(tab)
        yield from self.memo(tab, (self.ranks, self.steps, self.base, own), lambda: list(getattr(self, f"_{tab}")()))

    @property
    def _sides(self) -> Comparison | None:
        return Comparison.of(self.profile, **self.selection, baseline=self.base)

    @property
    def _shares_dimensions(self) -> bool:
        """Groups of unknown kind are named anew in each run."""
        return bool(
            self.base and set(comm_groups(self.profile)["dimension"]) & set(comm_groups(self.base)["dimension"])
        )

    def _before(self, analysis: Callable[..., pd.DataFrame], scale: bool = True) -> pd.DataFrame | None:
        """The baseline's answer, in this side's terms."""
        sides = self._sides
        return sides and sides.scaled(sides.both(analysis)[1], plot.TOTALS if scale else ())

    def _ask(self, analysis: Callable[..., pd.DataFrame], keys: str, values: str, scale: bool = True) -> pd.DataFrame:
        if (sides := self._sides) is None:
            return analysis(self.profile, **self.selection)
        totals = plot.TOTALS if scale else ()
        return sides.pair(*sides.both(analysis), keys.split(), values.split(), totals, removed=False)

    def _table(self, key: str, rows: pd.DataFrame, names: str, bar: str = "", **options: Any) -> Table:
        compared = [name for name in names.split() if f"{name}_diff" in rows]
        return Table(key, rows, _columns(names, bar, compared), **{"page_size": 8, **options})

    def _waiting(self) -> Iterator[Block]:
        rows = self._ask(stragglers, "rank", "delay_ns wait_ns transfer_ns")
        late = rows[rows["is_straggler"]]
        if len(late):
            worst, more = late.iloc[0], f" {len(late) - 1:,} more ranks are late." if len(late) > 2 else ""
            more = f" Rank {late['rank'].iloc[1]} is late too." if len(late) == 2 else more
            yield Heading(
                f"Rank {worst['rank']} holds the others up by {duration(worst['delay_ns'])}",
                f"({worst['delay_share'] * 100:.1f} % of the run), on the {worst['cause']}.{more}",
            )
        elif rows["transfer_ns"].any():
            yield Heading("No loaded rank holds the others up.")
        yield from (Note(note, "warning") for note in stragglers(self.profile, **self.selection).attrs["notes"])
        if not rows["transfer_ns"].any():
            return
        yield Chart("waiting", plot.waiting(rows), lambda point: setattr(self, "late_rank", int(point["x"])))
        yield Heading("Ranks", "Click a rank for the ops in which it lost time.")
        names = "rank delay_ns delay_share cause late_count caused_wait_ns inherited_ns wait_ns transfer_ns"
        yield self._table(
            "ranks",
            rows,
            names,
            "delay_ns",
            sort="delay_ns",
            on_click=lambda r: setattr(self, "late_rank", int(r["rank"])),
        )
        rank = self.late_rank if self.late_rank is not None or late.empty else int(late["rank"].iloc[0])
        if rank is not None:
            ops = late_ops(self.profile, rank, self.steps or None)
            beside = (
                f"beside rank {ops['peer_rank'].iloc[0]}. Click an op to see it in the timeline." if len(ops) else ""
            )
            yield Heading(f"Where rank {rank} lost time", beside)
            yield self._table(
                "late ops",
                ops,
                "name side extra_ns total_ns peer_ns",
                "extra_ns",
                page_size=5,
                empty="It never came late through its own work.",
                on_click=lambda row: self.show_span(
                    row | {"rank": rank}, "" if row["name"].startswith("(") else row["name"]
                ),
            )

    def _collectives(self) -> Iterator[Block]:
        rows = collectives(self.profile, **self.selection)
        if rows.empty:
            yield Note("No communication op ran in these ranks and steps.")
            return
        picked = rows[rows["collective"] == self.collective]
        row = (picked if len(picked) else rows).iloc[0]
        ranks = collective(self.profile, int(row["collective"]))

        def show(point: dict[str, Any]) -> None:
            for op in ranks[ranks["rank"] == point.get("customdata")].to_dict("records"):
                self.show_span(op, row["name"].rsplit("_", 2)[0])

        usual = usual_transfer_ns(self._sides.base, row) if self._sides else None
        yield Chart("collective", plot.arrivals(ranks, f"{row['name']} ({row['dimension']})", usual), show)
        compared = "Δ is from the baseline's mean for the type and size. " * bool(self.base)
        yield Heading("Collectives", f"{compared}Click a row to draw it. Click a bar to see it in the timeline.")
        if self.base:
            rows = self._ask(collectives, "op_type bytes", "wait_ns transfer_ns", scale=False)
        yield self._table(
            "collectives",
            rows,
            "name dimension bytes step ranks last_rank wait_ns transfer_ns",
            "wait_ns",
            sort="wait_ns",
            on_click=lambda row: setattr(self, "collective", int(row["collective"])),
        )

    def _links(self) -> Iterator[Block]:
        rows = self._ask(links.link_matrix, "src_rank dst_rank link", "bandwidth_gbps")
        if rows.empty:
            yield Note(f"No transfers were recorded here. They need {TABLES['comm_task'].recorded_by}.", "warning")
            return
        figure = plot.matrix(rows, self.metric, self._before(links.link_matrix))
        yield Chart("matrix", figure, lambda point: self._show_transfers(point["customdata"][0]))
        jump = {"on_click": lambda row: self._show_transfers(row["src_rank"]), "decorate": _with_members}
        slow = links.slow_links(self.profile, self.ranks or None, self.steps or None)
        yield Heading("Slow links", "" if len(slow) else "None: links of one kind are about equally fast.")
        if len(slow):
            yield self._table(
                "slow links", slow, "src_rank dst_rank link bandwidth_gbps typical_gbps lost_ns", "lost_ns", **jump
            )
        yield Heading("All links", "Click one to see the sender's communication in the timeline.")
        yield self._table(
            "links", rows, "src_rank dst_rank link count total_bytes total_ns bandwidth_gbps", "bandwidth_gbps", **jump
        )
        yield Heading("Packet sizes")
        sizes = self._ask(links.packet_sizes, "link bytes", "bandwidth_gbps")
        yield self._table("packets", sizes, "link bytes is_small count total_bytes total_ns bandwidth_gbps", "total_ns")

    def _bandwidth(self) -> Iterator[Block]:
        if note := missing_note(self.profile):
            yield Note(note, "warning")
        yield Heading("Bandwidth", "without waiting. Click a row to see such ops in the timeline.")
        yield self._table(
            "bandwidth",
            self._ask(comm_bandwidth, f"op_type bytes {'dimension' * self._shares_dimensions}", "bandwidth_gbps"),
            "op_type bytes dimension count transfer_ns wait_ns bandwidth_gbps best_gbps bus_gbps",
            "transfer_ns",
            on_click=lambda row: self.show_in_timeline(self.profile.pick_ranks(self.ranks)[0], search=row["op_type"]),
        )
        yield Heading("By parallel dimension", "as the mean of the ranks that use it.")
        rows = self._ask(_by_dimension, "dimension", "exposed_comm_ns")
        yield self._table("dimensions", rows, "dimension ranks comm_ns exposed_comm_ns step_share", "exposed_comm_ns")

    def _pipeline(self) -> Iterator[Block]:
        rows = self._ask(pipeline.pipeline_bubbles, "rank", "bubble_ns", scale=False)
        if rows.empty:
            yield Note("No rank sends or receives, so there is no pipeline.")
            return
        yield Heading("Bubbles", "are the time in which only sends and receives ran.")
        yield self._table("bubbles", rows, "rank stage step step_ns compute_ns bubble_ns bubble_share", "bubble_ns")
        yield Heading("Sends and receives", "Click a pair to see it in the timeline.")
        yield self._table(
            "transfers",
            pipeline.p2p_pairs(self.profile, **self.selection),
            "src_rank dst_rank step bytes send_wait_ns receive_wait_ns transfer_ns",
            "receive_wait_ns",
            on_click=self._show_pair,
        )

    def _balance(self) -> Iterator[Block]:
        yield Heading("AI core frequency", "while kernels ran.")
        rows = self._ask(balance.throttling, "rank", "mean_mhz").sort_values("lost_ns", ascending=False, kind="stable")
        names = "rank is_throttled nominal_mhz mean_mhz min_mhz slow_ns lost_ns"
        yield self._table("frequency", rows, names, "lost_ns", empty="The frequency was not recorded.")
        yield Heading("Expert load", "is 1 for a rank that has its group's mean.")
        rows = self._ask(balance.expert_load, "rank", "load").sort_values("load", ascending=False, kind="stable")
        names = "rank group count total_ns tokens load spread"
        yield self._table("experts", rows, names, "load", empty="No GroupedMatmul kernel ran.")

    def _ranges(self) -> Iterator[Block]:
        yield Heading("MSTX ranges", "on the host and on the device. Click one to see it in the timeline.")
        yield self._table(
            "ranges",
            self._ask(mstx_stats, "name domain", "mean_ns device_mean_ns"),
            "name domain count total_ns self_ns mean_ns max_ns device_mean_ns device_max_ns slowest_rank",
            "total_ns",
            page_size=15,
            empty="No range, and no pair of X_start and X_stop markers.",
            on_click=lambda row: self.show_in_timeline(int(row["slowest_rank"]), search=row["name"]),
        )

    def _show_transfers(self, rank: int) -> None:
        """The rank's longest transfer."""
        for row in collectives(self.profile, int(rank), self.steps or None).nlargest(1, "transfer_ns").itertuples():
            self.show_in_timeline(int(rank), row.start_ns, row.start_ns + row.wait_ns + row.transfer_ns, row.name)

    def _show_pair(self, row: dict[str, Any]) -> None:
        rank, side = (row["src_rank"], "send") if pd.isna(row["dst_rank"]) else (row["dst_rank"], "receive")
        length = sum(int(row[name]) for name in (f"{side}_wait_ns", "transfer_ns") if pd.notna(row[name]))
        self.show_span(
            {"rank": rank, "start_ns": row[f"{side}_start_ns"], "dur_ns": length or 10**6}, row[f"{side}_name"]
        )


def _with_members(links: pd.DataFrame) -> pd.DataFrame:
    """A receiver whose rank the capture does not tell reads as its place in its group."""
    if links["unknown"].isna().all():
        return links
    member = links["unknown"].str.partition(" of ")[0]
    return links.assign(dst_rank=links["dst_rank"].astype(object).where(member.isna(), member))


def _by_dimension(profile: Store, **selection: Any) -> pd.DataFrame:
    ranks = exposed_comm(profile, **selection).groupby("dimension")
    means = ranks[["comm_ns", "exposed_comm_ns", "step_share"]].mean().assign(ranks=ranks.size())
    return means.sort_values("exposed_comm_ns", ascending=False).reset_index()
