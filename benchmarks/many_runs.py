"""Statistics of many small runs with an empty cache: `python benchmarks/many_runs.py [RUNS ...]`."""

import os
import sys
import tempfile
import time
from pathlib import Path

from profnb.runs import open_many
from profnb.synthetic.sweep import synthesize_sweep


def measure(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PROFNB_CACHE"] = str(Path(folder, "cache"))
        bench = Path(folder, "bench")
        planted = synthesize_sweep(bench, implementations={"a": (10_000, 100)}, batches=range(count), warm_up=0)
        began, cpu_began = time.perf_counter(), time.process_time()
        runs = open_many(bench / "{impl}_b{batch}")
        opened = time.perf_counter()
        stats = runs.op_stats()
        answered, cpu_s = time.perf_counter(), time.process_time() - cpu_began
        runs.op_stats(by="name")
        again = time.perf_counter() - answered
        assert stats["median_ns"].tolist() == planted["median_ns"].tolist()
        print(
            f"{count:5} runs: open {opened - began:.2f} s, open and statistics {answered - began:.2f} s "
            f"({cpu_s:.2f} s of CPU), another grouping {again:.2f} s"
        )


if __name__ == "__main__":
    for runs in map(int, sys.argv[1:] or [100, 200, 400]):
        measure(runs)
