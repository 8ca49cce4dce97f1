"""The rows of the sources' lists of kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa

from profnb.formats import layout
from profnb.formats.ascend_text import columns, kernel_list
from profnb.formats.ascend_text.columns import Columns, Query
from profnb.formats.ascend_text.sheet import Sheet
from profnb.formats.staging import Staging, once
from profnb.formats.text_numbers import LATEST_NS, duration_ns, integer, optional_id, time_ns
from profnb.model.sqltext import integers

ROLE = "kernels"
IDS = ("step", "model_id", "stream_task_id", "stream", "context_id")
#: MindSpore puts the op that launched a kernel before its name, which the trace does not.
LAUNCHING_OP = r"^[^/]*(KernelLaunch|LaunchTask)(.*?-op\d+/|[^/]*/)"
#: The kernel that carries out a collective has a row beside the collective's own.
IS_CARRIER = "(suffix(name, 'AivKernel') OR suffix(name, 'AicpuKernel'))"


def _shapes(cell: str) -> str:
    return f"""nullif(replace({cell}, '"', ''), 'N/A')"""


def _kinds(cells: Columns) -> str:
    """The cells that say what a row is, still as text."""
    return f"""{cells.text("name")} AS listed_name, {cells.text("type")} AS op_type, {cells.word("core")} AS core,
        {_shapes(cells.text("input_shapes"))} AS input_shapes, {cells.number("duration")} AS duration,
        {cells.typed("device", "BIGINT")} AS device"""


#: The rest of what a row is, from `_kinds` and `is_usable`.
DERIVED = f"""
    CASE WHEN contains(listed_name, 'Launch') THEN regexp_replace(listed_name, '{LAUNCHING_OP}', '')
        ELSE coalesce(listed_name, op_type) END AS name,
    CASE WHEN is_usable THEN {duration_ns("duration")} END AS dur_ns, op_type IS NULL OR core IS NULL AS inferred,
    coalesce(core IN ('HCCL', 'COMMUNICATION'), starts_with(name, 'hcom_'), false)
        AND NOT coalesce({IS_CARRIER}, false) AS is_comm"""


def _rows(cells: Columns, has_times: bool) -> str:
    in_micros = "start" in cells.sheet.places
    start = cells.number("start" if in_micros else "start_ns") if has_times else "NULL::VARCHAR"
    numbers = ", ".join(f"{cells.typed(name, 'BIGINT')} AS {name}" for name in IDS)
    ids = ", ".join(f"{optional_id(name)} AS {name}" for name in IDS)
    return f"""
        SELECT member, line, op_type, core, input_shapes, device, start_ns, {ids}, {duration_ns("wait")} AS wait_ns,
            {DERIVED}
        FROM (
            SELECT *, if(read_ns BETWEEN {kernel_list.earliest(cells.sheet)} AND {LATEST_NS}, read_ns, NULL)
                    AS start_ns,
                NOT ragged AND (start_ns NOT NULL OR {not has_times}) AS is_usable
            FROM (SELECT *, {time_ns("start") if in_micros else integer("start")} AS read_ns FROM (
                SELECT member, line, ragged, {_kinds(cells)}, {numbers}, {start} AS start,
                    {"NULL::VARCHAR" if has_times else cells.number("wait")} AS wait
                FROM cells WHERE {cells.is_data()})))"""


def _counted(cells: Columns, has_times: bool) -> str:
    """Equal rows are counted before their cells are mended, and starts are read roughly. That saves most work."""
    kinds = _kinds(cells)
    keys = ", ".join(f"c{place}" for place in sorted(cells.used))
    start, has_start = "NULL::DOUBLE", "true"
    if has_times:
        in_micros = "start" in cells.sheet.places
        start = f"{cells.typed('start', 'DOUBLE')} * 1000" if in_micros else cells.typed("start_ns", "DOUBLE")
        has_start = f"coalesce(rough_ns BETWEEN {kernel_list.earliest(cells.sheet)} AND {LATEST_NS}, false)"
    groups = f"""
        SELECT member, {keys}, NOT ragged AND {has_start} AS is_usable, count(*) AS calls, min(rough_ns) AS first_ns,
            max(rough_ns) AS last_ns
        FROM (SELECT *, {start} AS rough_ns FROM cells WHERE {cells.is_data()}) GROUP BY ALL"""
    return f"""
        SELECT member, op_type, core, input_shapes, device, calls, first_ns, last_ns, {DERIVED}
        FROM (SELECT member, is_usable, calls, {kinds}, if(is_usable, first_ns, NULL)::BIGINT AS first_ns,
                if(is_usable, last_ns, NULL)::BIGINT AS last_ns
            FROM ({groups}))"""


def _details(cells: Columns) -> str:
    words = ("input_types", "input_formats", "output_types", "output_formats")
    return f"""
        SELECT member, line, {", ".join(f"{cells.word(name)} AS {name}" for name in words)},
            {_shapes(cells.text("output_shapes"))} AS output_shapes, lower({cells.word("op_state")}) AS op_state,
            CASE {cells.word("hf32")} WHEN 'YES' THEN true WHEN 'NO' THEN false END AS hf32,
            nullif({cells.typed("block_num", "BIGINT")}, 0) AS block_num,
            {optional_id(cells.number("mix_block_num"))} AS mix_block_num, {cells.number("duration")} AS duration
        FROM cells"""


def _metrics(cells: Columns, names: Sequence[str]) -> str:
    """A column `pmu_NAME` for each metric, in the model's unit."""
    found = kernel_list.metrics(cells.sheet.header)
    read, scaled = [], []
    for name in names:
        place, factor = found.get(name, ("absent", 1))
        read.append(f"{cells.typed(place, 'DOUBLE')} AS {name}")
        value = name if factor == 1 else f"round({name} * {factor}, 9)"
        scaled.append(f"if(isfinite({name}), {value}, NULL) AS pmu_{name}")
    return f"""SELECT member, line, {", ".join(scaled)}
        FROM (SELECT member, line, {", ".join(read)}, {cells.number("duration")} AS duration FROM cells)"""


