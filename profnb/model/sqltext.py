"""Pieces of SQL text, for the places where a value cannot be bound."""

from collections.abc import Iterable
from os import PathLike

from profnb.model.schema import Column


def literal(text: str | PathLike[str]) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def integers(values: Iterable[int]) -> str:
    """The inside of an IN list, which matches nothing if there are no values."""
    return ", ".join(str(int(value)) for value in values) or "NULL"


def no_rows(columns: Iterable[Column]) -> str:
    return f"SELECT {', '.join(f'NULL::{c.type} AS {identifier(c.name)}' for c in columns)} WHERE false"
