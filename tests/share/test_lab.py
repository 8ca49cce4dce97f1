import os
import re
import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect

from profnb.cli.arguments import parse
from profnb.cli.lab import notebook_for
from tests.support.lab import ROOT
from tests.support.tiny import T0, Db, write_run


def capture(folder):
    db = Db()
    db.kernel("Add", T0, 5)
    return write_run(folder, db)


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("_CONFIG", "_DATA", "_RUNTIME", "LAB_WORKSPACES", "LAB_SETTINGS"):
        monkeypatch.setenv(f"JUPYTER{name}_DIR", str(tmp_path / "jupyter" / name))


@pytest.mark.parametrize(
    "words, path",
    [("", None), ("--port 8890", None), ("--no-browser run", "run"), ("--port=1 run --ip ::1", "run"), ("run", "run")],
)
def test_other_options_go_to_jupyterlab(words, path):
    args = parse(["lab", *words.split()])
    assert (args.path, args.options) == (path, [word for word in words.split() if word != path])


def test_no_notebook_is_overwritten(tmp_path):
    first, second = capture(tmp_path / "a" / "it's 运行"), capture(tmp_path / "b" / "it's 运行")
    (tmp_path / "it's 运行.ipynb").write_text("mine")
    starter = notebook_for(str(first))
    edited = starter.read_text().replace("# Profile", "# My notes")
    starter.write_text(edited)
    assert [notebook_for(str(path)).name for path in (first, second)] == ["it's 运行-2.ipynb", "it's 运行-3.ipynb"]
    assert (starter.read_text(), (tmp_path / "it's 运行.ipynb").read_text()) == (edited, "mine")

    tour = notebook_for(None)
    assert nbformat.read(tour, 4).cells == nbformat.read(ROOT / "notebooks" / "tour.ipynb", 4).cells
    tour.write_text("mine")
    assert notebook_for(None).read_text() == "mine"


def test_the_capture_stays_as_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(capture(tmp_path / "run"))
    assert notebook_for(".") == tmp_path / "run.ipynb"


def test_the_printed_address_opens_a_starter_that_runs(tmp_path, browser):
    options = ["--no-browser", "--ip", "127.0.0.1", "--port=0", "--expose-app-in-browser"]
    options += ["--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [sys.executable, "-m", "profnb", "lab", capture(tmp_path / "my 运行"), *options]
    with subprocess.Popen(
        command, env={**os.environ, "PYTHONPATH": str(ROOT)}, stderr=subprocess.PIPE, text=True
    ) as lab:
        try:
            address = next(found[0] for line in lab.stderr if (found := re.search(r"http://127\S+token=\w+", line)))
            page = browser.new_page()
            page.goto(address)
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
            )
            page.evaluate("() => { window.jupyterapp.commands.execute('notebook:run-all-cells') }")
            expect(page.locator(".pn-live").first).to_contain_text("my 运行")
            page.close()
        finally:
            lab.terminate()
            lab.communicate()
