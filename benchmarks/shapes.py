"""The profiles that are timed. They are made once and take about 25 GB."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import tiling
from profnb.synthetic import synthesize

DATABASES, TEXT_RANK = "data/db/level1", "data/text/level1/rank0_ascend_pt"


def _sample(folder: Path, shared: Path) -> None:
    """A copy, since the peer writes beside its input."""
    shutil.copytree(shared / DATABASES, folder, copy_function=shutil.copyfile)
    for inner in [folder, *folder.rglob("*/")]:
        inner.chmod(0o755)


def _tiled(folder: Path, shared: Path, tool: str = "tile_profile.py", real: str = DATABASES, **sizes: int) -> None:
    options = [f"--{name}={size}" for name, size in sizes.items()]
    command = [sys.executable, shared / "tools" / tool, shared / real, folder, *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _synthetic(folder: Path, shared: Path, **job: int) -> None:
    synthesize(folder, detail=False, **job)


def _large_trace(folder: Path, shared: Path) -> None:
    tiling.repeat_export(shared / TEXT_RANK, folder, trace_bytes=2e9)


def _text_ranks(folder: Path, shared: Path, left_out: str = "") -> None:
    tiling.link_ranks(shared / TEXT_RANK, folder, 1024, left_out)


def _gpu(folder: Path, shared: Path) -> None:
    (trace,) = (shared / "data/gpu/hta/five_steps").iterdir()
    tiling.repeat_gpu_trace(trace, folder, copies=20)


#: Each writes a profile into a new folder.
SHAPES: dict[str, Callable[[Path, Path], None]] = {
    "sample": _sample,
    "tiled": partial(_tiled, ranks=8, steps=2000),
    "long": partial(_tiled, ranks=1, steps=20_000),
    "wide": partial(_tiled, ranks=1024, steps=3),
    "names": partial(_synthetic, ranks=1, distinct_names=100_000),
    "ranks10000": partial(_synthetic, ranks=10_000, steps=2, layers=1),
    "lists": partial(_tiled, tool="tile_kernel_list.py", real="data/qwen3", steps=140),
    "trace": _large_trace,
    "wide_databases": partial(_tiled, ranks=1024, steps=1),
    "wide_lists": partial(_text_ranks, left_out="trace_view.json"),
    "wide_traces": _text_ranks,
    "gpu": _gpu,
}


def make(shape: str, work: Path, shared: Path) -> Path:
    path, draft = work / shape, work / f"{shape}.draft"
    if path.exists():
        return path
    print(f"Making {shape}", file=sys.stderr)
    shutil.rmtree(draft, ignore_errors=True)
    SHAPES[shape](draft, shared)
    return draft.rename(path)
