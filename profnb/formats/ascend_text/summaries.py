"""The profiler's own totals: `step_trace_time.csv`, `communication.json` and `communication_matrix.json`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from profnb.errors import ProfnbError
from profnb.formats import layout, text_files
from profnb.formats.ascend_text.export import Export
from profnb.formats.ascend_text.side_files import LINKS, OPS, STEP_TIMES, STEPS
from profnb.formats.text_numbers import duration_ns, integer

MILLION = 10**6  # bytes in one of its MB, and nanoseconds in a millisecond
OVER_SDMA = {"HCCS", "PCIE", "SIO"}  # the entry SDMA repeats these
INT, TEXT = pa.int64(), pa.string()
TRANSIT = pa.struct({"link": TEXT, "bytes": INT, "transit_ns": INT, "packets": INT, "large_packet_ratio": pa.float64()})
KEYS = {"member": INT, "step": INT, "group_name": TEXT}
OP = pa.schema(
    KEYS
    | {"op_id": INT, "name": TEXT, "start_ns": INT, "elapsed_ns": INT, "transit_ns": INT, "wait_ns": INT}
    | {"transits": pa.list_(TRANSIT)}
)
LINK = pa.schema(
    KEYS | {"op_type": TEXT, "src_rank": INT, "dst_rank": INT, "link": TEXT, "bytes": INT, "transit_ns": INT}
)

Row = dict[str, Any]


def _step_summary(export: Export) -> str:
    times = ", ".join(f"{duration_ns(name)} AS {name}_ns" for name in STEP_TIMES)
    # A file has one device's rows, unless its process used several.
    is_only_device = "coalesce(min(device) OVER (PARTITION BY rank) = max(device) OVER (PARTITION BY rank), true)"
    return f"""SELECT rank, {integer("step")} AS step, {times} FROM {export.side_file(STEPS)}
        QUALIFY {integer("device")} = {export.own_device} OR {not export.first.shared} AND {is_only_device}
        ORDER BY rank, line"""


def of_ops(export: Export) -> str:
    """The rows of `comm_summary`, with `op_id` and a list of `transits`."""
    return _copied(export, OPS, OP, _op_rows)


def usable(export: Export, role: str) -> str | None:
    """A relation of one file's rows; None if it is absent or damaged, as the other files can do without it."""
    if not export.has(role):
        return None
    try:
        if role == STEPS:
            return f"({_step_summary(export)})"
        return of_ops(export) if role == OPS else _copied(export, LINKS, LINK, _link_rows)
    except ProfnbError:
        if len(export.sources) > 1 or export.first.paths(role) == [export.first.path]:
            raise  # the ranks are then read one by one, or this one has nothing else
        return None


def recorded(export: Export, role: str) -> str | None:
    rows = usable(export, role)
    return rows and f"FROM {rows}"


def transit_summary(export: Export) -> str | None:
    ops = usable(export, OPS)
    return ops and f"SELECT rank, name, group_name, step, unnest(transits, recursive := true) FROM {ops}"


def _copied(export: Export, role: str, schema: pa.Schema, rows_of: Callable[[str, Row], Iterator[Row]]) -> str:
    def write(draft: Path) -> None:
        rows = []
        for member, source in enumerate(export.sources.values()):
            named = {str(layout.communicator_hash(name)): name for name in layout.communicators(source.folder).values()}
            for op_id, (step, name, group, entry) in enumerate(_entries(source.paths(role)[0]), 1):
                keys = {"member": member, "op_id": op_id, "step": step, "group_name": named.get(group, group) or None}
                rows += [keys | row for row in rows_of(name, entry)]
        pq.write_table(pa.Table.from_pylist(rows, schema), draft)

    return export.rows_of(export.copy(role, write))


def _entries(path: Path) -> Iterator[tuple[int | None, str, str, Row]]:
    """Both files are `{"step13": {"collective": {"NAME@GROUP": entry}, "p2p": ...}}`."""
    with text_files.opened(path) as file:
        try:
            steps = json.load(file, parse_float=Decimal)
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise ProfnbError(f"{path} is not valid JSON ({error}). Copy it again, or remove it.") from error
    for title, kinds in _items(steps):
        step = layout.whole_number(title.removeprefix("step"))
        for _, entries in _items(kinds):
            for key, entry in _items(entries):
                name, _, group = key.partition("@")
                yield step, name, group, entry


def _items(value: object) -> list[tuple[str, Row]]:
    """The objects in a JSON object."""
    items = value.items() if isinstance(value, dict) else ()
    return [(key, entry) for key, entry in items if isinstance(entry, dict) and key.isprintable()]


def _scaled(entry: Row, key: str, factor: int) -> int | None:
    text = str(entry.get(key)).strip()
    if not re.fullmatch(r"[0-9]{1,19}(\.[0-9]*)?([eE]-[0-9]{1,3}|[eE]\+?[0-9]{1,2})?", text):
        return None
    value = round(Decimal(text) * factor)
    return value if value < 2**62 else None


def _moved(entry: Row) -> Row:
    return {
        "bytes": _scaled(entry, "Transit Size(MB)", MILLION),
        "transit_ns": _scaled(entry, "Transit Time(ms)", MILLION),
    }


def _op_rows(name: str, entry: Row) -> Iterator[Row]:
    if name.startswith("Total"):
        return
    times = layout.json_object(entry.get("Communication Time Info"))
    transits = [_transit(link, info) for link, info in _items(entry.get("Communication Bandwidth Info"))]
    transits = [transit for transit in transits if transit["bytes"]]
    if any(transit["link"] in OVER_SDMA for transit in transits):
        transits = [transit for transit in transits if transit["link"] != "SDMA"]
    yield {
        "name": name,
        "start_ns": _scaled(times, "Start Timestamp(us)", 1000),
        "elapsed_ns": _scaled(times, "Elapse Time(ms)", MILLION),
        "transit_ns": _scaled(times, "Transit Time(ms)", MILLION),
        "wait_ns": _scaled(times, "Wait Time(ms)", MILLION),
        "transits": transits,
    }


def _transit(link: str, info: Row) -> Row:
    """Its sizes are `{"MB": [count, ms]}`."""
    sizes = layout.json_object(info.get("Size Distribution")).values()
    counts = [layout.whole_number(size[0]) or 0 for size in sizes if isinstance(size, list) and size]
    large = _scaled(info, "Large Packet Ratio", MILLION)
    ratio = None if large is None else large / MILLION
    return {"link": link, **_moved(info), "packets": sum(counts) or None, "large_packet_ratio": ratio}


def _link_rows(name: str, entry: Row) -> Iterator[Row]:
    """Beside each type's total stand some of its ops, which the total includes."""
    op_type, _, which = name.rpartition("-")
    if which != "total":
        return
    for pair, info in _items(entry):
        src_rank, _, dst_rank = pair.partition("-")
        link = str(info.get("Transport Type", ""))
        ends = {"src_rank": layout.whole_number(src_rank), "dst_rank": layout.whole_number(dst_rank)}
        yield {"op_type": op_type, **ends, "link": link if link and link.isprintable() else None, **_moved(info)}
