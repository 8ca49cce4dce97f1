"""`kernel_details.csv` and `op_summary_*.csv`, a row for each kernel and communication op: what a look tells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

from profnb.formats.ascend_text.sheet import GROUPED, IN_NUMBERS, OTHER_MARK, Layout, Sheet, key_of
from profnb.formats.owners import main_devices

LAYOUT = Layout(
    "a list of kernels",
    {
        "name": ("Name", "Op Name"),
        "type": ("Type", "OP Type"),
        "core": ("Accelerator Core", "Task Type"),
        "start": ("Start Time(us)", "Task Start Time(us)"),
        "start_ns": ("Task Start Time",),  # msprof before 2023
        "duration": ("Duration(us)", "Task Duration(us)"),
        "wait": ("Wait Time(us)", "Task Wait Time(us)"),
        "input_shapes": ("Input Shapes",),
        "output_shapes": ("Output Shapes",),
        "input_types": ("Input Data Types",),
        "input_formats": ("Input Formats",),
        "output_types": ("Output Data Types",),
        "output_formats": ("Output Formats",),
        "op_state": ("OP State",),
        "hf32": ("HF32 Eligible",),
        "step": ("Step Id", "Step"),
        "device": ("Device_id",),
        "model_id": ("Model ID",),
        "stream_task_id": ("Task ID",),
        "stream": ("Stream ID",),
        "context_id": ("Context ID",),
        "block_num": ("Block Num", "Block Dim"),
        "mix_block_num": ("Mix Block Num", "Mix Block Dim"),
    },
    required=("name", "duration"),
)
DEVICE = re.compile(r"([0-9]{1,4})([.,]0+)?")
METRIC = re.compile(r"(ai[cv]|aicore|mac|vec|scalar|mte\d|fixpipe|icache|cube|vector|ub|l[012][abc]?|main_mem)_.+")
START_TIME = re.compile(r"[0-9]{1,19}([.,][0-9]{0,30})?([eE]\+?[0-9]{1,2})?")
OTHER_METRICS = ("total_cycles", "memory_bound")
FACTORS = {"cube_utilization": 0.01}
TOTAL_TIMES = {"aicore_time": "aic_total_time", "aiv_time": "aiv_total_time"}


@lru_cache(maxsize=64)
def metrics(header: tuple[str, ...]) -> dict[str, tuple[int, float]]:
    """The hardware metrics by the SQLite export's names: their column, and the factor to the model's unit."""
    found = {}
    for place, key in enumerate(map(key_of, header)):
        if METRIC.fullmatch(key) or key in OTHER_METRICS:
            name = re.sub("_us$|_gb_s$", "", key)
            factor = 1000 if key.endswith("_us") else FACTORS.get(key, 1)
            found[TOTAL_TIMES.get(name, name)] = (place, factor)
    return found


def _start_cells(sheet: Sheet) -> list[str]:
    return sheet.seen("start") or sheet.seen("start_ns")


def _ungrouped(cell: str) -> str:
    cell = re.sub(f"[{IN_NUMBERS}]", "", cell)
    for mark, grouped in GROUPED.items():
        if len(cell) > 8 and re.fullmatch(grouped, cell):
            cell = cell.replace(OTHER_MARK[mark], "")
    return cell


def starts_seen(sheet: Sheet) -> list[Decimal]:
    """The edge rows' start times, in microseconds and with the digits that the file has."""
    cells = (cell if cell.replace(".", "", 1).isdecimal() else _ungrouped(cell) for cell in _start_cells(sheet))
    scale = 0 if "start" in sheet.places else -3
    return [Decimal(cell.replace(",", ".")).scaleb(scale) for cell in cells if START_TIME.fullmatch(cell)]


def why_no_times(sheet: Sheet) -> str:
    starts, cells = starts_seen(sheet), _start_cells(sheet)
    remedy = "Open the file that the profiler wrote, or its folder."
    if "start" not in sheet.places and "start_ns" not in sheet.places:
        return f"{sheet.path.name} has no column 'Start Time(us)'. {remedy}"
    if any(cells) and not starts:
        return f"The start times in {sheet.path.name} are not numbers ({max(cells)[:40]!r}). {remedy}"
    exponents = [int(start.as_tuple().exponent) for start in starts]
    # A spreadsheet shows six digits of such a number, and keeps fifteen.
    shortened = bool(starts) and min(exponents) > 0
    rounded = len(starts) >= 12 and min(exponents) == 0 and all(s >= 10**15 and not int(s) % 10 for s in starts)
    if shortened or rounded:
        return f"A spreadsheet rounded the start times in {sheet.path.name} (to {max(cells)[:40]}). {remedy}"
    return ""


def earliest(sheet: Sheet) -> int:
    """Zero is a time only on a clock that starts with the capture."""
    return int(any(start > 10**14 for start in starts_seen(sheet)))


def open_sheet(path: Path) -> Sheet:
    return Sheet.open(path, LAYOUT)


def tables(sheet: Sheet) -> set[str]:
    """The model tables that it may fill."""
    text = sheet.look.windows[0]
    if sheet.look.is_whole and not sheet.edge_rows and text.count(b'"') % 2 == 0:  # an open quote hides rows
        return set()
    signs = (b"hcom_", b"HCCL", b"COMMUNICATION")
    has_comm = not sheet.look.is_whole or any(sign in text for sign in signs)
    if not has_comm:
        has_comm = any(sign.lower() in text.lower() for sign in signs)
    optional = {"comm_op": has_comm, "step": "step" in sheet.places, "pmu": metrics(sheet.header)}
    return {"kernel", "task", "left_out", *(table for table, is_there in optional.items() if is_there)}


def devices(sheets: Sequence[Sheet], *, of_one_rank: bool) -> list[int]:
    """Those of the rows that were looked at. The full read counts the rows of any others as left out."""

    def counted(everywhere: bool) -> Counter[int]:
        cells = (cell for sheet in sheets for cell in sheet.seen("device", everywhere=everywhere))
        return Counter(int(match[1]) for match in map(DEVICE.fullmatch, cells) if match)

    rows = counted(everywhere=not of_one_rank)
    if of_one_rank and len(rows) > 1:
        return main_devices(counted(everywhere=True))
    return sorted(rows)
