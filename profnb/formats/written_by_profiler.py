"""How to know a file that a profiler wrote: by its name, its folder or its beginning."""

from __future__ import annotations

import re
from pathlib import Path

NAME = re.compile(
    r"""(kernel_details|operator_details|operator_memory|memory_record|step_trace_time|data_preprocess
        |op_summary|op_statistic|api_statistic|task_time|step_trace|npu_mem|npu_module_mem|l2_cache|minddata_\w+
        |communication|communication_matrix|communication_statistic|trace_view|profiler_info|profiler_metadata)
        (_\d\w*|_slice_\w+)?\.(csv|json)(\.gz)?
    |msprof_\w+\.(csv|json)(\.gz)?
    |.*\.pt\.trace\.json(\.gz)?
    |info\.json(\.\d+)?
    |.*\.(db|sqlite)(-wal|-shm|-journal)?
    |.*\.(nsys-rep|xplane\.pb)""",
    re.VERBOSE | re.IGNORECASE,
)
FOLDER = re.compile(r".*_ascend_(pt|ms)|PROF_\d+_\w+|ASCEND_PROFILER_OUTPUT|mindstudio_profiler_output")

SQLITE = b"SQLite format 3"
TRACE = re.compile(rb'\s*[\[{].*?"(traceEvents|deviceProperties|distributedInfo|ph)"\s*:', re.DOTALL)
#: A heading of an Ascend table, as a whole cell, with any separator.
HEADING = re.compile(
    rb"""(?:^|[,;\t|]) [ "]*
        (?: [a-z ]*(?:time|duration|timestamp|size|reserved|allocated|ratio)\ ?\((?:us|kb|mb|%)\)
          | accelerator\ core | (?:op|task|core)\ type | (?:op|api)\ name | (?:stream|task|step)\ id | hit\ rate
          | communication\(not\ overlapped\) | overlapped )
        [ "]* (?=[,;\t|]|$)""",
    re.VERBOSE | re.IGNORECASE,
)
#: A spreadsheet may have put a title above the headings.
HEADING_LINES = 30


def has_profiler_name(path: Path) -> bool:
    return bool(NAME.fullmatch(path.name))


def is_in_profiler_folder(path: Path) -> bool:
    return any(FOLDER.fullmatch(folder.name) for folder in path.parents)


def has_profiler_content(beginning: bytes) -> bool:
    """Whether a file that begins so is a database, a trace or an Ascend table, whatever it is now called."""
    if beginning.startswith(SQLITE):
        return True
    text = beginning.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")  # the signs are ASCII, in UTF-16 too
    lines = text.splitlines()[:HEADING_LINES]
    return bool(TRACE.match(text)) or any(len(HEADING.findall(line)) >= 2 for line in lines)
