"""The pages of docs/reference, from the model's tables, the docstrings and the commands' parser."""

from __future__ import annotations

import argparse
import inspect
import re
from collections.abc import Iterator
from typing import Any

import profnb
from profnb.cli.arguments import build
from profnb.model import TABLES
from profnb.profile.plots import Plots
from profnb.profile.views import Views
from profnb.query.docstrings import OTHERS, Section, parts

NOTICE = "<!-- Written by `make docs` from the code. Change the declaration or docstring there. -->"
CONVENTIONS = "[Conventions](../conventions.md) explains `ranks`, `steps`, `baseline` and the other shared arguments."
HEADINGS = {"Args": "Argument", "Columns": "Column", "Kinds": "Kind"}
WIDTH = 110


def pages() -> dict[str, str]:
    """The text of each page, by its file name."""
    blocks = {
        "analyses.md": _analyses(),
        "charts.md": _namespace("Charts", "Each returns a plotly `Figure`.", "run.plot", Plots),
        "views.md": _namespace("Views", "Each is a widget, whose `frame` is the data on screen.", "run.view", Views),
        "functions.md": _functions(),
        "tables.md": _tables(),
        "commands.md": _commands(),
    }
    return {name: "\n\n".join([NOTICE, *page]) + "\n" for name, page in blocks.items()}


def members(kind: type) -> dict[str, Any]:
    """The public methods and properties that a class itself defines, in their order."""
    return {name: member for name, member in vars(kind).items() if not name.startswith("_")}


def _analyses() -> Iterator[str]:
    introduction = "The methods of a profile, as in `run = profnb.open(path)`. Most return a pandas `DataFrame`."
    yield from _namespace("Analyses", introduction, "run", profnb.Profile)


def _functions() -> Iterator[str]:
    yield "# Functions"
    names = [name for name in dir(profnb) if name.islower() and callable(getattr(profnb, name))]
    names.remove("load_ipython_extension")
    yield _contents([*names, "Runs"])
    for name in names:
        yield f"## {name}"
        yield from _described(f"profnb.{name}", getattr(profnb, name), is_method=False)
    yield "## Runs"
    yield from _docstring(profnb.Runs)
    for name, member in members(profnb.Runs).items():
        if name not in members(profnb.Profile):
            yield f"### {name}"
            yield from _described(f"runs.{name}", member)


def _namespace(title: str, introduction: str, prefix: str, kind: type) -> Iterator[str]:
    yield f"# {title}"
    yield f"{introduction}\n{CONVENTIONS}"
    yield _contents(sorted(members(kind)))
    for name, member in members(kind).items():
        yield f"## {name}"
        yield from _described(f"{prefix}.{name}", member)


def _described(name: str, member: Any, *, is_method: bool = True) -> Iterator[str]:
    call = name if isinstance(member, property) else _call(name, member, is_method)
    yield f"```text\n{call}\n```"  # a signature is no valid Python, and ruff would reformat it
    yield from _docstring(member)


def _call(name: str, function: Any, is_method: bool) -> str:
    """The signature without annotations, broken into lines."""
    parameters = list(inspect.signature(function).parameters.values())[1 if is_method else 0 :]
    signature = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    lines = [name]
    for piece in re.split(r"(?<=,) (?=[\w*])", str(signature)):
        if len(lines[-1]) + len(piece) > WIDTH:
            lines.append(" " * len(name))
        lines[-1] += piece if piece.startswith("(") else f" {piece}"
    return "\n".join(lines)


def _docstring(documented: Any) -> Iterator[str]:
    for part in parts(documented):
        if isinstance(part, Section):
            rows = [[_names(entry.names), entry.meaning] for entry in part.entries]
            yield _table([HEADINGS.get(part.title, part.title), "Meaning"], rows)
        else:
            yield part


def _names(names: list[str]) -> str:
    return ", ".join("The others" if name == OTHERS else f"`{name}`" for name in names)


def _tables() -> Iterator[str]:
    yield "# Tables"
    yield (
        "What [`run.sql`](../sql.md) can query. Every table also has `rank`. A column marked † needs another pass\n"
        "over the capture, which is made when a query first names it or selects `*`."
    )
    yield _contents(sorted(TABLES))
    for table in TABLES.values():
        origin = f"Recorded with `{table.recorded_by}`." if table.recorded_by else "Derived."
        yield f"## {table.name}"
        yield f"A row is {table.row}. {origin}"
        rows = [
            [f"`{column.name}`" if column in table.columns else f"`{column.name}` †", column.type, column.meaning]
            for column in table.all_columns[1:]
        ]
        yield _table(["Column", "Type", "Meaning"], rows)


def commands() -> dict[str, argparse.ArgumentParser]:
    return next(action.choices for action in build()._actions if action.dest == "command")


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield "Every option of each command. [Command line](../cli.md) has examples, output formats and exit statuses."
    yield _contents(list(commands()))
    for name, command in commands().items():
        yield f"## {name}"
        yield f"`profnb {name}`: {command.description}. {command.epilog or ''}".rstrip()
        yield _table(["Argument", "Meaning"], [_option(one) for one in command._actions if one.dest != "help"])


def _option(action: argparse.Action) -> list[str]:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    words = [", ".join(action.option_strings), "" if action.nargs == 0 else str(value)]
    return [f"`{' '.join(words).strip()}`", (action.help or "").replace("%%", "%")]


def _contents(names: list[str]) -> str:
    return " ·\n".join(f"[{name}](#{name.lower()})" for name in names)


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
