"""The manual's examples run, and it names everything public."""

import re
from pathlib import Path

import pytest

from profnb.cli.arguments import build
from profnb.profile import Plots, Profile, Views
from profnb.store import Store

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, variables = page.read_text("utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        above = "\n" * text.count("\n", 0, example.start(1))  # so that a traceback names the page's line
        exec(compile(above + example[1], str(page), "exec"), variables)


def test_every_method_is_documented():
    names = public(Profile) - public(Store) - {"plot", "view"} | {"sql", "raw_sql"} | public(Plots) | public(Views)
    assert sorted(name for name in names if not re.search(rf"[.`]{name}[(`\[\n]", MANUAL)) == []


def test_every_command_is_documented():
    commands = re.findall(r"^    (\w+)", build().format_help(), re.MULTILINE)
    page = (ROOT / "docs" / "cli.md").read_text("utf-8")
    assert "report" in commands and [name for name in commands if f"`profnb {name}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)", re.sub(r"(?s)```.*?```", "", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
