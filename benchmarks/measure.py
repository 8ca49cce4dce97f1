"""Time and peak memory of a whole process."""

import os
import resource
import shutil
import signal
import subprocess
import sys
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

    @property
    def over(self) -> str:
        """What stands before a figure that rests on a stopped process."""
        return "" if self.finished else "> "


def preload(folder: Path) -> None:
    """Read every file, so that it is in the page cache."""
    for file in filter(Path.is_file, folder.rglob("*")):
        shutil.copyfile(file, os.devnull)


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


def with_profnb(code: str, path: Path, work: Path, *, options: str = "", keep_cache: bool = False) -> Measured:
    """A new process that opens a profile as `run`, and runs the code. The cache is emptied first, unless it is kept."""
    if not keep_cache:
        shutil.rmtree(work / "cache", ignore_errors=True)
        preload(path)
    imports = "import os, sys, time; start = time.perf_counter(); import profnb"
    opening = f"{imports}; run = profnb.open(sys.argv[1], {options})"
    return measure([sys.executable, "-c", f"{opening}; {code}", path], cache=work / "cache")


def environment(folder: Path, requirements: list[str]) -> Path:
    """The programs of a virtual environment for a peer, which is made on first use."""
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *requirements], check=True)
    return folder / "bin"


def table(header: list[str], rows: Iterable[list[str]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(row), "|", flush=True)
    print(flush=True)
