"""Times questions on text exports: long lists of kernels, a list beside a large trace, and many small ranks.

    python benchmarks/kernel_lists.py [--only lists|trace|ranks] [--scale 1] [--folder SCRATCH]

The inputs are real captures, repeated with later times. Each measure is a process of its own, with an empty cache.
`--scale 0.1` makes every input a tenth as large.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from trace_json import SHARED, measure, tile

OUTPUT = "ASCEND_PROFILER_OUTPUT"
TEXT_RANK = SHARED / "data/text/level1/rank0_ascend_pt"
OPEN = "import profnb; run = profnb.open(PATH)"
PANDAS = """import pathlib, pandas
frames = [pandas.read_csv(path) for path in pathlib.Path(PATH).rglob('kernel_details.csv')]
pandas.concat(frames).groupby(['Type', 'Accelerator Core'])['Duration(us)'].describe()"""


def row(title: str, code: str, path: Path, against: tuple[str, float] | None = None) -> float:
    """Print one measure, and return its wall seconds."""
    with tempfile.TemporaryDirectory(dir=path.parent) as cache:
        wall, cpu, peak, _ = measure(code, path, Path(cache))
    compared = f"{wall / against[1]:.2f} of {against[0]}" if against else ""
    print(f"| {title} | {wall:.1f} s | {cpu:.1f} s | {peak:.2f} GB | {compared} |", flush=True)
    return wall


def gigabytes(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob('*') if path.is_file()) / 1e9:.2f} GB"


def long_lists(folder: Path, scale: float) -> None:
    tiler = [sys.executable, SHARED / "tools/tile_kernel_list.py", SHARED / "data/qwen3", folder]
    subprocess.run([*tiler, "--steps", str(max(1, round(140 * scale)))], check=True)
    pandas = row(f"pandas `read_csv` and `groupby`, 8 lists of {gigabytes(folder)}", PANDAS, folder)
    row("`op_stats()`", f"{OPEN}; run.op_stats()", folder, ("pandas", pandas))
    row("`step_breakdown()`", f"{OPEN}; run.step_breakdown()", folder)


def repeat_rows(source: Path, destination: Path, copies: int) -> None:
    """A CSV file of one step, repeated as `tile` repeats its trace: a step and a second later each time."""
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


def large_trace(folder: Path, scale: float) -> None:
    (output := folder / OUTPUT).mkdir(parents=True)
    copies = tile(TEXT_RANK / OUTPUT / "trace_view.json", output / "trace_view.json", 2e9 * scale)
    for name in ("kernel_details.csv", "step_trace_time.csv"):
        repeat_rows(TEXT_RANK / OUTPUT / name, output / name, copies)
    row(f"`op_stats()`, a list and a trace of {gigabytes(folder)}", f"{OPEN}; run.op_stats()", folder)
    row("the table `step`", f"{OPEN}; run.sql('FROM step')", folder)
    row("`step_breakdown()`", f"{OPEN}; run.step_breakdown()", folder)
    row("`plot.timeline()`", f"{OPEN}; run.plot.timeline()", folder)


def linked_ranks(rank_folder: Path, folder: Path, count: int, left_out: str = "") -> Path:
    """Copies of a rank, as hard links with other rank numbers."""
    first = shutil.copytree(rank_folder / OUTPUT, folder.with_name(f"{folder.name}-files"))
    info = json.loads(next(rank_folder.glob("profiler_info*.json")).read_text())
    for rank in range(count):
        (output := folder / f"rank{rank}_ascend_pt" / OUTPUT).mkdir(parents=True)
        (output.parent / f"profiler_info_{rank}.json").write_text(json.dumps(info | {"rank_id": rank}))
        for file in first.iterdir():
            if file.name != left_out:
                os.link(file, output / file.name)
    return folder


def many_ranks(folder: Path, scale: float) -> None:
    count = max(2, round(1024 * scale))
    folder.mkdir()
    tiler = [sys.executable, SHARED / "tools/tile_profile.py", SHARED / "data/db/level1", databases := folder / "db"]
    subprocess.run([*tiler, "--steps", "1", "--ranks", str(count)], check=True, stdout=subprocess.DEVNULL)
    texts = {
        "lists of kernels": linked_ranks(TEXT_RANK, folder / "lists", count, left_out="trace_view.json"),
        "lists with traces": linked_ranks(TEXT_RANK, folder / "text", count),
    }
    for question in ("ranks", "op_stats()", "step_breakdown()"):
        code = f"{OPEN}; assert len(run.ranks) == {count}; run.{question}"
        reference = row(f"`{question}`, {count:,} databases", code, databases)
        for name, path in texts.items():
            row(f"`{question}`, {count:,} {name}", code, path, ("databases", reference))


def main() -> None:
    cases = {"lists": long_lists, "trace": large_trace, "ranks": many_ranks}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=cases)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--folder", type=Path, help="where the inputs are made and removed")
    options = parser.parse_args()
    print("| Measure | Wall | CPU | Peak memory | Time against |\n|---|---|---|---|---|")
    for name in [options.only] if options.only else cases:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            cases[name](Path(folder, name), options.scale)


if __name__ == "__main__":
    main()
