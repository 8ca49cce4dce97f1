"""A notebook as one HTML file."""

from __future__ import annotations

import html
import os
import re
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from profnb.errors import ProfnbError, ProfnbWarning
from profnb.query.export import destination
from profnb.share import outputs
from profnb.share.passwords import MASK, Secrets, without_secrets
from profnb.store.progress import progress
from profnb.ui.export import document
from profnb.ui.export.privacy import Scrubber, in_markup, strings
from profnb.ui.page import Html, tag
from profnb.ui.saved import MIME, Saved

OPENED = re.compile(r"""profnb\.open\(\s*r?(["'])(.+?)\1""")
#: An absolute path: up to its closing quote or the end of its table cell, or else up to a space.
PATH = re.compile(r"""(?<=["'>])(?:~?/|[A-Za-z]:\\)[^"'<>\n]+|(?<![\w.:/<~])/[^\s"'<>]+""")
RANK_FOLDER = re.compile(r".*_ascend_(pt|ms)|PROF_\d+_\w+")
ENVIRONMENT = re.compile("ENV_VARIABLES|META_DATA")
MAX_SOCKET_FOLDER = 90
TEXTS = ("text/plain", "text/html", "text/markdown")


def export(
    notebook: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    execute: bool = False,
    anonymize: bool = False,
    no_input: bool = False,
) -> Path:
    """Write a notebook as one interactive file that needs no kernel and no network. The notebook is not changed.

    Args:
        out: by default the notebook's path, ending in `.html`.
        execute: run it first, in this Python. Otherwise its saved outputs are used.
        anonymize: replace host names, addresses and absolute paths.
        no_input: leave the code out.
    """
    source = Path(notebook).expanduser()
    content = read(source)
    target = destination(source.with_suffix(".html") if out is None else out)
    if execute:
        run(content, source)
    elif not any(cell.get("outputs") for cell in content.cells):
        warnings.warn(f"{source} has no outputs. Run and save it, or export it with --execute.", ProfnbWarning, 2)
    try:
        views = [Saved.unpack(data[MIME]) for data in _bundles(content) if MIME in data]
        texts = [cell.source for cell in content.cells] + list(_output_texts(content))
        scrubber = Scrubber()
        shown = [(view.html, view.mounts) for view in views]
        secrets = Secrets(
            code=[cell.source for cell in content.cells if cell.cell_type == "code"],
            texts=[cell.source for cell in content.cells if cell.cell_type != "code"]
            + [html.unescape(text) for text in _output_texts(content)],
        )
        scrubber.mask(secrets.values, MASK)
        if anonymize:
            hosts = {host for view in views for host in view.hosts}.union(*map(outputs.hosts_in, texts))
            scrubber.anonymize(hosts, [texts, source.stem, shown])
        else:
            for location in _locations(texts, {name for view in views for name in view.names}):
                scrubber.replace(location, "")
        parts = [part for cell in content.cells for part in _cell(cell, source.parent, scrubber, secrets, no_input)]
    except ProfnbError as error:
        raise ProfnbError(f"{source} cannot be exported: {error}. Export it with --execute.") from None
    return document.write(target, source.stem, parts, scrubber, outputs.code_style())


def read(path: Path) -> nbformat.NotebookNode:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as about cell ids
            notebook = nbformat.reads(path.read_text("utf-8-sig"), 4, capture_validation_error={})
    except OSError as error:
        raise ProfnbError(f"{path} cannot be read ({error.strerror}). Give the path of a notebook.") from error
    except (ValueError, AttributeError, TypeError, RecursionError, nbformat.ValidationError) as error:
        raise ProfnbError(f"{path} is not a notebook, or is damaged. Give an .ipynb file.") from error
    return notebook


def run(notebook: nbformat.NotebookNode, path: Path) -> None:
    """Execute a notebook in its own folder, with this Python whatever kernel it names."""
    notebook.metadata.pop("widgets", None)
    client = NotebookClient(notebook, store_widget_state=False, record_timing=False, coalesce_streams=True)
    client.km = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    started = [0]
    with TemporaryDirectory() as sockets, progress(f"Running {path.name}", len(notebook.cells), "cells") as update:
        if os.name == "posix" and len(sockets) < MAX_SOCKET_FOLDER:  # no port is opened
            client.km.transport, client.km.ip = "ipc", os.path.join(sockets, "k")

        def on_start(cell: object, cell_index: int) -> None:
            started.append(cell_index + 1)
            update(cell_index)

        client.on_cell_start = on_start
        try:
            client.execute(cwd=str(path.parent))
        except (CellExecutionError, DeadKernelError) as error:
            reason = f"{error.ename}: {error.evalue}" if isinstance(error, CellExecutionError) else "the kernel died"
            raise ProfnbError(f"Cell {started[-1]} of {path} failed: {reason}") from error


def _bundles(notebook: nbformat.NotebookNode) -> Iterator[dict[str, Any]]:
    return (item.get("data", {}) for cell in notebook.cells for item in cell.get("outputs", ()))


def _output_texts(notebook: nbformat.NotebookNode) -> Iterator[str]:
    for cell in notebook.cells:
        yield from (item.get("text") or item.get("evalue", "") for item in cell.get("outputs", ()))
    for data in _bundles(notebook):
        if MIME not in data:
            yield from strings([data.get(kind) for kind in (*TEXTS, outputs.PLOTLY)])


def _locations(texts: list[str], names: set[str]) -> set[str]:
    """The folders that hold the notebook's captures: in a path, what precedes a profile's name or a run folder."""
    whole = html.unescape("\n".join(texts))
    names = names | {re.split(r"[/\\]", path.rstrip("/\\"))[-1] for _, path in OPENED.findall(whole)}
    found = set()
    for path in set(PATH.findall(whole)):
        parts = re.split(r"(?<=[/\\])(?![/\\])", path)
        bare = [part.rstrip("/\\").rstrip(".,:;) ") for part in parts]
        places = [i for i, part in enumerate(bare) if part in names][-1:]
        places = places or [i - 1 for i, part in enumerate(bare) if RANK_FOLDER.fullmatch(part)]
        if places and places[0] > 1:
            found.add("".join(parts[: places[0]]))
    return found


def _cell(cell: Any, folder: Path, scrubber: Scrubber, secrets: Secrets, no_input: bool) -> Iterator[document.Part]:
    source = secrets.masked_code(cell.source) if cell.cell_type == "code" else without_secrets(cell.source)
    source = scrubber.text(source) if cell.cell_type == "code" else source  # before colouring splits a path
    if cell.cell_type == "markdown":
        yield outputs.markdown(source, folder, cell.get("attachments"))
    elif cell.cell_type == "code" and source.strip() and not no_input:
        yield outputs.code(source)
    elif cell.cell_type == "raw":
        yield tag("div", tag("pre", source), class_="cell")
    for item in cell.get("outputs", ()):
        clean = partial(without_secrets, is_environment=any(map(ENVIRONMENT.search, strings([source, item]))))
        for part in outputs.output(item, folder):
            yield Html(in_markup(part, clean)) if isinstance(part, Html) else part
