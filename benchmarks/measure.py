"""Time and peak memory of a whole process."""

import os
import resource
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

DESCRIPTORS = 1024


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process
    finished: bool
    output: str


def preload(folder: Path) -> None:
    """Read every file, so that it is in the page cache."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb") as source, open(os.devnull, "wb") as sink:
            shutil.copyfileobj(source, sink)


def measure(command: list, *, cache: Path | None = None, limit_s: float = 1800) -> Measured:
    """A process that fails stops the benchmark; one that runs past the limit is killed."""
    env = {**os.environ, "PROFNB_CACHE": str(cache or "")}

    def few_descriptors() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))

    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        child = subprocess.Popen(
            command, env=env, stdout=out, stderr=err, start_new_session=True, preexec_fn=few_descriptors
        )
        timer = threading.Timer(limit_s, os.killpg, [child.pid, signal.SIGKILL])
        timer.start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        timer.cancel()
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if child.returncode and seconds < limit_s:
            raise SystemExit(f"{command} failed:\n{err.read()[-3000:]}")
        return Measured(seconds, usage.ru_maxrss * 1024 / 1e6, seconds < limit_s, out.read())


def table(header: list[str], rows: Iterable[list[str]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(row), "|", flush=True)
    print(flush=True)
