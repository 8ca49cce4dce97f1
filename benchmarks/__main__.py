"""Prints the tables of docs/performance.md. Run it on a quiet machine; all of it takes about two hours."""

import argparse
import compileall
import os
import subprocess
import sys
from itertools import tee
from pathlib import Path

from benchmarks import clicks, everything, peer, shapes, targets
from benchmarks.measure import table

HERE = Path(__file__).parent
#: Modules that print figures of their own, and whether they take the tiled profile.
SCRIPTS = {"timeline": True, "report": True} | dict.fromkeys(
    ["mstx2commop", "trace_json", "epochs", "findings", "compare_accuracy"], False
)
PARTS = ["peer", "targets", "clicks", "everything", *SCRIPTS]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--shapes", nargs="+", choices=shapes.SHAPES, default=shapes.SHAPES)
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
        elif part == "targets":
            chosen = [target for target in targets.TARGETS if target[1] in args.shapes]
            table(targets.HEADER, (targets.row(label, path(shape), *rest, work) for label, shape, *rest in chosen))
        elif part == "clicks":
            table(
                clicks.HEADER,
                [row for s in ("sample", "tiled", "names") if s in args.shapes for row in clicks.rows(path(s))],
            )
        elif part == "everything":
            columns = {shape: everything.column(path(shape), work) for shape in args.shapes if shape != "ranks4096"}
            names = next(iter(columns.values()))
            table(
                ["First / again (s)", *columns],
                [[name, *(cells[name] for cells in columns.values())] for name in names],
            )
        else:
            subprocess.run(
                [sys.executable, "-m", f"benchmarks.{part}", *([path("tiled")] if SCRIPTS[part] else [])], check=True
            )
    if disagrees:
        raise SystemExit("profnb and the peer gave different numbers.")


if __name__ == "__main__":
    main()
