"""A view as it leaves the kernel: for an exported page, or for a notebook's saved output."""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from markupsafe import escape

from profnb.errors import ProfnbError
from profnb.store import Store
from profnb.ui import assets
from profnb.ui.page import FILE_BUDGET, AnyView, Html, Mode, Page, tag

#: The output type, unknown to Jupyter, in which a notebook holds a view for `profnb export`.
MIME = "application/vnd.profnb.view+json"
VERSION = 1
NOTEBOOK_BUDGETS = (600_000, 300_000, 150_000, 40_000, 6_000)
OUTPUT_BYTES, STATIC_BYTES = 480_000, 280_000
FILE_WIDTH = 1236
MAX_UNPACKED_BYTES = 200_000_000
#: Keeps MathJax from reading `$...$` in a name as a formula.
NO_MATH = "mathjax_ignore tex2jax_ignore"
PICTURE_NOTE = "This is a saved picture of the view. Run the notebook's cells in JupyterLab to bring it to life."


@dataclass
class Saved:
    """HTML, the data of the modules mounted in it, and what `--anonymize` needs to know of the profiles."""

    html: str
    mounts: dict[str, Any] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)

    def pack(self) -> dict[str, Any]:
        packed = zlib.compress(json.dumps(vars(self), separators=(",", ":")).encode())
        return {"version": VERSION, "view": base64.b64encode(packed).decode()}

    @staticmethod
    def unpack(data: Any) -> Saved:
        try:
            if data["version"] != VERSION:
                raise ProfnbError(f"it has a view in format {data['version']}, and this profnb reads {VERSION}")
            text = zlib.decompressobj().decompress(base64.b64decode(data["view"]), MAX_UNPACKED_BYTES)
            return Saved(**json.loads(text))
        except (ValueError, TypeError, KeyError, zlib.error):
            raise ProfnbError("a saved view in it is damaged") from None


def profiles_of(*views: AnyView) -> list[Store]:
    """The stores in the views' `profile`, `baseline` and `profiles`."""
    held = [getattr(view, name, None) for view in views for name in ("profile", "baseline")]
    held += [store for view in views for store in getattr(view, "profiles", ())]
    return list({id(store): store for store in held if isinstance(store, Store)}.values())


def hosts_of(profiles: Sequence[Store]) -> list[str]:
    sources = (source for profile in profiles for capture in profile.registry.captures for source in capture)
    return sorted({name for source in sources for name in (source.host, source.host_id) if name})


def save(view: AnyView, mode: Mode = "export", budget: int = FILE_BUDGET, *, previews: bool = True) -> Saved:
    """The view as it stands. Of a capture's location only the folder's name is kept."""
    page = Page(view, mode, budget)
    if mode == "export" and previews:
        page.previews, page.width = True, FILE_WIDTH
    with view.lock:
        markup, mounts = str(page.render(view.shown)), json.dumps(page.mounts)
    profiles = profiles_of(*page.views)
    paths = [path for profile in profiles for path in profile.registry.paths]
    if page.previews and any(json.dumps(str(path))[1:-1] in mounts for path in paths):
        return save(view, mode, budget, previews=False)  # a picture's text is out of reach below
    for path in sorted(paths, key=lambda path: -len(str(path))):
        markup = markup.replace(escape(str(path)), escape(path.name))
        mounts = mounts.replace(json.dumps(str(path))[1:-1], json.dumps(path.name)[1:-1])
    return Saved(markup, json.loads(mounts), sorted({path.name for path in paths}), hosts_of(profiles))


def static_html(view: AnyView) -> str:
    """A form that needs no script. One that is too large loses rows and then, from the end, pictures."""
    for budget in NOTEBOOK_BUDGETS:
        if _size(markup := save(view, "static", budget).html) <= STATIC_BYTES:
            break
    else:
        markup = save(view, "static", NOTEBOOK_BUDGETS[-2]).html
        for image in reversed(re.findall("<img [^>]*>", markup)):
            if _size(markup) > STATIC_BYTES:
                markup = markup.replace(image, tag("div", "A chart is left out, to save space.", class_="pn-note"))
    if _size(markup) > STATIC_BYTES:
        markup = tag("div", "This view is too large for a notebook. Write it with save_html().", class_="pn-note")
    body = tag("div", tag("div", PICTURE_NOTE, class_="pn-note pn-picture-note"), Html(markup), class_="pn-group")
    style = tag("style", Html(assets.style()))
    return str(tag("div", style, body, class_=f"pn pn-static pn-of-{view.uid} {NO_MATH}"))


def bundle(view: AnyView) -> dict[str, Any]:
    """A notebook's output for the view, within OUTPUT_BYTES."""
    shown = {"text/html": static_html(view), "text/plain": repr(view)}
    for budget in NOTEBOOK_BUDGETS:
        whole = {**shown, MIME: save(view, "export", budget, previews=False).pack()}
        if _size(whole) <= OUTPUT_BYTES:
            return whole
    return shown


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
