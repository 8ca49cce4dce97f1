"""Which model tables and parts a query reads."""

from __future__ import annotations

import functools
import json
import re
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from profnb.model import TABLES
from profnb.model.sqltext import literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

BASELINE = "base_"
ATTACHED_ALIAS = re.compile(r"db_[0-9a-f]{32}")
_lock = threading.Lock()


@functools.cache
def _parser() -> DuckDBPyConnection:
    import duckdb

    return duckdb.connect(config={"threads": 1})


def words(query: str) -> set[str]:
    return set(re.findall(r"\w+", query.lower()))


def needs(query: str) -> dict[str, frozenset[str]]:
    """The parts needed of each table that the query names. `base_kernel` is the baseline's `kernel`."""
    return _needs(ATTACHED_ALIAS.sub("db", query))


@functools.lru_cache(maxsize=1024)
def _needs(query: str) -> dict[str, frozenset[str]]:
    with _lock:
        tree = json.loads(_parser().execute(f"SELECT json_serialize_sql({literal(query)})").fetchall()[0][0])
    columns = words(query)
    if tree["error"]:  # not a plain SELECT: any word may be a table, read whole
        tables = whole = columns
    else:
        nodes = list(_nodes(tree))
        own = {entry["key"].lower() for node in nodes for entry in node.get("cte_map", {}).get("map", ())}
        tables = {name for node in nodes for name in _table_name(node)}
        tables -= {name for name in own if name in tables and not _reads_itself(nodes, name)}
        whole = {name for node in nodes if node.get("type") == "SELECT_NODE" for name in _read_whole(node)}
    found = {}
    for name in tables:
        if table := TABLES.get(name.removeprefix(BASELINE)):
            found[name] = frozenset(table.parts) if name in whole else table.parts_with(columns)
    return found


def _nodes(tree: Any, *, into_subqueries: bool = True) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = [value for key, value in tree.items() if into_subqueries or key not in ("subquery", "cte_map")]
    if isinstance(tree, list):
        for child in tree:
            yield from _nodes(child, into_subqueries=into_subqueries)


def _table_name(node: dict[str, Any]) -> list[str]:
    return [node["table_name"].lower()] if node.get("type") == "BASE_TABLE" and not node["schema_name"] else []


def _reads_itself(nodes: list[dict[str, Any]], name: str) -> bool:
    """Whether a WITH clause that takes a model table's name also reads that table."""
    bodies = [node["cte_map"] for node in nodes if "cte_map" in node]
    return any(name in _table_name(node) for node in _nodes(bodies))


def _read_whole(select: dict[str, Any]) -> list[str]:
    """The tables of which a SELECT takes every column: by a star, a natural join or the whole row."""
    inner = list(_nodes(select, into_subqueries=False))
    taken = {n["relation_name"].lower() for n in inner if n.get("class") == "STAR"}
    taken |= {n["column_names"][-1].lower() for n in inner if n.get("class") == "COLUMN_REF"}
    taken |= {"" for n in inner if n.get("ref_type") == "NATURAL"}
    return [name for n in inner for name in _table_name(n) if taken & {"", (n["alias"] or name).lower()}]
