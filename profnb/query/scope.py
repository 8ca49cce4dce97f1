"""The rows that an operator question is about: a profile, its ranks and steps, and text filters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from profnb.errors import ProfnbError
from profnb.model import TABLES
from profnb.model.sqltext import integers
from profnb.query.against import checked
from profnb.query.arguments import one_of
from profnb.store import Selection, Store
from profnb.topics.operators.tables import COUNTED
from profnb.topics.steps.tables import in_step

#: The text columns of each table that has statistics.
TEXT_COLUMNS = {
    "kernel": ("name", "op_type", "core", "input_shapes"),
    "comm_op": ("name", "op_type", "group_name", "data_type"),
    "api_call": ("name", "level"),
}


class Scope(NamedTuple):
    store: Store
    ranks: list[int]
    steps: list[int] | None

    @staticmethod
    def of(store: Store, ranks: Selection, steps: Selection) -> Scope:
        return Scope(store, store.pick_ranks(ranks), store.pick_steps(steps))

    def baseline(self, store: Store | None, ranks: Selection, steps: Selection, *, same_ranks: bool) -> Scope | None:
        """What to compare with. Ranks and steps that are not given follow this side's choice."""
        if store is None and ranks is None and steps is None:
            return None
        store = self.store if store is None else checked(store)
        try:
            return Scope.of(
                store,
                self.ranks if ranks is None and same_ranks else ranks,
                self.steps if steps is None else steps,
            )
        except ProfnbError as error:
            raise ProfnbError(f"In the baseline: {error} Choose its own with base_ranks and base_steps.") from None

    def pooling(self, table: str) -> Scope:
        """The scope for adding up a table's rows over ranks."""
        return self._replace(ranks=self.store.host_ranks(self.ranks)) if table in ("api_call", "host_op") else self

    def within_steps(self) -> Scope:
        """Without the work that lies outside every step."""
        return self._replace(steps=self.steps or self.store.step_ids or None)

    def steps_per_rank(self) -> float:
        if self.steps is None:
            return 1
        query = f"SELECT count(*) FROM step WHERE step IN ({integers(self.steps)})"
        return max(1, self.store.arrow(query, ranks=self.ranks)[0][0].as_py()) / len(self.ranks)

    def durations(self, table: str, key: Sequence[str], where: str, tested: Iterable[str]) -> str:
        """A subquery of the `calls` with each key and `dur_ns`. `where` is from `conditions`, on `tested`."""
        rows, calls = self.rows(table), "count(*)"
        is_counted = table in COUNTED and {column.name for column in TABLES[COUNTED[table]].columns} >= {*tested}
        if is_counted and self.steps is None and not self.store.is_built(table, self.ranks):
            rows, calls = self.rows(COUNTED[table]), "sum(calls)::BIGINT"
        inferred = "false" if table == "api_call" else "coalesce(bool_or(inferred), false)"
        columns = ", ".join([*key, "dur_ns"])
        return f"(SELECT {columns}, {calls} AS calls, {inferred} AS inferred {rows} {where} GROUP BY {columns})"

    def rows(self, table: str, prefix: str = "") -> str:
        """The FROM and WHERE of the rows in scope; more conditions may follow with AND."""
        if self.steps is None:
            return f"FROM {prefix}{table} WHERE true"
        if table == "api_call":
            return (
                f"FROM ({in_step(prefix + table, 'start_ns', prefix + 'step')}) WHERE step IN ({integers(self.steps)})"
            )
        return f"FROM {prefix}{table} WHERE step IN ({integers(self.steps)})"


def conditions(
    table: str,
    filters: Mapping[str, str] | None = None,
    group: Mapping[str, Any] | None = None,
    search: str = "",
    searched: Sequence[str] = (),
) -> tuple[str, dict[str, Any]]:
    """`AND ...` with its parameters. Filters and search match substrings in any case; a group matches exactly."""
    clauses = []
    params: dict[str, Any] = {}

    def bind(value: Any) -> str:
        params[name := f"p{len(params)}"] = value
        return f"${name}::VARCHAR"

    if filters is not None and not isinstance(filters, Mapping):
        raise ProfnbError(f"filters={filters!r} must be a dict, such as {{'name': 'matmul'}}.")
    for column, text in (filters or {}).items():
        if one_of(column, TEXT_COLUMNS[table], "filter column") and text != "":
            clauses.append(f"contains(lower({column}), lower({bind(str(text))}))")
    for column, value in (group or {}).items():
        one_of(column, TEXT_COLUMNS[table], "group column")
        clauses.append(f"{column} = {bind(value)}" if isinstance(value, str) else f"{column} IS NULL")
    if search:
        text = bind(str(search))
        clauses.append(f"({' OR '.join(f'contains(lower({column}), lower({text}))' for column in searched)})")
    return "".join(f" AND {clause}" for clause in clauses), params
