"""The kinds of column that `Db.rows` reads. Each turns a table's cells into one column of SQL."""

from __future__ import annotations

from typing import Protocol


class Select(Protocol):
    """The query on one table that a field is part of."""

    def cell(self, *names: str, type_: str = "BIGINT") -> str:
        """SQL for the first of these columns that the table has."""

    def string(self, id_: str) -> str:
        """SQL for the text that an id stands for in the file's table of strings."""

    def name_in(self, enum: str, id_: str) -> str:
        """Likewise in a table of `id` and `name`."""


class Field(Protocol):
    def sql(self, select: Select) -> str: ...


class Cell:
    """The first of these columns that the table has; NULL if it has none."""

    type: str

    def __init__(self, *names: str) -> None:
        self.names = names

    def sql(self, select: Select) -> str:
        return select.cell(*self.names, type_=self.type)


class Integer(Cell):
    type = "BIGINT"


class Real(Cell):
    type = "DOUBLE"


class Text(Cell):
    type = "VARCHAR"


class StringId(Integer):
    """A number that stands for a text in the file's table of strings."""

    def sql(self, select: Select) -> str:
        return select.string(super().sql(select))


class EnumId(Integer):
    """A number that stands for a name in a table of `id` and `name`."""

    def __init__(self, name: str, enum: str) -> None:
        super().__init__(name)
        self.enum = enum

    def sql(self, select: Select) -> str:
        return select.name_in(self.enum, super().sql(select))


ROW_NUMBER = Integer("rowid")
