"""Run a page's examples, and put what they print into it.

The `python` blocks of a page run in order, as the cells of one notebook. A block opened with `text output` gets the
output of the one before it. In a `console` block, each line `$ profnb ...` gets its output, and `runs/` holds the
samples. Blocks marked `py` or `sh` need hardware or files of your own, and do not run.
"""

from __future__ import annotations

import ast
import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import profnb

BLOCK = re.compile(r"^```(python|text output|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
#: The values of a cell's last line that have a text form. Charts and views do not.
PRINTABLE = (pd.DataFrame, pd.Series, dict, list, tuple, str, int, float, profnb.Profile)
TABLE_OPTIONS = ("display.width", 130, "display.max_columns", 30, "display.max_colwidth", 80)


def with_output(page: Path) -> str:
    """The page's text, with the output that its examples give now."""
    text, location = page.read_text("utf-8"), str(page.absolute())
    variables: dict[str, Any] = {"__name__": "__main__"}
    output = ""

    def refreshed(block: re.Match[str]) -> str:
        nonlocal output
        kind, content = block.groups()
        if kind == "python":
            above = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback names the page's line
            output = _cell(ast.parse(above + content, location), location, variables)
            return block[0]
        lines = (_commands(content) if kind == "console" else output).replace("\u00a0", " ").splitlines()
        return "\n".join([f"```{kind}", *(line.rstrip() for line in lines), "```"])

    with _scratch_folder(), pd.option_context(*TABLE_OPTIONS):
        return BLOCK.sub(refreshed, text)


@contextlib.contextmanager
def _scratch_folder() -> Iterator[None]:
    before = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)


def _cell(code: ast.Module, location: str, variables: dict[str, Any]) -> str:
    """What a notebook shows below this cell, as text."""
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    last = code.body.pop() if isinstance(code.body[-1], ast.Expr) else None
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("ignore", profnb.ProfnbWarning)  # the notes repeat them
        exec(compile(code, location, "exec"), variables)
        value = eval(compile(ast.Expression(last.value), location, "eval"), variables) if last else None
        if isinstance(value, pd.DataFrame):
            print(shell.display_formatter.format(value)[0]["text/plain"])
        elif isinstance(value, PRINTABLE):
            print(shell.display_formatter.formatters["text/plain"](value))
    return printed.getvalue()


def _commands(session: str) -> str:
    if not Path("runs").exists():
        shutil.copytree(profnb.sample().parent, "runs")
    transcript = []
    for line in re.findall(r"^\$ .*", session, re.MULTILINE):
        done = subprocess.run([sys.executable, "-m", *shlex.split(line[2:])], capture_output=True, encoding="utf-8")
        if done.returncode > 1:  # 1 is a regression that was found
            raise RuntimeError(f"{line}\n{done.stderr}")
        notes = [note for note in done.stderr.splitlines() if note.startswith("profnb:")]  # the rest is progress
        transcript += [line, *done.stdout.splitlines(), *notes]
    return "\n".join(transcript)
