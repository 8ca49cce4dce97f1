"""The notebooks run, and are committed executed, small and free of machine paths."""

import json
import re
from pathlib import Path

import nbformat
import pytest

from profnb.share.notebooks import read, run
from profnb.ui.saved import MIME, Saved

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
MACHINE_PATH = re.compile(r"(?<![\w./+-])/(?:tmp|work|root|home|Users|var|opt|usr)/\w[^\s\"<]*")
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def check_outputs(notebook):
    assert [o for o in outputs(notebook) if o.output_type == "error" or o.get("name") == "stderr"] == []
    assert max(len(json.dumps(output)) for output in outputs(notebook)) < 500_000
    views = [Saved.unpack(o.data[MIME]) for o in outputs(notebook) if MIME in o.get("data", {})]
    assert not [view for view in views if "pn-note error" in view.html]
    return views


@every_notebook
def test_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    run(notebook := read(path), tmp_path / path.name)
    check_outputs(notebook)


@every_notebook
def test_is_committed_executed(path):
    nbformat.validate(notebook := read(path))
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)), "run `make notebooks`"
    assert path.stat().st_size < 1_500_000 and "widgets" not in notebook.metadata
    text = path.read_text("utf-8") + "".join(view.html + json.dumps(view.mounts) for view in check_outputs(notebook))
    assert MACHINE_PATH.findall(text) == [] and str(ROOT) not in text
    links = (link for cell in notebook.cells for link in re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", cell.source))
    assert [link for link in links if not (path.parent / link).exists()] == []
