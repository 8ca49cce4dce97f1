"""What shows below the picture: a slice's details, the slices linked to it, a range's statistics and search hits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from profnb.model.units import counted, duration
from profnb.store.selection import spell
from profnb.topics.timeline.flows import Chain
from profnb.topics.timeline.search import Hits
from profnb.topics.timeline.view.state import Row, Span
from profnb.topics.timeline.view.totals import Totals
from profnb.topics.timeline.view.tree import rank_label
from profnb.topics.timeline.words import worded
from profnb.ui.blocks import Control, Controls, Facts, Group, Heading, Note
from profnb.ui.cells import Col, is_missing
from profnb.ui.page import Block
from profnb.ui.table import Table

OnClick = Callable[[Row], object]
IN_HEADING = {"rank", "name", "lane", "kind", "depth", "track_id", "start_ns", "dur_ns", "self_ns", "pmu", "stack"}
LABELS = {"pid": "Process", "tid": "Thread", "bytes": "Size", "bandwidth_gbps": "Bandwidth", "count": "Elements"}
KIND_LABELS = {
    "step": "Steps",
    "layer": "Layers",
    "stream": "Streams",
    "task": "Other tasks",
    "comm": "Communication",
    "plane": "Planes",
    "ccu": "CCU",
    "overlap": "Overlap",
    "framework": "PyTorch",
    "python": "Python",
    "cann": "{runtime}",
    "mstx": "{markers}",
    "system": "GC and OS",
}
PAGE_ROWS = 10
STACK_FRAMES = 100
HEADING_CHARACTERS = 100
FACT_CHARACTERS = 2000
COUNTED_RANKS = 8


class Title(Group):
    """A heading with buttons beside it."""

    style = "pn-tl-title"


def instant(ns: int) -> str:
    """A time on the axis, to the nanosecond."""
    milliseconds, rest = divmod(abs(ns), 10**6)
    return f"{'-' if ns < 0 else ''}{milliseconds:,}.{rest:06d} ms"


def detail_blocks(detail: Row, start_ns: int, buttons: list[Control]) -> Iterator[Block]:
    """`start_ns` is from the axis's origin."""
    name = detail["name"]
    is_long = len(name) > HEADING_CHARACTERS
    short = f"{name[:HEADING_CHARACTERS]}…" if is_long else name
    yield Title(Heading(short, f"{rank_label(detail['rank'])} · {detail['lane']}"), Controls(*buttons))
    facts = {
        "Start": instant(start_ns),
        "Duration": duration(detail["dur_ns"]),
        "Self time": duration(detail["self_ns"]),
    }
    others = [key for key, value in detail.items() if key not in IN_HEADING and value is not None]
    for key in sorted(others, key=lambda key: key.endswith(("_id", "_ids"))):
        column = Col(key, LABELS.get(key, ""))
        facts[column.title] = _fact(column, detail[key])
    yield Facts(facts | {"Unix start (ns)": str(detail["start_ns"])})
    if is_long:
        yield Note(name[:FACT_CHARACTERS])


def _fact(column: Col, value: Any) -> str:
    if column.name == "bandwidth_gbps":
        return f"{value:,.2f} GB/s"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    text = column.text(value)[:FACT_CHARACTERS]
    return text.replace(";", "; ") if column.name.startswith(("input_", "output_")) else text  # wraps by tensor


def chain_blocks(chain: Chain, origin_ns: int, on_click: OnClick) -> Iterator[Block]:
    if len(chain.rows) > 1:
        frame = pd.DataFrame(chain.rows)[["slice_id", "lane", "name", "start_ns", "dur_ns"]]
        columns: list[Any] = [Col("name", "Linked slices"), "lane", Col("start_ns", "Start"), "dur_ns"]
        yield Table("chain", frame, columns, on_click, page_size=PAGE_ROWS, origin_ns=origin_ns, footer=False)
    if chain.left_out:
        yield Note(f"And {chain.left_out:,} more: see run.flows(slice_id=…).")


