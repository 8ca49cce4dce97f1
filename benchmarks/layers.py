"""Steps and layers of a long serving capture whose kernels are cached: `python -m benchmarks.layers [MILLIONS ...]`."""

import os
import sys
import tempfile
import time
from pathlib import Path

import duckdb

import profnb
from benchmarks.measure import table
from profnb.synthetic import synthesize_serving

STEPS, LAYERS = 40, 48


def write_capture(folder: Path, kernels: int) -> Path:
    """A synthetic job's kernel list, laid end to end until it has this many rows."""
    truth = synthesize_serving(folder / "job", ranks=1, steps=STEPS, layers=LAYERS, dense_layers=3, draft_layers=1)
    timetable, path = truth.timetable, folder / "kernel_details.csv"
    copies = -(-kernels // len(timetable.kernels))
    length_us = int(timetable.start_ns.max() - truth.job.start_ns) // 1000 + 1000
    duckdb.execute(f"""COPY (
        SELECT * EXCLUDE (copy) REPLACE ("Start Time(us)"::DECIMAL(22, 3) + copy * {length_us} AS "Start Time(us)")
        FROM read_csv('{truth.files[0]}', all_varchar = true), range({copies}) copies(copy) ORDER BY "Start Time(us)"
        ) TO '{path}'""")
    return path


def row(millions: float) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PROFNB_CACHE"] = str(Path(folder, "cache"))
        run = profnb.open(write_capture(Path(folder), round(millions * 1e6)))
        count = run.sql("SELECT (SELECT count(*) FROM kernel) + (SELECT count(*) FROM comm_op)").iloc[0, 0]
        began, began_cpu = time.perf_counter(), time.process_time()
        steps, layers = run.steps, run.layers()
        seconds, cpu = time.perf_counter() - began, time.process_time() - began_cpu
    if len(steps) % STEPS or layers["layer"].nunique() != LAYERS:
        raise SystemExit(f"Found {len(steps)} steps and {layers['layer'].nunique()} layers.")
    return [f"{count:,}", f"{len(steps):,}", f"{seconds:.2f}", f"{cpu:.2f}"]


if __name__ == "__main__":
    sizes = [float(size) for size in sys.argv[1:]] or [0.75, 1.5, 3]
    table(["Kernels", "Steps", "`steps` and `layers()` (s)", "CPU (s)"], map(row, sizes))
