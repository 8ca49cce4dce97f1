"""A notebook's life after its kernel: saved, reopened, converted and exported."""

import json
import random
import re
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

import profnb
from profnb.ui import saved
from tests.share.trust import lab_trusts
from tests.support.lab import ROOT
from tests.support.tiny import T0, Db, write_run

NAMES = {"Add": (100,), "Mul": (10, 20, 30), "MatMul": (40, 40)}
STATE = "application/vnd.jupyter.widget-state+json"


@pytest.fixture(scope="module")
def opening(tmp_path_factory):
    db = Db().step(1, T0, 10_000)
    for i, (name, duration) in enumerate((name, d) for name, durations in NAMES.items() for d in durations):
        db.kernel(name, T0 + 200 * (i + 1), duration)
    return f"import profnb; run = profnb.open({str(write_run(tmp_path_factory.mktemp('secret') / 'run', db))!r})"


def first_column(scope):
    return scope.locator("[data-table=operators] tbody td:first-child, table:has(th:text-is('Type')) td:first-child")


def pictures_loaded(scope):
    return scope.locator("img[alt^='Chart']").evaluate_all("images => images.map(image => image.naturalWidth > 0)")


def save(lab, page, name):
    page.evaluate("() => window.jupyterapp.shell.currentWidget.context.save()")
    return (lab.folder / name).read_text()


def test_a_saved_notebook_shows_the_view_as_it_was_left(lab, opening, offline):
    with lab.run(opening, "run.view.ops()", "run.plot.ops()", name="left.ipynb") as page:
        live, still = page.locator(".pn-live"), page.locator(".pn-static")
        live.locator("th[data-column=count]").click()
        live.get_by_label("Search").fill("mul")
        expect(first_column(live)).to_have_text(["Mul", "MatMul"])
        expect(first_column(still)).to_have_text(["Mul", "MatMul"])
        expect(still).to_be_hidden()
        (lab.folder / "untrusted.ipynb").write_text(
            text := save(lab, page, "left.ipynb").replace("run.plot", "run .plot")
        )
        (lab.folder / "trusted.ipynb").write_text(text.replace("run .plot", "run  .plot"))
        assert text.count("secret") == 1  # in the user's own code

        page.evaluate("() => { window.jupyterapp.shell.currentWidget.content.activeCellIndex = 1 }")
        open_views = "sum(type(w).__name__ == 'OpsView' for w in __import__('ipywidgets').widget._instances.values())"
        for count in (4, 5):
            lab.command(page, "notebook:run-cell")
            expect(page.locator(".jp-InputPrompt").nth(1)).to_have_text(f"[{count}]:")
        assert lab.python(page, open_views) == 1
        assert len(save(lab, page, "left.ipynb")) < len(text) * 1.1

        expect(first_column(live)).to_have_count(3)
        page.evaluate("() => window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(still).to_be_visible()
        expect(live).to_be_hidden()

    lab_trusts(lab, "trusted.ipynb")
    for name in ("trusted.ipynb", "untrusted.ipynb"):
        with lab.open(name) as page:
            cell = page.locator(".jp-CodeCell").nth(1)
            expect(first_column(cell)).to_have_text(["Mul", "MatMul"])
            expect(cell.get_by_text("Search: mul")).to_be_visible()
            expect(page.locator(".jp-RenderedPlotly").locator("img:visible, .bars").first).to_be_visible()
            assert cell.locator(".jp-OutputArea style").count() == (name == "trusted.ipynb")
            assert pictures_loaded(cell) == [True]
            assert not re.search("widget|model not found", cell.inner_text(), re.IGNORECASE)

    with offline(profnb.export(lab.folder / "trusted.ipynb")) as page:
        expect(first_column(page)).to_have_text(["Mul", "MatMul"])
        page.locator("th[data-column=total_ns]").click()
        expect(first_column(page)).to_have_text(["MatMul", "Mul"])


def test_a_view_works_after_the_browser_stalled_while_loading_it(lab, opening):
    stall = """const timeout = AbortSignal.timeout.bind(AbortSignal);
        AbortSignal.timeout = (ms) => timeout(ms === 2000 ? 0 : ms);"""  # anywidget's limit for loading a widget
    with lab.run(opening, f"__import__('IPython').display.Javascript({stall!r})", "run.view.ops()") as page:
        page.locator(".pn-live th[data-column=count]").click()
        expect(first_column(page.locator(".pn-live"))).to_have_text(["Mul", "MatMul", "Add"])


def test_a_batch_run_shows_in_plain_nbconvert_without_scripts(opening, tmp_path, browser, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    cells = [opening, "view = run.view.ops(); view", "view.search = 'add'", "run.plot.ops()"]
    cells.append("%%profnb_sql\nSELECT max(dur_ns) + 23 AS longest FROM kernel")
    nbformat.write(new_notebook(cells=list(map(new_code_cell, cells))), path := tmp_path / "batch.ipynb")
    command = [sys.executable, "-m", "nbconvert", "--execute", "--to", "html", path]
    subprocess.run(command, check=True, capture_output=True, timeout=200)
    assert STATE not in path.with_suffix(".html").read_text()
    with browser.new_context(offline=True, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(path.with_suffix(".html").as_uri())
        assert first_column(page).all_inner_texts() == ["Add"]
        assert page.locator(".jp-RenderedSVG img").bounding_box()["height"] > 100
        assert page.locator(".dataframe td").all_inner_texts() == ["123"]


def test_an_output_stays_small_whatever_the_names(make_profile):
    db, chance = Db(), random.Random(0)
    for i in range(700):
        db.kernel("Add", T0 + i * 10, 5 + i, name=chance.randbytes(200).hex(), shapes=chance.randbytes(200).hex())
    view = make_profile(db).view.ops(by="shape", page_size=1000)
    output = saved.bundle(view)
    assert len(json.dumps(output)) < 500_000
    for form in (output["text/html"], saved.Saved.unpack(output[saved.MIME]).html):
        assert view.frame["name"][0] in form and "of 700" in form


def test_an_export_holds_the_page_that_was_on_screen(make_profile):
    db = Db()
    for i in range(1200):
        db.kernel(f"op{i}x", T0 + i * 10_000, 5000 - i)
    form = saved.save(make_profile(db).view.ops(page=70)).html
    assert all(f">op{i}x<" in form for i in range(69 * 15, 70 * 15))