class KernelLists:
    """Each relation has `rank`. `line` joins their rows."""

    def __init__(self, staging: Staging) -> None:
        self.staging = staging

    @once
    def _sheets(self) -> list[Sheet]:
        """The first source's. Sources that are read together agree in all that is taken from these."""
        return [kernel_list.open_sheet(path) for path in self.staging.first.paths(ROLE)]

    def _all_sheets(self) -> list[list[Sheet]]:
        others = list(self.staging.sources.values())[1:]
        return [self._sheets, *([kernel_list.open_sheet(path) for path in source.paths(ROLE)] for source in others)]

    @once
    def has_times(self) -> bool:
        return not any(map(kernel_list.why_no_times, self._sheets))

    @once
    def has_steps(self) -> bool:
        return any("step" in sheet.places for sheet in self._sheets)

    def _copied(self, name: str, query: Query) -> str:
        def write(draft: Path) -> None:
            columns.write(self._all_sheets(), query, self.staging.workspace, draft)

        return self.staging.rows_of(self.staging.copy(name, write))

    @once
    def _is_own_device(self) -> str:
        """A row that names no device is kept, unless several ranks would each keep it."""
        own = self.staging.own_device
        return f"device = {own}" if self.staging.first.shared else f"coalesce(device = {own}, true)"

    @once
    def _all_devices(self) -> str:
        return self._copied("kernels", partial(_rows, has_times=self.has_times))

    @once
    def rows(self) -> str:
        return f"(FROM {self._all_devices} WHERE {self._is_own_device})"

    @once
    def counted(self) -> str:
        """The rows by kind and duration, with `calls`. It reads fewer columns than `rows`."""
        query = partial(_counted, has_times=self.has_times)
        chunks = columns.run(self._all_sheets(), query, self.staging.workspace)
        self.staging.workspace.connection.register("counted_rows", pa.concat_tables(chunks))
        return f"(FROM {self.staging.ranked('counted_rows')} WHERE {self._is_own_device})"

    def details(self) -> str:
        return self._copied("details", _details)

    def metrics(self) -> str:
        names = {name: None for sheet in self._sheets for name in kernel_list.metrics(sheet.header)}
        return self._copied("metrics", partial(_metrics, names=list(names)))

    def left_out(self) -> str:
        """Rows of `left_out`: those of devices that are no rank."""
        is_rank = self._is_own_device
        if self.staging.first.shared:
            ranks = kernel_list.devices(self._sheets, of_one_rank=layout.is_frameworks(self.staging.first.path))
            is_rank = f"coalesce(device IN ({integers(ranks)}), false)"
        return f"""
            SELECT rank, 'kernels' AS what, count(*) AS count, true AS is_fault,
                coalesce('they ran on device ' || device || ', which has few rows in the list of kernels',
                    'their rows in the list of kernels name no device') AS reason
            FROM {self._all_devices} WHERE NOT ({is_rank}) AND dur_ns NOT NULL GROUP BY rank, device"""
