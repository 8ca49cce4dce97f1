"""The SQL that reaches DuckDB while tables are built."""

import json

import pytest

import profnb
from profnb.model import TABLES
from profnb.store import engine


class Watched:
    """A connection that shows each statement to `watch` before it runs."""

    def __init__(self, connection, watch):
        self.connection, self.watch = connection, watch

    def __getattr__(self, name):
        return getattr(self.connection, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def execute(self, statement, *params):
        self.watch(self.connection, statement)
        return self.connection.execute(statement, *params)


@pytest.fixture
def watching(monkeypatch, tmp_path):
    connect = engine.connect
    monkeypatch.setenv("PROFNB_CACHE", str(tmp_path))

    def start(watch):
        def watched(options):
            return Watched(connect(options), watch) if options else connect(None)

        monkeypatch.setattr(engine, "connect", watched)

    return start


def test_no_statement_runs_two_sqlite_queries(data, watching):
    """They would share one SQLite connection between threads, which now and then crashes the process."""
    statements = []
    watching(lambda _, statement: statements.append(statement))
    run = profnb.open(data / "db" / "level1")
    run.sql("FROM stall, reading LIMIT 1")
    run.raw_sql("SELECT count(*) FROM HBM a, HBM b, COMMUNICATION_OP")
    texts = [statement for statement in statements if "sqlite_query(" in statement]
    assert len(texts) > 6 and all(s.count("sqlite_query(") == 1 and s.startswith("CREATE TEMP TABLE") for s in texts)


def joins_in(plan):
    for node in plan:
        if "JOIN" in node["name"] and all(child["name"] != "EMPTY_RESULT" for child in node["children"]):
            yield node["name"]
        yield from joins_in(node["children"])


@pytest.mark.parametrize("capture", ["db/level1", "db/level0", "text/level1", "gpu/hta/event_sync", "gpu/nsight"])
def test_no_table_is_built_by_comparing_every_row_with_every_other(data, watching, capture):
    """Such a join is quick on a small capture, and takes minutes on a long one."""
    joins = []

    def explain(connection, statement):
        if statement.startswith(("COPY", "CREATE TEMP TABLE")):
            plan = connection.execute(f"EXPLAIN (FORMAT json) {statement}").fetchone()[1]
            joins.extend((kind, statement) for kind in joins_in(json.loads(plan)))

    watching(explain)
    run = profnb.open(data / capture)
    for name, table in TABLES.items():
        if table.recorded_by or name == "left_out":
            run.sql(f"FROM {name} LIMIT 1")
    assert joins
    assert [statement for kind, statement in joins if kind in ("BLOCKWISE_NL_JOIN", "NESTED_LOOP_JOIN")] == []
