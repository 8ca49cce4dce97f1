"""The parts of a docstring: prose, and sections such as `Args:` and `Columns:`."""

from __future__ import annotations

import inspect
import re
import textwrap
from typing import Any, NamedTuple

#: In a `Columns:` section, it stands for the columns of the tables and analyses that its line names.
OTHERS = "others"


class Entry(NamedTuple):
    names: list[str]
    meaning: str


class Section(NamedTuple):
    title: str
    entries: list[Entry]


def parts(documented: Any) -> list[str | Section]:
    """Paragraphs and sections, in order."""
    found: list[str | Section] = []
    for paragraph in (inspect.getdoc(documented) or "").split("\n\n"):
        title, _, body = paragraph.partition("\n")
        if re.fullmatch(r"\w+:", title):
            lines = re.sub(r"\n +", " ", textwrap.dedent(body)).splitlines()
            entries = (line.partition(": ") for line in lines)
            found.append(Section(title[:-1], [Entry(names.split(", "), meaning) for names, _, meaning in entries]))
        elif paragraph:
            found.append(paragraph)
    return found


def columns(documented: Any) -> list[Entry]:
    sections = (part for part in parts(documented) if isinstance(part, Section) and part.title == "Columns")
    return [entry for section in sections for entry in section.entries]
