"""Prints the figures of docs/performance.md, and more. Run it on a quiet machine; all of it takes about two hours."""

import argparse
import compileall
import os
import subprocess
import sys
from itertools import tee
from pathlib import Path

from benchmarks import clicks, everything, gpu_peer, kernel_lists, peer, shapes, targets
from benchmarks.measure import table

HERE = Path(__file__).parent
ON_TILED = ["timeline", "report"]
#: Modules that print figures of their own.
SCRIPTS = [*ON_TILED, "layers", "replay", "many_runs", "mstx2commop", "epochs"]
SCRIPTS += ["findings", "compare_accuracy", "what_if_accuracy"]
PARTS = ["peer", "gpu_peer", "targets", "kernel_lists", "clicks", "everything", *SCRIPTS]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--shapes", nargs="+", choices=shapes.SHAPES, default=list(shapes.SHAPES))
    parser.add_argument("--recipes", nargs="+", choices=list(peer.RECIPES), default=list(peer.RECIPES))
    parser.add_argument("--work", type=Path, default=HERE / "work", help="for the profiles, the peer and the cache")
    parser.add_argument("--shared", type=Path, default=HERE.parents[1] / "shared", help="has data/ and tools/")
    args = parser.parse_args()
    work = args.work.absolute()
    compileall.compile_dir(HERE.parent / "profnb", quiet=1)  # as pip does, and has done for the peer
    work.mkdir(parents=True, exist_ok=True)
    os.environ["PROFNB_CACHE"] = str(work / "cache")

    def path(shape: str) -> Path:
        return shapes.make(shape, work, args.shared)

    disagrees = False
    for part in args.parts:
        print(f"## {part}\n", flush=True)
        if part == "peer":
            pairs = [
                (name, shape) for shape in args.shapes for name in args.recipes if shape in peer.RECIPES[name].shapes
            ]
            rows, shown = tee(peer.compare(name, path(shape), work) for name, shape in pairs)
            table(peer.HEADER, shown)
            disagrees = any("NO" in row[-1] for row in rows)
        elif part == "gpu_peer":
            table(gpu_peer.HEADER, gpu_peer.rows(path("gpu"), work))
        elif part == "kernel_lists":
            table(kernel_lists.HEADER, kernel_lists.rows(path, work))
        elif part == "targets":
            chosen = [target for target in targets.TARGETS if target[1] in args.shapes]
            table(targets.HEADER, (targets.row(label, path(shape), *rest, work) for label, shape, *rest in chosen))
        elif part == "clicks":
            table(
                clicks.HEADER,
                [row for s in ("sample", "tiled", "names") if s in args.shapes for row in clicks.rows(path(s))],
            )
        elif part == "everything":
            columns = {
                shape: everything.column(path(shape), work) for shape in everything.SHAPES if shape in args.shapes
            }
            names = next(iter(columns.values()))
            table(
                ["First / again (s)", *columns],
                [[name, *(cells[name] for cells in columns.values())] for name in names],
            )
        else:
            given = [path("tiled")] if part in ON_TILED else []
            if part == "replay":
                given = ["--capture", args.shared / "data" / "qwen3"]
            subprocess.run([sys.executable, "-m", f"benchmarks.{part}", *given], check=True)
    if disagrees:
        raise SystemExit("profnb and the peer gave different numbers.")


if __name__ == "__main__":
    main()
