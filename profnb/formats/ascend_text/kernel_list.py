"""`kernel_details.csv` and `op_summary_*.csv`: a row for each kernel and communication op."""

from __future__ import annotations

import re
from decimal import Decimal
from pathlib import Path

from profnb.formats import text_numbers as numbers
from profnb.formats.ascend_text.sheet import GROUPED, IN_NUMBERS, OTHER_MARK, Layout, Sheet, key_of

TEXTS = {
    "input_types": ("Input Data Types",),
    "input_formats": ("Input Formats",),
    "output_types": ("Output Data Types",),
    "output_formats": ("Output Formats",),
    "op_state": ("OP State",),
}
SHAPES = ("input_shapes", "output_shapes")
IDS = {
    "step": ("Step Id", "Step"),
    "device": ("Device_id",),
    "model_id": ("Model ID",),
    "stream_task_id": ("Task ID",),
    "stream": ("Stream ID",),
    "context_id": ("Context ID",),
    "block_num": ("Block Num", "Block Dim"),
    "mix_block_num": ("Mix Block Num", "Mix Block Dim"),
}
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
        **TEXTS,
        **IDS,
    },
    required=("name", "duration"),
)
COMMUNICATION = "HCCL|COMMUNICATION"
CARRIERS = ".*(Aiv|Aicpu)Kernel"
METRIC = re.compile(r"(ai[cv]|aicore|mac|vec|scalar|mte\d|fixpipe|icache|cube|vector|ub|l[012][abc]?|main_mem)_.+")
START_TIME = re.compile(r"[0-9]{1,19}([.,][0-9]{0,30})?([eE]\+?[0-9]{1,2})?")
OTHER_METRICS = ("total_cycles", "memory_bound")
TOTAL_TIMES = {"aicore_time": "aic_total_time", "aiv_time": "aiv_total_time"}


def metrics(sheet: Sheet) -> dict[str, tuple[int, float]]:
    """The hardware metrics by the SQLite export's names: their column, and the factor to the model's unit."""
    found = {}
    for place, key in enumerate(map(key_of, sheet.header)):
        if METRIC.fullmatch(key) or key in OTHER_METRICS:
            name = re.sub("_us$|_gb_s$", "", key)
            factor = 1000 if key.endswith("_us") else 0.01 if key == "cube_utilization" else 1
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


def rows(sheet: Sheet, has_times: bool) -> str:
    """The file with the model's column names."""
    start = numbers.time_ns("start") if "start" in sheet.places else numbers.integer("start")
    cells = [f"{sheet.number(name)} AS {name}" for name in (*IDS, "duration", "wait")]
    cells += [f"{sheet.word(name)} AS {name}" for name in (*TEXTS, "core")]
    cells += [f"{sheet.text(name)} AS {name}" for name in (*SHAPES, "name", "type")]
    typed = [f"{numbers.optional_id(name)} AS {name}" for name in IDS if name != "block_num"]
    typed += [f"""nullif(replace({name}, '"', ''), 'N/A') AS {name}""" for name in SHAPES]
    return f"""
        SELECT line, coalesce(name, type) AS name, type AS op_type, core, {", ".join(typed)},
            COLUMNS('(in|out)put_(types|formats)'), lower(op_state) AS op_state,
            nullif({numbers.integer("block_num")}, 0) AS block_num, start_ns, {numbers.duration_ns("wait")} AS wait_ns,
            CASE WHEN NOT ragged AND ({not has_times} OR start_ns NOT NULL)
                THEN {numbers.duration_ns("duration")} END AS dur_ns,
            coalesce(regexp_full_match(core, '{COMMUNICATION}'), starts_with(name, 'hcom_'), false) AS is_comm
        FROM (SELECT *, {start if has_times else "NULL::BIGINT"} AS read_ns,
            CASE WHEN read_ns BETWEEN {earliest(sheet)} AND {numbers.LATEST_NS} THEN read_ns END AS start_ns FROM (
            SELECT line, ragged, {sheet.number("start" if "start" in sheet.places else "start_ns")} AS start,
                {", ".join(cells)}
            FROM {sheet.scan("name", "duration")}))"""


def metric_rows(sheet: Sheet) -> str:
    """A column `pmu_NAME` for each metric, in the model's unit."""
    found = metrics(sheet)
    cells = "".join(f", TRY_CAST({sheet.number(place)} AS DOUBLE) AS {name}" for name, (place, _) in found.items())
    scaled = "".join(
        f", if(isfinite({name}), {name if factor == 1 else f'round({name} * {factor}, 9)'}, NULL) AS pmu_{name}"
        for name, (_, factor) in found.items()
    )
    return f"SELECT line {scaled} FROM (SELECT line {cells} FROM {sheet.scan('name', 'duration')})"


def earliest(sheet: Sheet) -> int:
    """Zero is a time only on a clock that starts with the capture."""
    return int(any(start > 10**14 for start in starts_seen(sheet)))


def open_sheet(path: Path) -> Sheet:
    return Sheet.open(path, LAYOUT)


def tables(sheet: Sheet) -> set[str]:
    """The model tables that it may fill."""
    if sheet.look.is_whole and not sheet.edge_rows:
        return set()
    has_comm = not sheet.look.is_whole or re.search(f"{COMMUNICATION}|hcom_".encode(), sheet.look.windows[0])
    optional = {"comm_op": has_comm, "step": "step" in sheet.places, "pmu": metrics(sheet)}
    return {"kernel", "task", *(table for table, is_there in optional.items() if is_there)}


def devices(sheet: Sheet) -> set[int]:
    """Those of the rows that were looked at; the full read checks that there are no others."""
    cells = set(sheet.seen("device", everywhere=True))
    return {int(match[1]) for cell in cells if (match := re.fullmatch(r"([0-9]{1,4})([.,]0+)?", cell))}
