"""Large text captures, made by repeating real ones with later times and new ids."""

import csv
import gzip
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

OUTPUT = "ASCEND_PROFILER_OUTPUT"
#: Seconds within times and flow ids, and the ids that must not repeat.
SHIFTED = re.compile(r'((?<="ts": ")\d{10}|(?<="id": )\d{1,10}|(?<=ion_id": )\d+|(?<=ProfilerStep#)\d+)')
GPU_IDS = ("External id", "correlation", "Ev Idx")
GPU_ID_SHIFT = 1_000_000
STEP = "ProfilerStep#"


def repeat_export(rank_folder: Path, folder: Path, trace_bytes: float) -> None:
    """A text export of one step, repeated a second later each time until its trace has this size."""
    (output := folder / OUTPUT).mkdir(parents=True)
    trace = rank_folder / OUTPUT / "trace_view.json"
    copies = max(1, round(trace_bytes / trace.stat().st_size))
    _repeat_events(trace, output / trace.name, copies)
    for name in ("kernel_details.csv", "step_trace_time.csv"):
        _repeat_rows(rank_folder / OUTPUT / name, output / name, copies)


def _repeat_events(source: Path, destination: Path, copies: int) -> None:
    pieces = SHIFTED.split(source.read_text().strip()[1:-1])
    numbers = [int(piece) for piece in pieces[1::2]]
    is_id = [n < 10**9 and not before.endswith("#") for before, n in zip(pieces[::2], numbers, strict=False)]
    with destination.open("w") as file:
        for copy in range(copies):
            pieces[1::2] = [str(n + copy * (100_000 if wide else 1)) for n, wide in zip(numbers, is_id, strict=True)]
            file.write((", " if copy else "[") + "".join(pieces))
        file.write("]")


def _repeat_rows(source: Path, destination: Path, copies: int) -> None:
    with source.open(newline="") as file:
        header, *rows = csv.reader(file)
    with destination.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for copy in range(copies):
            for cells in rows:
                shifted = dict(zip(header, cells, strict=True))
                for title in shifted.keys() & {"Step", "Step Id"}:
                    shifted[title] = str(int(shifted[title]) + copy)
                if start := shifted.get("Start Time(us)"):
                    shifted["Start Time(us)"] = f"{int(start[:10]) + copy}{start[10:]}"
                writer.writerow(shifted.values())


def link_ranks(rank_folder: Path, folder: Path, count: int, left_out: str = "") -> None:
    """Copies of a rank's text export, as hard links with other rank numbers."""
    info = json.loads(next(rank_folder.glob("profiler_info*.json")).read_text())
    first = folder / "rank0_ascend_pt" / OUTPUT
    for rank in range(count):
        (output := folder / f"rank{rank}_ascend_pt" / OUTPUT).mkdir(parents=True)
        (output.parent / f"profiler_info_{rank}.json").write_text(json.dumps(info | {"rank_id": rank}))
        for file in (rank_folder / OUTPUT).iterdir():
            if file.name == left_out:
                continue
            if rank:
                os.link(first / file.name, output / file.name)
            else:
                shutil.copyfile(file, output / file.name)


def repeat_gpu_trace(source: Path, folder: Path, copies: int) -> None:
    """A PyTorch trace whose events follow again, each time as soon as its last step has ended."""
    trace = json.loads(gzip.decompress(source.read_bytes()))
    timed = [event for event in trace["traceEvents"] if event["ph"] in "Xsf" and event["cat"] != "Trace"]
    steps = {event["name"] for event in timed if event["name"].startswith(STEP)}
    length_us = round(max(event["ts"] + event.get("dur", 0) for event in timed) - min(event["ts"] for event in timed))
    for copy in range(1, copies):
        trace["traceEvents"] += [_later(event, copy, length_us + 1, len(steps)) for event in timed]
    for event in trace["traceEvents"]:
        if event.get("cat") == "Trace":
            event["dur"] += (copies - 1) * (length_us + 1)
    folder.mkdir()
    (folder / "rank-0.pt.trace.json").write_text(json.dumps(trace))


def _later(event: dict[str, Any], copy: int, length_us: int, steps: int) -> dict[str, Any]:
    moved = event | {"ts": event["ts"] + copy * length_us}
    if "id" in event:
        moved["id"] += copy * GPU_ID_SHIFT
    if args := event.get("args"):
        moved["args"] = args | {name: args[name] + copy * GPU_ID_SHIFT for name in GPU_IDS if name in args}
    if event["name"].startswith(STEP):
        moved["name"] = f"{STEP}{int(event['name'].removeprefix(STEP)) + copy * steps}"
    return moved
