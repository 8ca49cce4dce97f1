"""Every view in every state, and every plot, on a capture with hostile names and private details."""

import base64
import csv
import inspect
import json
import re
from xml.etree import ElementTree

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

import profnb
from profnb.cli.lab import KERNEL
from profnb.profile.plots import Plots
from profnb.profile.views import Views
from profnb.share import notebooks
from profnb.ui import saved
from profnb.ui.base import _flattened
from profnb.ui.blocks import Choice, Controls, Toggle
from profnb.ui.export.document import scrubber_for
from profnb.ui.svg import svg
from tests.share.names import MARKUP, PRIVATE
from tests.share.trust import lab_trusts
from tests.support.lab import ROOT

VIEWS, PLOTS = ([name for name in dir(kind) if not name.startswith("_")] for kind in (Views, Plots))
COMPARING_PLOTS = {"ops", "op_durations", "steps", "step_heatmap", "memory", "peak_tensors", "compare"}
COMPARING_PLOTS |= {"comm", "link_matrix", "collective"}
ACTIVE = re.compile(r"<img src=x|</script|<a href")


def states(view):
    """The view as it opens, then with each option of each control, as controls appear."""
    tried = set()

    def visit():
        view.settle()
        yield view
        for control in [c for block in _flattened(view.shown) if isinstance(block, Controls) for c in block.controls]:
            before = getattr(view, control.trait, None)
            values = control.options if isinstance(control, Choice) else [not before] * isinstance(control, Toggle)
            for value in values:
                if value != before and (control.trait, value) not in tried:
                    tried.add((control.trait, value))
                    setattr(view, control.trait, value)
                    yield from visit()
                    setattr(view, control.trait, before)

    return visit()


def labels(value, key=""):
    """The strings of a figure that plotly may read as markup."""
    if isinstance(value, dict):
        unread = {"ids", "parents", "meta"} | (
            {"customdata"} if "customdata" not in str(value.get("hovertemplate")) else set()
        )
        for name, item in value.items():
            yield from labels(item, name) if name not in unread else ()
    elif isinstance(value, list):
        for item in value:
            yield from labels(item, key)
    elif isinstance(value, str) and (ACTIVE.search(value) or "$a$" in value):
        yield key, value


def pictures(markup):
    return [base64.b64decode(found).decode() for found in re.findall(r"svg\+xml;base64,([\w+/=]+)", markup)]


@pytest.mark.parametrize("name", [name for name in VIEWS if name != "explore"])
def test_view(hostile, name, tmp_path):
    run, base = hostile
    for view in states(getattr(run.view, name)(baseline=base)):
        forms = [saved.save(view, mode) for mode in ("live", "export", "static")]
        for form in forms:
            assert not ACTIVE.search(form.html)
            assert not list(labels([mount for mount in form.mounts.values() if mount["module"] == "chart.js"]))
            assert "secret-" not in form.html + json.dumps(form.mounts)
        for picture in pictures(forms[2].html):
            assert "shows in JupyterLab" not in "".join(ElementTree.fromstring(picture).itertext())
        assert not forms[2].mounts and not re.search("<(button|input|select)", forms[1].html + forms[2].html)

        scrubber = scrubber_for("", forms[1:2], True)
        anonymous = scrubber.html(forms[1].html) + json.dumps(scrubber.data(forms[1].mounts))
        assert not [word for word in PRIVATE if word in anonymous]
    assert len(json.dumps(output := saved.bundle(view))) < 500_000 and saved.MIME in output
    with view.to_csv(tmp_path / "view.csv").open(encoding="utf-8") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]


@pytest.mark.parametrize("name", VIEWS)
def test_help_shows_a_views_own_arguments(name):
    method = getattr(Views, name)
    assert "steps" in inspect.signature(method).parameters and method.__doc__


@pytest.mark.parametrize("name", PLOTS)
def test_plot(hostile, name):
    run, base = hostile
    plot = getattr(run.plot, name)
    if name in COMPARING_PLOTS:
        figure = plot(baseline=base)
        assert name == "compare" or figure != plot()
    else:
        assert "baseline" not in inspect.signature(plot).parameters
        figure = plot()
    assert not list(labels(json.loads(figure.to_json())))
    assert "shows in JupyterLab" not in "".join(ElementTree.fromstring(svg(figure)).itertext())


def test_names_are_text_in_jupyterlab(lab, hostile_paths):
    opening = f"import profnb; run, base = map(profnb.open, {list(map(str, hostile_paths))!r})"
    with lab.run(opening, "view = run.view.explore(base); view") as page:
        dialogs = []
        page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
        live = page.locator(".pn-live")
        for tab in ("Operators", "Compare", "Attribution"):
            live.locator(".pn-tabs").first.get_by_role("button", name=tab, exact=True).click()
            expect(live.locator(".pn-tabs [aria-pressed=true]").first).to_have_text(tab)
            expect(live).to_contain_text(MARKUP)
        assert not dialogs and not page.locator(".jp-OutputArea img[src=x], .jp-OutputArea a[href=x]").count()


def test_every_view_shows_when_reopened_and_exported(lab, hostile_paths, offline, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    sources = [f"import profnb; run, base = map(profnb.open, {list(map(str, hostile_paths))!r})"]
    sources += [f"run.view.{name}(baseline=base)" for name in VIEWS]
    notebook = new_notebook(cells=list(map(new_code_cell, sources)), metadata={"kernelspec": KERNEL})
    notebooks.run(notebook, lab.folder / "views.ipynb")
    for name in ("views-untrusted.ipynb", "views-trusted.ipynb"):
        nbformat.write(notebook, lab.folder / name)
        if is_trusted := name == "views-trusted.ipynb":
            lab_trusts(lab, name)
        with lab.open(name) as page:
            forms = page.locator(".jp-CodeCell .pn-static")
            expect(forms).to_have_count(len(VIEWS))
            assert page.locator(".jp-OutputArea style").count() == len(VIEWS) * is_trusted
            for view, form in zip(VIEWS, forms.all(), strict=True):
                loaded = form.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)")
                assert form.is_visible() and all(loaded) and (loaded or len(form.inner_text()) > 200), view
            expect(forms.nth(VIEWS.index("ops"))).to_contain_text(f"=cmd()MatMulV2{MARKUP}")

    path = profnb.export(lab.folder / "views-trusted.ipynb", anonymize=True)
    assert not [word for word in (*PRIVATE, "secret-") if word in path.read_text("utf-8").partition("</main>")[0]]
    with offline(path) as page:
        expect(page.locator(".pn-saved")).to_have_count(len(VIEWS))
        timeline = page.locator(".pn-timeline")
        span = timeline.evaluate("element => element.timeline.span")
        timeline.locator("canvas").hover()
        page.mouse.wheel(0, -700)
        page.wait_for_function("span => document.querySelector('.pn-timeline').timeline.span < span / 2", arg=span)
