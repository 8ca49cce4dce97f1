"""The scripts and styles of all views: those in `ui/static/`, and those in any `static/` folder under `topics/`.

They share one namespace, so a module imports any other as "./name.js". Saved views refer to modules by file name.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path

STATIC = Path(__file__).parent / "static"
TOPICS = Path(__file__).parents[1] / "topics"


def files(suffix: str) -> list[Path]:
    """The shared ones come first, so that a topic's style overrides theirs."""
    return [*sorted(STATIC.glob(f"*{suffix}")), *sorted(TOPICS.glob(f"**/static/*{suffix}"))]


@functools.cache
def style() -> str:
    return "\n".join(file.read_text("utf-8") for file in files(".css"))


@functools.cache
def script() -> str:
    """One ES module that holds all the others, and is a widget's script. It can stand inside a <script> element."""
    sources = {file.name: file.read_text("utf-8") for file in files(".js")}
    loader = sources.pop("loader.js")
    module = f"const SOURCES = {json.dumps(sources)};\n{loader}"
    return module.replace("</", "<\\/").replace("<!--", "<\\!--")
