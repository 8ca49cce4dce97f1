"""Single figures that have a target of their own, each a fresh process with an empty cache."""

import shutil
import sys
from pathlib import Path

from benchmarks.measure import measure, preload

#: Seconds from before `import profnb` until the view is drawn; its background work is not waited for.
FIRST_PAINT = "run.view.{}().render('live'); print(time.perf_counter() - start, flush=True); os._exit(0)"
TARGETS = [
    *(("Import, open and overview", shape, "", FIRST_PAINT.format("overview")) for shape in ("tiled", "long", "wide")),
    ("Import, open and explore", "tiled", "", FIRST_PAINT.format("explore")),
    ("Breakdown and stragglers", "tiled", "", "run.step_breakdown(); run.stragglers()"),
    ("All idle gaps with causes", "tiled", "", "run.idle_gaps()"),
    ("All findings", "tiled", "", "run.findings()"),
    ("All findings, `memory_limit='2GB'`", "long", "memory_limit='2GB'", "run.findings()"),
    ("Attribution of 1 rank", "tiled", "", "run.device_time(ranks=0)"),
    ("Attribution of 1 rank", "long", "", "run.device_time(ranks=0)"),
    ("Statistics of 1 rank", "tiled", "", "run.op_stats(ranks=0)"),
    ("Statistics of 1 rank", "long", "", "run.op_stats(ranks=0)"),
    ("Statistics of 102 ranks", "wide", "", "run.op_stats(ranks=range(102))"),
    ("Statistics of 1,020 ranks", "wide", "", "run.op_stats(ranks=range(1020))"),
    (
        "Open, statistics, stragglers and timeline",
        "ranks4096",
        "",
        "run.op_stats(); run.stragglers(); run.view.timeline(); run.slices(ranks=4095)",
    ),
]
HEADER = ["Work", "Profile", "Seconds", "Peak MB"]


def row(label: str, path: Path, options: str, code: str, work: Path) -> list[str]:
    shutil.rmtree(work / "cache", ignore_errors=True)
    preload(path)
    prelude = (
        f"import os, sys, time; start = time.perf_counter(); import profnb; run = profnb.open(sys.argv[1], {options})"
    )
    measured = measure([sys.executable, "-c", f"{prelude}; {code}", path], cache=work / "cache")
    return [label, path.name, f"{float(measured.output or measured.seconds):.1f}", f"{measured.megabytes:,.0f}"]
