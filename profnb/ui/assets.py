"""The scripts and styles in `static/`."""

from __future__ import annotations

import functools
import json
from pathlib import Path

STATIC = Path(__file__).parent / "static"


@functools.cache
def style() -> str:
    return "\n".join(file.read_text("utf-8") for file in sorted(STATIC.glob("*.css")))


@functools.cache
def script() -> str:
    """One ES module that holds all the others, and is a widget's script."""
    sources = {file.name: file.read_text("utf-8") for file in sorted(STATIC.glob("*.js"))}
    loader = sources.pop("loader.js")
    return f"const SOURCES = {json.dumps(sources)};\n{loader}".replace("</", "<\\/").replace("<!--", "<\\!--")
