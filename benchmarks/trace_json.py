"""Times opening a large trace_view.json against `json.load`.

    python benchmarks/trace_json.py [--gb 2] [--trace REAL_TRACE] [--folder SCRATCH]

The input is a real one-step trace repeated with later times and new ids. Each measure is a process of its own,
with an empty cache. `json.load` needs about four times the file's size in memory.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHARED = Path(__file__).parents[2] / "shared"
REAL = SHARED / "data/text/level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/trace_view.json"
#: Seconds within times and flow ids, and the ids that must not repeat.
SHIFTED = re.compile(r'((?<="ts": ")\d{10}|(?<="id": )\d{1,10}|(?<=ion_id": )\d+|(?<=ProfilerStep#)\d+)')
MEASURES = {
    "json.load": "import json; json.load(open(PATH))",
    "profnb.open": "import profnb; profnb.open(PATH)",
    "open and op_stats (parses every event)": "import profnb; print(profnb.open(PATH).op_stats()['count'].sum())",
}


def tile(trace: Path, destination: Path, size: float) -> int:
    """Returns the number of copies."""
    pieces = SHIFTED.split(trace.read_text().strip()[1:-1])
    numbers = [int(piece) for piece in pieces[1::2]]
    is_id = [n < 10**9 and not before.endswith("#") for before, n in zip(pieces[::2], numbers, strict=False)]
    copies = max(1, round(size / trace.stat().st_size))
    with destination.open("w") as file:
        for copy in range(copies):
            pieces[1::2] = [str(n + copy * (100_000 if wide else 1)) for n, wide in zip(numbers, is_id, strict=True)]
            file.write((", " if copy else "[") + "".join(pieces))
        file.write("]")
    return copies


def measure(code: str, path: Path, cache: Path) -> tuple[float, float, float, str]:
    """Wall seconds, CPU seconds, peak GB and what was printed."""
    began = time.perf_counter()
    command = [sys.executable, "-c", f"PATH = {str(path)!r}\n{code}"]
    with subprocess.Popen(command, env={**os.environ, "PROFNB_CACHE": str(cache)}, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read().decode().strip()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {code}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak / 1e9, printed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gb", type=float, default=2)
    parser.add_argument("--trace", type=Path, default=REAL)
    parser.add_argument("--folder", type=Path, help="where the large file is made and removed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "trace_view.json")
        copies = tile(options.trace, path, options.gb * 1e9)
        kernels = int(measure([*MEASURES.values()][-1], options.trace, Path(folder, "small"))[3])
        print(f"{path.stat().st_size / 1e9:.2f} GB, {copies:,} steps, {kernels * copies:,} kernels\n")
        print("| Measure | Wall | CPU | Peak memory | Against json.load |\n|---|---|---|---|---|")
        reference = None
        for number, (name, code) in enumerate(MEASURES.items()):
            wall, cpu, peak, printed = measure(code, path, Path(folder, f"cache{number}"))
            if printed and int(printed) != kernels * copies:
                sys.exit(f"Counted {printed} kernels.")
            reference = reference or wall
            print(f"| {name} | {wall:.1f} s | {cpu:.1f} s | {peak:.2f} GB | {reference / wall:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
