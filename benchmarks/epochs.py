"""Measures the epoch loader on synthetic folders: python benchmarks/epochs.py [--scale 0.2] [--json FILE]."""

import argparse
import gc
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from profnb.epochs import Dataset, LocalShuffler, Source

START, SLICE = 1_565_654_400, 300
Figures = dict[str, float]


def write(root: Path, slices: int, files: int, lines: int, width: int) -> None:
    content = "".join(f"{n:09} {'x' * (width - 11)}\n" for n in range(lines))
    for start in range(START, START + slices * SLICE, SLICE):
        folder = root / time.strftime("%Y%m%d/%H%M", time.gmtime(start))
        folder.mkdir(parents=True)
        for file in range(files):
            (folder / f"part-{file}").write_text(content)
        (folder / "_DONE").touch()


def best(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        gc.collect()
        began = time.perf_counter()
        kept = work()  # freeing it is not timed
        times.append(time.perf_counter() - began)
        del kept
    return min(times)


def reading(root: Path, lines: int, width: int) -> Figures:
    """One epoch of eight files, against a loop that opens, splits and collects them."""
    write(root, 1, 8, lines // 8, width)

    def plain() -> list:
        records = []
        for path in sorted(root.glob("*/*/part-*")):
            with open(path) as file:
                for line in file:
                    records.append(line.rstrip("\n").split(" ", 1))
        return records

    def load(then: Callable, **source: object) -> object:
        with Dataset({"s": Source(root, SLICE, prefetch=1, **source)}, SLICE) as data:
            return then(data["s"].wait(START))

    def visit(records: object) -> None:
        for _ in records:
            pass

    assert [list(record) for record in load(list)] == plain()
    return {
        "plain_loop_s": best(plain),
        "until_ready_s": best(lambda: load(len)),
        "and_iterated_s": best(lambda: load(visit)),
        "and_collected_s": best(lambda: load(list)),
        "shuffled_and_iterated_s": best(lambda: load(visit, shuffler=LocalShuffler())),
    }


def hiding(root: Path, epochs: int = 30, pause: float = 0.1) -> Figures:
    """Reads as slow as training. The first read cannot be hidden, and counts."""
    write(root, epochs, 1, 20_000, 64)

    def slow(content: bytes) -> bytes:
        time.sleep(pause)
        return content

    def spin(seconds: float) -> None:
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            pass

    def waited(prefetch: int, train: Callable[[float], None], seconds: float) -> float:
        with Dataset({"s": Source(root, SLICE, prefetch=prefetch, converter=slow)}, SLICE) as data:
            total, asked = 0.0, time.perf_counter()
            for _ in data.epochs(START, count=epochs):
                total += time.perf_counter() - asked
                train(seconds)
                asked = time.perf_counter()
        return total

    reads = waited(1, time.sleep, 0)
    return {
        "reading_s": reads,
        "hidden_share": 1 - waited(2, time.sleep, reads / epochs) / reads,
        "hidden_share_while_python_is_busy": 1 - waited(2, spin, reads / epochs) / reads,
    }


def memory(root: Path, lines: int) -> Figures:
    """Growth of a fresh process's peak resident memory, with a window of three epochs."""
    write(root, 24, 4, lines // 4, 128)
    script = f"""
import sys, time
from profnb.epochs import Dataset, Source
peak = lambda: int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) / 1024
before = peak()
with Dataset({{"s": Source(sys.argv[1], {SLICE}, prefetch=3)}}, {SLICE}) as data:
    for epoch in data.epochs({START}, count=int(sys.argv[2])):
        time.sleep(0.1)
print(peak() - before)"""
    figures = {"one_epoch_mib": lines * 128 / 2**20}
    for count in (6, 24):
        output = subprocess.check_output([sys.executable, "-c", script, str(root), str(count)])
        figures[f"peak_over_{count}_epochs_mib"] = float(output)
    return figures


def status(root: Path) -> Figures:
    """30 days of 5-minute slices, four files in each."""
    write(root, 30 * 288, 4, 1, 16)

    def dataset() -> Dataset:
        return Dataset({"s": Source(root, SLICE)}, 900)

    assert dataset().status()["done"].sum() == 30 * 288
    figures = {"status_s": best(lambda: dataset().status(), 3)}
    figures["view_s"] = best(lambda: dataset().view(live=False), 3)
    view, days = dataset().view(live=False), iter(range(START, START + 30 * 86_400, 86_400))
    for tab in ("slices", "sizes", "calendar"):
        figures[f"first_{tab}_tab_s"] = best(lambda tab=tab: setattr(view, "tab", tab), 1)
    figures["click_on_epoch_s"] = best(lambda: setattr(view, "epoch", next(days)))
    figures["refresh_s"] = best(view.poll)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of lines")
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    lines = int(1_000_000 * options.scale)
    cases = {
        f"reading {lines:,} lines of 64 B": lambda root: reading(root, lines, 64),
        f"reading {lines // 8:,} lines of 1 KiB": lambda root: reading(root, lines // 8, 1024),
        "prefetch": hiding,
        "memory": lambda root: memory(root, lines // 4),
        "status of 30 days": status,
    }
    results = {}
    print("| Case | Figure | Value |\n| --- | --- | --- |")
    for name, case in cases.items():
        if options.only in name:
            with tempfile.TemporaryDirectory() as folder:
                results[name] = case(Path(folder))
                for key, value in results[name].items():
                    print(f"| {name} | {key.replace('_', ' ')} | {value:.3f} |", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
