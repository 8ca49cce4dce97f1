"""Which model tables and parts a query reads."""

from __future__ import annotations

import functools
import json
import re
import threading
from typing import TYPE_CHECKING, Any

from profnb.model import TABLES
from profnb.model.sqltext import literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

BASELINE = "base_"
WITH_PARTS = {prefix + name for name, table in TABLES.items() if table.parts for prefix in ("", BASELINE)}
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
    columns = words(query)
    with _lock:
        ((text,),) = _parser().execute(f"SELECT json_serialize_sql({literal(query)})").fetchall()
    nodes: list[dict[str, Any]] = []
    tree = json.loads(text, object_hook=lambda node: nodes.append(node) or node)  # type: ignore[func-returns-value]
    if tree["error"]:  # not a plain SELECT: any word may be a table, read whole
        tables = whole = columns
    else:
        own = {entry["key"].lower() for node in nodes if "cte_map" in node for entry in node["cte_map"]["map"]}
        tables = {name for node in nodes for name in _table_name(node)}
        tables -= {name for name in own & tables if not _reads_itself(nodes, name)}
        selects = [node for node in nodes if node.get("type") == "SELECT_NODE"] if tables & WITH_PARTS else []
        whole = {name for select in selects for name in _read_whole(select)}
    known = {name: TABLES[name.removeprefix(BASELINE)] for name in tables if name.removeprefix(BASELINE) in TABLES}
    return {name: frozenset(t.parts) if name in whole else t.parts_with(columns) for name, t in known.items()}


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


def _read_whole(select: dict[str, Any]) -> list[str]:
    """The tables of which a SELECT takes every column: by a star, a natural join or the whole row."""
    inner = _nodes(select, skipped=("subquery", "cte_map"))
    taken = {n["relation_name"].lower() for n in inner if n.get("class") == "STAR"}
    taken |= {n["column_names"][-1].lower() for n in inner if n.get("class") == "COLUMN_REF"}
    taken |= {"" for n in inner if n.get("ref_type") == "NATURAL"}
    return [name for n in inner for name in _table_name(n) if taken & {"", (n["alias"] or name).lower()}]
