"""The profiles that are timed. They are made once and take about 20 GB."""

import shutil
import subprocess
import sys
from pathlib import Path

import profnb

TILED = {"tiled": (8, 2000), "long": (1, 20_000), "wide": (1024, 3)}  # ranks, steps
SYNTHETIC = {
    "names": {"ranks": 1, "distinct_names": 100_000},
    "ranks4096": {"ranks": 4096, "steps": 2, "layers": 1},
}
SHAPES = ["sample", *TILED, *SYNTHETIC]


def make(shape: str, work: Path, shared: Path) -> Path:
    path, draft, real = work / shape, work / f"{shape}.draft", shared / "data" / "db" / "level1"
    if path.exists():
        return path
    print(f"Making {shape}", file=sys.stderr)
    shutil.rmtree(draft, ignore_errors=True)
    if shape in TILED:
        ranks, steps = TILED[shape]
        tile = [
            sys.executable,
            shared / "tools" / "tile_profile.py",
            real,
            draft,
            f"--ranks={ranks}",
            f"--steps={steps}",
        ]
        subprocess.run(tile, check=True, stdout=subprocess.DEVNULL)
    elif shape in SYNTHETIC:
        profnb.synthetic.synthesize(draft, detail=False, **SYNTHETIC[shape])
    else:  # a copy, since the peer writes beside its input
        shutil.copytree(real, draft, copy_function=shutil.copyfile)
        for folder in [draft, *draft.rglob("*/")]:
            folder.chmod(0o755)
    return draft.rename(path)
