"""The manual is true: its examples print what it shows, its reference is current, and its links lead somewhere."""

import fnmatch
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import profnb
from docs.tools import reference
from profnb.model import TABLES
from profnb.profile import Profile
from profnb.query import docstrings

ROOT = Path(__file__).parents[1]
WRITTEN = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
PAGES = [*WRITTEN, *sorted(ROOT.glob("docs/reference/*.md")), ROOT / "data_samples" / "README.md"]
WITH_EXAMPLES = [page for page in WRITTEN if re.search(r"^```(python|console)$", page.read_text("utf-8"), re.M)]
#: The exit status of a page whose examples run, but print something else.
STALE = 3
#: pandas 2 prints missing text as None, where the manual has NaN.
PRINTS_AS_THE_MANUAL = int(pd.__version__.split(".")[0]) >= 3


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name_of)
def test_examples_print_what_the_page_shows(page):
    command = [sys.executable, "-m", "docs.tools", "--check", page]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode in (0, STALE), done.stderr
    if PRINTS_AS_THE_MANUAL:
        assert done.returncode == 0, f"Run `make docs`, and check the prose around:\n{done.stdout}"


def test_the_reference_is_current():
    written = {page.name: page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md")}
    assert written == reference.pages(), "Run `make docs`."


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [name for name in map(name_of, PAGES) if name.startswith("docs") and f"({name})" not in readme] == []


def test_the_command_line_page_lists_every_command():
    page = (ROOT / "docs" / "cli.md").read_text("utf-8")
    assert [name for name in reference.commands() if f"`profnb {name}" not in page] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def declared_columns(name):
    """Names, and patterns such as `aic_*`."""
    declared = set()
    for entry in docstrings.columns(getattr(Profile, name)):
        if entry.names != [docstrings.OTHERS]:
            declared.update(entry.names)
            continue
        for source in re.findall(r"`(\w+)`", entry.meaning):
            if source in TABLES and "table" in entry.meaning:
                declared.update(column.name for column in TABLES[source].all_columns)
            elif source != name and hasattr(Profile, source):
                declared |= declared_columns(source)
    return declared


def gives_a_frame(member):
    function = member.fget if isinstance(member, property) else member
    return inspect.signature(function).return_annotation in ("pd.DataFrame", pd.DataFrame)


ANALYSES = [name for name, member in reference.members(Profile).items() if gives_a_frame(member) and "sql" not in name]
ARGUMENTS = {"late_ops": [1], "find_slices": [["aten::tril"]], "search_slices": ["matmul"]}


@pytest.fixture(scope="module")
def samples(cache):
    return [profnb.open(profnb.sample(name)) for name in ("regressed", "pipeline", "serving")]


def frames_of(run, name):
    """By default, and with each option that only adds columns of its own."""
    analysis = getattr(run, name)
    if isinstance(analysis, pd.DataFrame):
        return [analysis]
    if name == "compare":
        return [analysis(run)]
    if name == "collective":
        return [analysis(run.collectives()["collective"][0])]
    switches = {"per_rank", "by_step", "on_path"} & set(inspect.signature(analysis).parameters)
    return [analysis(*ARGUMENTS.get(name, ()), **dict.fromkeys(switches, is_on)) for is_on in {False, bool(switches)}]


@pytest.mark.parametrize("name", ANALYSES)
def test_every_column_is_declared(samples, name):
    columns = {column for run in samples for frame in frames_of(run, name) for column in frame}
    declared = {column for pattern in declared_columns(name) for column in fnmatch.filter(columns, pattern)}
    assert columns and sorted(columns - declared) == [], "Add them to the `Columns:` section of the docstring."
