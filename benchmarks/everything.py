"""Every analysis, view and command on one profile. They share one cache, so each pays for what it reads first."""

import inspect
import json
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import profnb
from benchmarks.measure import measure, preload

SHAPES = ("sample", "tiled", "long", "wide", "names")
MEMORY_LIMIT = "2GB"
#: A call or command is interrupted after this long. What it has built stays in the cache.
LIMIT_S = 120
#: Left out: they need an id or a window, are commands, or work in the background (see targets.py).
ELSEWHERE = {"report", "trace", "sql", "raw_sql", "find_rank", "slice_detail", "range_stats", "collective"}
BACKGROUND = {"overview", "explore"}
COMMANDS = {
    "info": ["{run}"],
    "ops": ["{run}"],
    "steps": ["{run}"],
    "findings": ["{run}"],
    "compare": ["{run}", "--baseline", "{run}"],
    "sql": ["{run}", "SELECT op_type, sum(dur_ns) FROM kernel GROUP BY 1"],
    "report": ["{run}", "-o", "{out}.html"],
    "trace": ["{run}", "--ranks", "0", "--steps", "{step}", "-o", "{out}.json"],
    "cache": [],
}


def arguments(run: profnb.Profile) -> dict[str, dict[str, object]]:
    """Frames with a row for each event are asked for a page, or for one rank's first step or streams."""
    rank, first_step = run._store.pick_ranks(None)[0], run._store.step_ids()[0]
    lanes = {"ranks": rank, "kinds": "stream"}
    query = "SELECT start_ns, start_ns + dur_ns AS end_ns FROM step ORDER BY step LIMIT 1"
    (window,) = run._store.arrow(query, ranks=rank).to_pylist()
    return {
        "compare": {"baseline": run},
        "op_calls": {"page": 1, "pmu": False},
        "kernels": {"ranks": rank, "steps": first_step},
        "what_if": {"comm": 0.5},
        "idle_gaps": {"top": 100},
        "attribution": {"ranks": rank, "steps": first_step},
        "late_ops": {"rank": rank},
        "slices": {**lanes, **window},
        "flows": {"ranks": rank, **window},
        "counters": {"ranks": rank, **window},
        "tracks": lanes,
        "search_slices": {"text": "MatMul", "page": 1, **lanes},
        "find_slices": {"names": ["Conv2D1"], **lanes},
    }


def calls(run: profnb.Profile) -> Iterator[tuple[str, Callable[[], object]]]:
    def show(view: Callable, **options: object) -> None:
        view(**options).render("live")

    given = arguments(run)
    for name, _ in inspect.getmembers(profnb.Profile, callable):
        if not (name.startswith("_") or name in ELSEWHERE):
            yield name, partial(getattr(run, name), **given.get(name, {}))
    for name in dir(run.view):
        if not (name.startswith("_") or name in BACKGROUND):
            yield f"view.{name}", partial(show, getattr(run.view, name), **(given[name] if name == "compare" else {}))


def timed(call: Callable[[], object]) -> str:
    """Seconds for a first and a second call."""
    seconds = []
    try:
        signal.alarm(LIMIT_S)
        for _ in range(2):
            start = time.perf_counter()
            call()
            seconds.append(f"{time.perf_counter() - start:.2f}")
    except profnb.ProfnbError as error:
        seconds.append(f"refused: {str(error).split('. ')[0]}")
    except KeyboardInterrupt:
        if signal.alarm(0):  # the user's, not the alarm's
            raise
        seconds.append(f"> {LIMIT_S}")
    signal.alarm(0)
    return " / ".join(seconds)


def peak_megabytes() -> int:
    """The process's highest resident memory since the last call."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    Path("/proc/self/clear_refs").write_text("5")
    return int(kibibytes) * 1024 // 10**6


def time_calls(path: str) -> None:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.perf_counter()
    run = profnb.open(path, memory_limit=MEMORY_LIMIT)
    times, peaks = {"open": f"{time.perf_counter() - start:.2f}"}, {}
    for name, call in calls(run):
        times[name], peaks[name] = timed(call), peak_megabytes()
        print(f"{name}: {times[name]}; {peaks[name]} MB", file=sys.stderr)
    print(json.dumps({"times": times, "peaks": peaks, "step": run._store.step_ids()[0]}))


def column(path: Path, work: Path) -> dict[str, str]:
    cache = work / "cache"
    shutil.rmtree(cache, ignore_errors=True)
    preload(path)
    result = json.loads(measure([sys.executable, "-m", "benchmarks.everything", path], cache=cache).output)
    cells = {f"`{name}`": times for name, times in result["times"].items()}
    for name, options in COMMANDS.items():
        filled = [option.format(run=path, out=work / "out", step=result["step"]) for option in options]
        command = measure([sys.executable, "-m", "profnb", name, *filled], cache=cache, limit_s=LIMIT_S)
        cells[f"`profnb {name}`"] = f"{command.seconds:.2f}" if command.finished else f"> {LIMIT_S}"
    cached, source = (
        sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) for folder in (cache, path)
    )
    peak, hungriest = max((megabytes, name) for name, megabytes in result["peaks"].items())
    return cells | {"Peak memory (MB)": f"{peak:,}, in `{hungriest}`", "Cache / source": f"{cached / source:.0%}"}


if __name__ == "__main__":
    time_calls(sys.argv[1])
