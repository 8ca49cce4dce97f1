"""What shows below the picture: a slice's details, the slices linked to it, a range's statistics and search hits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from profnb.model.units import counted, duration
from profnb.topics.timeline.search import Hits
from profnb.topics.timeline.view.tree import rank_label
from profnb.ui.blocks import Facts, Heading
from profnb.ui.cells import Col
from profnb.ui.page import Block
from profnb.ui.table import Table

Row = dict[str, Any]
OnClick = Callable[[Row], object]
IN_HEADING = {"rank", "name", "lane", "kind", "depth", "track_id", "start_ns", "dur_ns", "self_ns", "pmu", "stack"}
LABELS = {"pid": "Process", "tid": "Thread", "bytes": "Size", "bandwidth_gbps": "Bandwidth", "count": "Elements"}
KIND_LABELS = {
    "step": "Steps",
    "stream": "Streams",
    "comm": "Communication",
    "plane": "Planes",
    "ccu": "CCU",
    "overlap": "Overlap",
    "framework": "PyTorch",
    "python": "Python",
    "cann": "CANN",
    "mstx": "MSTX",
    "system": "GC and OS",
}
PAGE_ROWS = 10
STACK_FRAMES = 100


def instant(ns: int) -> str:
    """A time on the axis, to the nanosecond."""
    return f"{'-' * (ns < 0)}{abs(ns) // 10**6:,}.{abs(ns) % 10**6:06d} ms"


def detail_blocks(detail: Row, start_ns: int) -> Iterator[Block]:
    """`start_ns` is from the axis's origin."""
    yield Heading(detail["name"][:400], f"{rank_label(detail['rank'])} · {detail['lane']}")
    facts = {
        "Start": instant(start_ns),
        "Duration": duration(detail["dur_ns"]),
        "Self time": duration(detail["self_ns"]),
        "Unix start (ns)": str(detail["start_ns"]),
    }
    others = {name: value for name, value in detail.items() if name not in IN_HEADING and value is not None}
    for name, value in sorted(others.items(), key=lambda item: item[0].endswith(("_id", "_ids"))):
        column = Col(name, LABELS.get(name, ""))
        facts[column.title] = (
            f"{value:,.2f} GB/s"
            if name == "bandwidth_gbps"
            else ", ".join(map(str, value))
            if isinstance(value, list)
            else column.text(value)[:2000]
        )
    yield Facts(facts)


def measured_blocks(detail: Row) -> Iterator[Block]:
    if metrics := {name: value for name, value in detail.get("pmu", {}).items() if value}:
        yield Heading("Hardware metrics", "Those that are zero are left out.")
        yield Facts({name: _metric(name, value) for name, value in metrics.items()})
    if stack := detail.get("stack"):
        frames = pd.DataFrame({"frame": stack[:STACK_FRAMES]})
        yield Table(
            "stack", frames, [Col("frame", "Call stack, innermost first", wrap=True)], sortable=False, footer=False
        )


def _metric(name: str, value: float) -> str:
    if name.endswith("_time"):
        return duration(value)
    return f"{value:.1%}" if name.endswith(("_ratio", "_rate")) else Col(name).text(value)


def chain_table(rows: list[Row], origin_ns: int, on_click: OnClick) -> Table:
    frame = pd.DataFrame(rows)[["slice_id", "lane", "name", "start_ns", "dur_ns"]]
    columns: list[Any] = [Col("name", "Linked slices"), "lane", Col("start_ns", "Start"), "dur_ns"]
    return Table("chain", frame, columns, on_click, page_size=PAGE_ROWS, origin_ns=origin_ns, footer=False)


def range_blocks(stats: pd.DataFrame, side: str, span: tuple[int, int], on_click: OnClick) -> Iterator[Block]:
    real = int(stats["count"][~stats["derived"]].sum())
    title = f"{side} {duration(span[1] - span[0])}".strip()
    yield Heading(title, f"{counted(real, 'slice')} in the range, counted whole. Click a name to search for it.")
    kind = Col("kind", "Lanes", format=KIND_LABELS.get)  # type: ignore[arg-type]
    derived = Col("derived", " ", format=lambda is_derived: "derived" * bool(is_derived))
    times = [Col("total_ns", "Wall time", bar=True), Col("self_ns", "Self time"), "mean_ns", "min_ns", "max_ns"]
    columns: list[Any] = ["name", kind, *[derived] * bool(stats["derived"].any()), "count", *times]
    key = "baseline-range" if side else "range"
    yield Table(key, stats, columns, on_click, page_size=PAGE_ROWS, empty="No slice of these lanes touches the range.")


def hits_table(hits: Hits, origin_ns: int, on_click: OnClick) -> Table:
    def fetch(sort: str | None, ascending: bool, page: int | None, page_size: int | None) -> pd.DataFrame:
        return hits.page(sort or "start_ns", ascending or not sort, page, page_size)

    columns: list[Any] = [Col("name", "Hits"), "rank", Col("start_ns", "Start"), "dur_ns", Col("self_ns", "Self time")]
    return Table("hits", fetch, columns, on_click, page_size=PAGE_ROWS // 2, origin_ns=origin_ns)


def hit_counts(hits: Hits) -> str:
    counts = [f"{count:,} on rank {rank}" for rank, count in list(hits.counts.items())[:8]]
    return ", ".join(counts) + f", and more on {len(hits.counts) - 8:,} others" * (len(hits.counts) > 8)
