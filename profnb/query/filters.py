"""Conditions on the rows of a model table, as SQL with bound values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError
from profnb.model import TABLES
from profnb.model.schema import TEXT
from profnb.query.arguments import one_of

#: The text columns that a search looks into, for each table that has statistics.
TEXT_COLUMNS = {
    "kernel": ("name", "op_type", "core", "input_shapes"),
    "comm_op": ("name", "op_type", "group_name", "data_type"),
    "api_call": ("name", "level"),
}


def conditions(
    table: str, filters: Mapping[str, str] | None = None, group: Mapping[str, Any] | None = None, search: str = ""
) -> tuple[str, dict[str, Any]]:
    """`AND ...` with its parameters. Filters and search match substrings in any case; a group matches exactly."""
    clauses = []
    params: dict[str, Any] = {}
    types = {column.name: column.type for column in TABLES[table].all_columns}
    if table == "kernel":
        types |= {column.name: column.type for column in TABLES["ranks"].columns}

    def bind(value: Any, type_: str) -> str:
        params[name := f"p{len(params)}"] = value.item() if hasattr(value, "item") else value
        return f"${name}::{type_}"

    if filters is not None and not isinstance(filters, Mapping):
        raise ProfnbError(f"filters={filters!r} must be a dict, such as {{'name': 'matmul'}}.")
    texts = [name for name, type_ in types.items() if type_ == TEXT]
    for column, text in (filters or {}).items():
        one_of(column, texts, "filter column")
        if wanted := str(text).strip():
            clauses.append(f"contains(lower({column}), lower({bind(wanted, TEXT)}))")
    for column, value in (group or {}).items():
        one_of(column, types, "group column")
        clauses.append(f"{column} IS NULL" if pd.isna(value) else f"{column} = {bind(value, types[column])}")
    if wanted := str(search).strip():
        text = bind(wanted, TEXT)
        clauses.append(
            f"({' OR '.join(f'contains(lower({column}), lower({text}))' for column in TEXT_COLUMNS[table])})"
        )
    return "".join(f" AND {clause}" for clause in clauses), params
