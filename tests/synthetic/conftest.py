import sqlite3
from contextlib import closing
from itertools import count

import pytest

from profnb.synthetic import synthesize


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """Writes a capture with the given options."""
    root, numbers = tmp_path_factory.mktemp("synthetic"), count()
    return lambda **options: synthesize(root / str(next(numbers)), **options)


@pytest.fixture(scope="session")
def query():
    """Runs SQL on a rank's file with plain sqlite3. `s(id)` resolves a string."""

    def run(file, sql, *parameters):
        with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as db:
            db.create_function("s", 1, dict(db.execute("SELECT * FROM STRING_IDS")).get)
            return db.execute(sql, parameters).fetchall()

    return run


@pytest.fixture(scope="session")
def tables(query):
    return lambda file: {name for (name,) in query(file, "SELECT name FROM sqlite_master WHERE type = 'table'")}
