"""Questions on text exports: long lists of kernels, a list beside a large trace, and many small ranks."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measure import Measured, measure, preload, with_profnb

HEADER = ["Work", "Profile", "Seconds", "Peak MB", "Time against"]
PANDAS = """import pathlib, sys, pandas
frames = [pandas.read_csv(path) for path in pathlib.Path(sys.argv[1]).rglob('kernel_details.csv')]
pandas.concat(frames).groupby(['Type', 'Accelerator Core'])['Duration(us)'].describe()"""

Rows = Iterator[list[str]]


def _row(work: str, path: Path, measured: Measured, against: tuple[str, Measured] | None = None) -> list[str]:
    compared = f"{measured.seconds / against[1].seconds:.2f} of {against[0]}" if against else ""
    return [work, path.name, f"{measured.seconds:.1f}", f"{measured.megabytes:,.0f}", compared]


def _long_lists(path: Path, work: Path) -> Rows:
    preload(path)
    pandas = measure([sys.executable, "-c", PANDAS, path])
    yield _row("pandas `read_csv` and `groupby`", path, pandas)
    yield _row("`op_stats()`", path, with_profnb("run.op_stats()", path, work), ("pandas", pandas))
    yield _row("`step_breakdown()`", path, with_profnb("run.step_breakdown()", path, work))


def _large_trace(path: Path, work: Path) -> Rows:
    for question in ("op_stats()", "steps", "step_breakdown()", "plot.timeline()"):
        yield _row(f"`{question}`", path, with_profnb(f"run.{question}", path, work))


def _many_ranks(databases: Path, texts: list[Path], work: Path) -> Rows:
    for question in ("op_stats()", "step_breakdown()"):
        reference = with_profnb(f"run.{question}", databases, work)
        yield _row(f"`{question}`", databases, reference)
        for path in texts:
            yield _row(f"`{question}`", path, with_profnb(f"run.{question}", path, work), ("databases", reference))


def rows(made: Callable[[str], Path], work: Path) -> Rows:
    """`made` gives the path of a shape."""
    yield from _long_lists(made("lists"), work)
    yield from _large_trace(made("trace"), work)
    yield from _many_ranks(made("wide_databases"), [made("wide_lists"), made("wide_traces")], work)
