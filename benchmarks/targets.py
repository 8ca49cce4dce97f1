"""Single figures that have a target of their own, each a fresh process with an empty cache."""

from pathlib import Path

from benchmarks.measure import with_profnb

#: Seconds from before `import profnb` until the view is drawn; its background work is not waited for.
FIRST_PAINT = "run.view.{}().render('live'); print(time.perf_counter() - start, flush=True); os._exit(0)"
REPORT = "run.report(os.environ['PROFNB_CACHE'] + '/report.html')"
#: The work, its profile, options for `profnb.open`, and the code.
TARGETS = [
    ("All findings", "tiled", "", "run.findings()"),
    ("A report", "tiled", "", REPORT),
    ("All findings", "wide", "", "run.findings()"),
    ("`what_if()`", "tiled", "", "run.what_if(comm=0.5)"),
    ("`problems()`", "tiled", "", "run.problems()"),
    (
        "Open, statistics, stragglers and layout",
        "ranks10000",
        "",
        "run.op_stats(); run.stragglers(); run.ranks; run.layout()",
    ),
    *(("Import, open and overview", shape, "", FIRST_PAINT.format("overview")) for shape in ("tiled", "long", "wide")),
    ("Import, open and explore", "tiled", "", FIRST_PAINT.format("explore")),
    ("Breakdown and stragglers", "tiled", "", "run.step_breakdown(); run.stragglers()"),
    ("All idle gaps with causes", "tiled", "", "run.idle_gaps()"),
    ("All findings, `memory_limit='2GB'`", "long", "memory_limit='2GB'", "run.findings()"),
    *(("Attribution of 1 rank", shape, "", "run.device_time(ranks=0)") for shape in ("tiled", "long")),
    *(("Statistics of 1 rank", shape, "", "run.op_stats(ranks=0)") for shape in ("tiled", "long")),
    ("Statistics of 102 ranks", "wide", "", "run.op_stats(ranks=range(102))"),
    ("Statistics of 1,020 ranks", "wide", "", "run.op_stats(ranks=range(1020))"),
]
HEADER = ["Work", "Profile", "Seconds", "Peak MB"]


def row(label: str, path: Path, options: str, code: str, work: Path) -> list[str]:
    measured = with_profnb(code, path, work, options=options)
    return [label, path.name, f"{float(measured.output or measured.seconds):.1f}", f"{measured.megabytes:,.0f}"]
