"""`profnb lab`: a notebook to start from, and JupyterLab on it."""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import nbformat
from nbformat.sign import NotebookNotary
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import profnb
from profnb.errors import ProfnbError
from profnb.runs import open_many
from profnb.runs.labels import is_pattern
from profnb.samples import BUNDLED

TOUR_FOLDER = "profnb-notebooks"
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
ROOT_OPTIONS = ("--notebook-dir", "--ServerApp.root_dir")
INTRODUCTION = "# Profile\n\nChoose **Run ▸ Run All Cells**. `run.view.` and `run.plot.` followed by Tab list the rest."
CELLS = (
    "run.view.explore()",
    "# To compare with another run:\n# base = profnb.open('path/to/baseline')\n# run.view.compare(base)",
    'run.sql("SELECT op_type, count(*) AS calls, sum(dur_ns) AS total_ns FROM kernel GROUP BY 1 ORDER BY 3 DESC")',
)


def notebook_for(path: str | None) -> Path:
    """The notebook to open. One that exists is opened as it is, and never written."""
    try:
        if path is None:
            return _tour()
        given = Path(os.path.abspath(os.path.expanduser(path)))
        return given if given.suffix.lower() == ".ipynb" and given.is_file() else _starter(given)
    except OSError as error:
        raise ProfnbError(f"{error.filename} cannot be written ({error.strerror}). Run from another folder.") from error


def _tour() -> Path:
    """A copy of the bundled notebooks, so that the installed ones stay as they are."""
    folder = Path.cwd() / TOUR_FOLDER
    folder.mkdir(exist_ok=True)
    for bundled in (BUNDLED / "notebooks").glob("*.ipynb"):
        _create(folder / bundled.name, nbformat.read(bundled, 4))
    return folder / "tour.ipynb"


def _starter(capture: Path) -> Path:
    is_many = is_pattern(capture)
    (open_many if is_many else profnb.open)(capture)  # refuses a bad path before anything is written
    folder = Path.cwd()
    if folder.is_relative_to(capture.resolve()):  # a capture's folder stays as it is
        beside = capture.resolve().parent
        folder = beside if os.access(beside, os.W_OK) else Path.home()
    location = capture.relative_to(folder) if capture.is_relative_to(folder) else capture
    opening = f"import profnb\n\nrun = profnb.open({str(location)!r})\nrun"
    cells = [new_markdown_cell(INTRODUCTION), *map(new_code_cell, (opening, *CELLS))]
    if is_many:
        opening = f"import profnb\n\nruns = profnb.open_many({str(location)!r})\nruns"
        cells = list(map(new_code_cell, (opening, "runs.op_stats()")))
    notebook = new_notebook(cells=cells, metadata={"kernelspec": KERNEL})
    name = "runs" if is_many else (capture.stem if capture.is_file() else capture.name).lstrip(".")
    names = (folder / (f"{name}-{n}.ipynb" if n > 1 else f"{name}.ipynb") for n in itertools.count(1))
    return next(path for path in names if _create(path, notebook) or _opens(path, location))


def _opens(notebook: Path, location: Path) -> bool:
    """Whether it is an earlier starter for the same profile, which holds the user's work."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        cells = json.loads(notebook.read_bytes())["cells"]
        openings = [f"{call}({str(location)!r}" for call in ("run = profnb.open", "runs = profnb.open_many")]
        return any(opening in "".join(cell["source"]) for cell in cells for opening in openings)
    return False


def _create(path: Path, notebook: nbformat.NotebookNode) -> bool:
    try:
        with path.open("x", encoding="utf-8") as file:
            nbformat.write(notebook, file)
    except FileExistsError:
        return False
    if any(cell.get("outputs") for cell in notebook.cells):
        NotebookNotary().sign(notebook)  # JupyterLab drops the styles of an untrusted notebook's outputs
    return True


def command_line(notebook: Path, options: list[str]) -> list[str]:
    ours = []
    if not any(option.startswith(ROOT_OPTIONS) for option in options):
        # The address that is printed then leads to the notebook too, as a user on another machine needs.
        ours += [f"--ServerApp.root_dir={notebook.parent}", f"--LabApp.default_url=/lab/tree/{quote(notebook.name)}"]
    else:
        ours.append(str(notebook))
    if hasattr(os, "geteuid") and os.geteuid() == 0 and "--allow-root" not in options:
        ours.append("--allow-root")
    return [sys.executable, "-m", "jupyterlab", *ours, *options]


def start(command: list[str]) -> int:
    if os.name == "posix":
        os.execv(command[0], command)  # JupyterLab then gets Ctrl-C itself
    return subprocess.call(command)