def measured_blocks(detail: Row) -> Iterator[Block]:
    if metrics := {name: value for name, value in detail.get("pmu", {}).items() if value}:
        yield Heading("Hardware metrics", "Those that are zero are left out.")
        yield Facts({name: _metric(name, value) for name, value in metrics.items()})
    if stack := detail.get("stack"):
        frames = pd.DataFrame({"frame": stack[:STACK_FRAMES]})
        column = Col("frame", "Call stack, innermost first", wrap=True)
        yield Table("stack", frames, [column], sortable=False, footer=False)


def _metric(name: str, value: float) -> str:
    if name.endswith("_time"):
        return duration(value)
    return f"{value:.1%}" if name.endswith(("_ratio", "_rate")) else Col(name).text(value)


def range_blocks(totals: Totals, span: Span, platform: str, on_click: OnClick) -> Iterator[Block]:
    length = duration(span[1] - span[0])
    if not totals.tracks:
        yield Heading(length, "The range covers no lane. Drag across some, or in the ruler for all on screen.")
    for side, stats in totals.slices.items():
        derived = stats["derived"]
        count = int(stats["count"].sum() if derived.all() else stats["count"][~derived].sum())
        hint = "" if side or not count else " Click a name to search for it."
        yield Heading(f"{side} {length}".strip(), f"{counted(count, 'slice')} in the range, counted whole.{hint}")
        columns: list[Any] = ["name", Col("kind", "Lanes", format=lambda kind: worded(KIND_LABELS[kind], platform))]
        if derived.any():
            columns.append(Col("derived", " ", format=lambda is_derived: "derived" if is_derived else ""))
        columns += ["count", Col("total_ns", "Wall time", bar=True), Col("self_ns", "Self time")]
        yield Table(
            "baseline-range" if side else "range",
            stats,
            [*columns, "mean_ns", "min_ns", "max_ns"],
            None if side else on_click,
            page_size=PAGE_ROWS,
            empty="No slice of these lanes touches the range.",
        )
    if totals.counters:
        yield Heading(length, "The counters in the range.")
        columns = [Col("name", "Counter"), "first", "last", "lowest", "highest"]
        counters = pd.DataFrame(totals.counters)
        yield Table("counters", counters, columns, page_size=PAGE_ROWS, decorate=_in_units, footer=False)


def _in_units(counters: pd.DataFrame) -> pd.DataFrame:
    def text(value: float, unit: str | None) -> str:
        if is_missing(value):
            return ""
        return Col("bytes").text(int(value)) if unit == "B" else f"{value:,.6g} {'' if is_missing(unit) else unit}"

    names = ("first", "last", "lowest", "highest")
    return counters.assign(**{name: list(map(text, counters[name], counters["unit"])) for name in names})


def hits_table(hits: Hits, origin_ns: int, on_click: OnClick) -> Table:
    def fetch(sort: str | None, ascending: bool, page: int | None, page_size: int | None) -> pd.DataFrame:
        return hits.page(sort or "start_ns", ascending or not sort, page, page_size)

    columns: list[Any] = [Col("name", "Hits"), "rank", Col("start_ns", "Start"), "dur_ns", Col("self_ns", "Self time")]
    return Table("hits", fetch, columns, on_click, page_size=PAGE_ROWS // 2, origin_ns=origin_ns)


def searched(hits: Hits) -> str:
    """Which ranks were searched, and the hits on each."""
    ranks = hits.lanes.ranks
    counts = [f"{count:,} on rank {rank}" for rank, count in list(hits.counts.items())[:COUNTED_RANKS]]
    if len(hits.counts) > COUNTED_RANKS:
        counts.append(f"and more on {len(hits.counts) - COUNTED_RANKS:,} others")
    return f"Searched {'ranks' if len(ranks) > 1 else 'rank'} {spell(ranks)}: {', '.join(counts) or 'no hits'}."
