"""Kinds of column that Ascend's databases have, with their stand-ins for what is not known."""

from __future__ import annotations

from profnb.formats import names
from profnb.formats.sqlite.fields import Field, Integer, Select, StringId
from profnb.formats.sqlite.rows import Db


class Known(Integer):
    """An id or count. -1 and 2^32 - 1 stand for none."""

    def sql(self, select: Select) -> str:
        cell = super().sql(select)
        return f"if({cell} >= 0, nullif({cell}, {names.NOT_APPLICABLE}), NULL)"


class Flag(Known):
    def sql(self, select: Select) -> str:
        return f"{super().sql(select)} <> 0"


class Shapes(StringId):
    def sql(self, select: Select) -> str:
        return unquoted(super().sql(select))


class Group(StringId):
    def sql(self, select: Select) -> str:
        return names.group_named(super().sql(select))


class Process(Integer):
    """The upper half of `globalTid`."""

    def sql(self, select: Select) -> str:
        return f"{super().sql(select)} >> 32"


class Thread(Integer):
    """Its lower half."""

    def sql(self, select: Select) -> str:
        return f"{super().sql(select)} & {2**32 - 1}"


class Duration:
    """NULL where the times are unusable. On the Unix clock, a start of 0 was never filled in."""

    def __init__(self, db: Db, *, may_lack_end: bool = False) -> None:
        self.earliest = 1 if db.source.has_unix_clock else 0
        self.may_lack_end = may_lack_end

    def sql(self, select: Select) -> str:
        start, end = select.cell("startNs"), select.cell("endNs")
        if self.may_lack_end:
            end = f"coalesce(nullif({end}, 0), {start})"
        return f"if({start} >= {self.earliest} AND {end} >= {start}, {end} - {start}, NULL)"


THREAD: dict[str, Field] = {"pid": Process("globalTid"), "tid": Thread("globalTid")}
CONNECTION = Known("connectionId")
COUNTED = "count(*) AS calls, min(start_ns) AS first_ns, max(start_ns) AS last_ns"
GLOBAL_TASK = Integer("globalTaskId")


def times(db: Db, *, may_lack_end: bool = False) -> dict[str, Field]:
    return {"start_ns": Integer("startNs"), "dur_ns": Duration(db, may_lack_end=may_lack_end)}


def unquoted(shapes: str) -> str:
    return f"""nullif(trim({shapes}, '"'), 'N/A')"""
