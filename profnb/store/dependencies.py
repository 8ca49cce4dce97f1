"""Which model tables and parts a query reads."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from profnb.model import TABLES
from profnb.model.sqltext import literal
from profnb.store import engine

BASELINE = "base_"
KNOWN = {prefix + name: table for name, table in TABLES.items() for prefix in ("", BASELINE)}
ATTACHED_ALIAS = re.compile(r"db_[0-9a-f]{32}")


def words(query: str) -> set[str]:
    return set(re.findall(r"\w+", query.lower()))


def dependencies(query: str) -> dict[str, frozenset[str]]:
    """The parts needed of each table that the query names. `base_kernel` is the baseline's `kernel`."""
    return _dependencies(ATTACHED_ALIAS.sub("db", query))


@functools.lru_cache(maxsize=1024)
def _dependencies(query: str) -> dict[str, frozenset[str]]:
    with engine.connect(None) as parser:
        ((text,),) = parser.execute(f"SELECT json_serialize_sql({literal(query)})").fetchall()
    nodes: list[dict[str, Any]] = []
    tree = json.loads(text, object_hook=lambda node: nodes.append(node) or node)  # type: ignore[func-returns-value]
    if tree["error"]:  # not a plain SELECT: any word may be a table, read whole
        return {name: frozenset(KNOWN[name].parts) for name in words(query) & KNOWN.keys()}
    own = {entry["key"].lower() for node in nodes if "cte_map" in node for entry in node["cte_map"]["map"]}
    tables = {name for node in nodes for name in _table_name(node)} & KNOWN.keys()
    found = {name: frozenset[str]() for name in tables if name not in own or _reads_itself(nodes, name)}
    if any(KNOWN[name].parts for name in found):
        for select in (node for node in nodes if node.get("type") == "SELECT_NODE"):
            for name, parts in _parts_read(select):
                if name in found:
                    found[name] |= parts
    return found


def _nodes(tree: Any, skipped: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    found, waiting = [], [tree]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            found.append(node)
            waiting += (value for key, value in node.items() if key not in skipped)
        elif isinstance(node, list):
            waiting += node
    return found


def _table_name(node: dict[str, Any]) -> list[str]:
    return [node["table_name"].lower()] if node.get("type") == "BASE_TABLE" and not node["schema_name"] else []


def _reads_itself(nodes: list[dict[str, Any]], name: str) -> bool:
    """Whether a WITH clause that takes a model table's name also reads that table."""
    bodies = [node["cte_map"] for node in nodes if "cte_map" in node]
    return any(name in _table_name(node) for node in _nodes(bodies))


def _parts_read(select: dict[str, Any]) -> Iterator[tuple[str, frozenset[str]]]:
    """For each table in a SELECT's own FROM, the parts with a column that is named within that SELECT.

    A natural join, a reference to the whole row or a star takes all; `ORDER BY ALL` only parses as a star.
    """
    inner = _nodes(select, skipped=("subquery", "cte_map"))
    tables = [(name, (n["alias"] or name).lower()) for n in inner for name in _table_name(n) if name in KNOWN]
    if not any(KNOWN[name].parts for name, _ in tables):
        return
    every = _nodes(select)
    named = {name.lower() for n in every for name in (*n.get("column_names", ()), *n.get("using_columns", ()))}
    by_all = [order["expression"] for modifier in select["modifiers"] for order in modifier.get("orders", ())]
    stars = [n for n in inner if n.get("class") == "STAR" and (n["expr"] or not any(n is star for star in by_all))]
    taken = {star["relation_name"].lower() for star in stars}
    # `step` in `SELECT step FROM step` is the column, not the row.
    columns = {column.name for name, _ in tables for column in KNOWN[name].columns}
    taken |= {n["column_names"][-1].lower() for n in inner if n.get("class") == "COLUMN_REF"} - columns
    taken |= {"" for n in inner if n.get("ref_type") == "NATURAL"}
    for name, alias in tables:
        yield name, frozenset(KNOWN[name].parts) if taken & {"", alias} else KNOWN[name].parts_with(named)
