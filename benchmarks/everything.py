"""Every analysis, view and command on one profile. They share one cache, so each pays for what it reads first."""

import inspect
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import profnb
from benchmarks.measure import measure
from profnb.store import Store

#: Their frames have a row for each event of every rank, so they are asked for a page or one rank.
BOUNDED = {
    "op_calls": {"page": 1, "pmu": False},
    "idle_gaps": {"top": 100},
    "attribution": {"ranks": 0},
    "slices": {"ranks": 0, "kinds": "comm"},
    "flows": {"ranks": 0},
    "counters": {"ranks": 0},
    "tracks": {"ranks": 0},
    "late_ops": {"rank": 0},
    **{name: {"ranks": 0} for name in ("kernel_efficiency", "fusible_sequences", "peak_tensors", "kept_tensors")},
    "search_slices": {"text": "MatMul", "ranks": 0, "page": 1},
    "find_slices": {"names": ["Conv2D1"], "ranks": 0},
}
ELSEWHERE = {"report", "trace", "find_rank", "slice_detail", "range_stats", "collective", "plot", "view"}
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


def calls(run: profnb.Profile) -> Iterator[tuple[str, Callable[[], object]]]:
    def show(view: Callable, **options: object) -> None:
        view(**options).render("live")

    for name, _ in inspect.getmembers(profnb.Profile, callable):
        if not (name.startswith("_") or hasattr(Store, name) or name in ELSEWHERE):
            yield name, partial(getattr(run, name), **BOUNDED.get(name, {"baseline": run} if name == "compare" else {}))
    for name in dir(run.view):
        if not name.startswith("_") and name not in (
            "overview",
            "explore",
        ):  # these work in the background; see targets.py
            yield (
                f"view.{name}",
                partial(show, getattr(run.view, name), **({"baseline": run} if name == "compare" else {})),
            )


def time_calls(path: str) -> None:
    start = time.perf_counter()
    run = profnb.open(path)
    times: dict[str, object] = {"open": [time.perf_counter() - start]}
    for name, call in calls(run):
        times[name] = seconds = []
        try:
            for _ in range(2):
                start = time.perf_counter()
                call()
                seconds.append(time.perf_counter() - start)
        except profnb.ProfnbError:
            seconds.clear()
        print(name, seconds, file=sys.stderr)
    print(json.dumps({"times": times, "step": run.step_ids[0]}))


def column(path: Path, work: Path) -> dict[str, str]:
    cache = work / "cache"
    shutil.rmtree(cache, ignore_errors=True)
    child = measure([sys.executable, "-m", "benchmarks.everything", path], cache=cache)
    result = json.loads(child.output)
    cells = {f"`{name}`": " / ".join(f"{s:.2f}" for s in times) or "no data" for name, times in result["times"].items()}
    for name, arguments in COMMANDS.items():
        filled = [argument.format(run=path, out=work / "out", step=result["step"]) for argument in arguments]
        cells[f"`profnb {name}`"] = (
            f"{measure([sys.executable, '-m', 'profnb', name, *filled], cache=cache).seconds:.2f}"
        )
    cached, source = (
        sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) for folder in (cache, path)
    )
    return cells | {"Peak memory (MB)": f"{child.megabytes:,.0f}", "Cache / source": f"{cached / source:.0%}"}


if __name__ == "__main__":
    time_calls(sys.argv[1])
