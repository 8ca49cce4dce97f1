"""The environment variables that the profiler recorded."""

from __future__ import annotations

import json
import sqlite3
from contextlib import suppress

from profnb.formats import layout
from profnb.formats.ascend_db import files
from profnb.formats.source import Source


def environment(source: Source) -> dict[str, str]:
    """An unset variable is empty; one that was not recorded is absent."""
    found = None
    with suppress(OSError, ValueError, TypeError, sqlite3.Error):
        if source.format == "db":
            with files.peek(source.path) as db:
                found = json.loads(db.execute("SELECT value FROM META_DATA WHERE name = 'ENV_VARIABLES'").fetchone()[0])
    found = found or layout.read_json(source.folder / layout.METADATA_FILE).get("ENV_VARIABLES")
    return {name: str(value).strip() for name, value in found.items()} if isinstance(found, dict) else {}
