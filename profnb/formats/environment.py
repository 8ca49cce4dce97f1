"""The environment variables that the profiler recorded."""

from __future__ import annotations

from profnb.formats.known import format_of
from profnb.formats.layout import json_object
from profnb.formats.source import Source


def environment(source: Source) -> dict[str, str]:
    """An unset variable is empty; one that was not recorded is absent."""
    variables = json_object(format_of(source).metadata(source).get("ENV_VARIABLES"))
    return {name: str(value).strip() for name, value in variables.items()}
