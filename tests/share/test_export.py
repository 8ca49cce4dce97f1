import base64
import json

import nbformat
import plotly.graph_objects as go
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from playwright.sync_api import expect

import profnb
from profnb.ui.saved import MIME

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def written(folder, *cells):
    nbformat.write(new_notebook(cells=list(cells)), path := folder / "notes.ipynb")
    return path


def showing(*bundles, source="x"):
    return new_code_cell(source, outputs=[new_output("display_data", bundle) for bundle in bundles])


def test_other_outputs_show_without_scripts_or_requests(tmp_path, offline):
    (tmp_path / "local.png").write_bytes(base64.b64decode(PIXEL))
    away = "http://127.0.0.1:9"
    text = f"# Notes\n\n![a](local.png) ![b](attachment:b.png) ![far]({away}/c.png)"
    active = f"""<script>alert(1)</script><img src=x onerror=alert(2)><iframe src={away}></iframe>
        <style>@import "{away}/s.css"; p {{background: url({away}/p)}}</style><p onclick=alert(3)>kept</p>"""
    scripted = go.Figure(go.Bar(x=["a"], y=[1])).to_html(include_plotlyjs="cdn", full_html=False)
    cells = (
        new_markdown_cell(text, attachments={"b.png": {"image/png": PIXEL}}),
        showing({"text/html": active}, {"text/html": scripted}, {"image/png": PIXEL}, {"text/plain": "\x1b[31m<b>red"}),
    )
    with offline(profnb.export(written(tmp_path, *cells))) as page:
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [1, 1, 1]
        expect(page.get_by_role("link", name="[far]")).to_be_visible()
        page.get_by_text("kept").click()
        expect(page.locator(".bars .point")).to_have_count(1)
        expect(page.get_by_text("<b>red", exact=True)).to_be_visible()


@pytest.mark.parametrize("folder", ["/srv/secret project/runs", "/srv/secret", "~/secret/x", "C:\\\\secret\\\\runs"])
def test_locations_and_secrets_are_left_out(tmp_path, folder):
    separator = "\\\\" if "\\" in folder else "/"
    variables = '{"HCCL_ALGO": "secret-1", "OTHER": "secret-2"}'
    cell = showing(
        {"text/plain": repr(f"{folder}/tuesday/w_ascend_pt/x.db").replace("/", separator).replace("\\\\" * 2, "\\\\")},
        {"text/html": f"<table><tr><td>ENV_VARIABLES</td><td>{variables}</td></tr></table>"},
        source=f'run = profnb.open("{folder}{separator}tuesday")\nlogin(password="secret-3")',
    )
    page = profnb.export(written(tmp_path, cell)).read_text().partition("<main>")[2].partition("</main>")[0]
    assert "secret" not in page and page.count("tuesday") == 2


def test_anonymize_finds_hosts_in_a_plain_frame(tmp_path, level1):
    path = written(tmp_path, showing({"text/html": level1.ranks._repr_html_()}))
    assert "ubuntu" in profnb.export(path).read_text()
    assert "ubuntu" not in profnb.export(path, anonymize=True).read_text()


def test_a_failing_cell_is_named_and_nothing_is_written(tmp_path):
    path = written(tmp_path, new_markdown_cell("a"), new_code_cell("1 / 0"))
    before = path.read_bytes()
    with pytest.raises(profnb.ProfnbError, match=r"Cell 2 of .*notes.ipynb failed: ZeroDivisionError"):
        profnb.export(path, execute=True)
    with pytest.raises(profnb.ProfnbError, match="would be lost"):
        profnb.export(path, path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before
    with pytest.warns(profnb.ProfnbWarning, match="no outputs"):
        assert 'class="highlight"' not in profnb.export(path, no_input=True).read_text()


@pytest.mark.parametrize("view, cause", [({"version": 9}, "format 9"), ({"version": 1, "view": "AAAA"}, "damaged")])
def test_an_unreadable_view(tmp_path, view, cause):
    with pytest.raises(profnb.ProfnbError, match=f"{cause}.*--execute"):
        profnb.export(written(tmp_path, showing({MIME: view})))


@pytest.mark.parametrize("content", ["", "[]", "{}", json.dumps({"nbformat": 4}), "[" * 5_000], ids=range(5))
def test_not_a_notebook(tmp_path, content):
    (path := tmp_path / "a.ipynb").write_text(content)
    with pytest.raises(profnb.ProfnbError, match="not a notebook"):
        profnb.export(path)
