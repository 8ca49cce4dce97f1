"""Independent trials on every core, each in a temporary folder with a cache of its own."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from profnb.store.engine import CORES

T = TypeVar("T")


def run(trial: Callable[..., T], cases: Iterable[tuple]) -> Iterator[T]:
    """`trial(folder, *case)` for each case, in order."""
    with ProcessPoolExecutor(CORES) as pool:
        yield from pool.map(partial(_in_folder, trial), cases)


def _in_folder(trial: Callable[..., T], case: tuple) -> T:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PROFNB_CACHE"] = f"{folder}/cache"
        return trial(Path(folder), *case)
