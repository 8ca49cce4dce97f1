"""One HTML file that holds views and all that they need."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from profnb.query.export import write_bytes
from profnb.ui import assets
from profnb.ui.export.privacy import Scrubber
from profnb.ui.page import Html, join, tag
from profnb.ui.saved import Saved

STATIC = Path(__file__).parent / "static"
#: The browser itself refuses any request, and any script but ours. plotly's WebGL charts need eval.
POLICY = (
    "default-src 'none'; img-src data: blob:; media-src data:; font-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; script-src blob: 'unsafe-eval' 'sha256-{}'"
)

#: Markup, or a view.
Part = Html | Saved


def _view(view: Saved, scrubber: Scrubber) -> Html:
    """Its HTML reads without scripts; `page.js` then brings it to life."""
    mounts = {key: {**mount, "data": scrubber.data(mount["data"])} for key, mount in view.mounts.items()}
    data = json.dumps(mounts, separators=(",", ":")).replace("<", "\\u003c")
    shown = tag("div", tag("div", Html(scrubber.html(view.html)), class_="pn-group"), class_="pn")
    return tag("div", shown, tag("script", Html(data), type="application/json"), class_="pn-saved")


def scrubber_for(title: str, parts: Sequence[Part], anonymize: bool) -> Scrubber:
    scrubber = Scrubber()
    if anonymize:
        content = [title, *([part.html, part.mounts] if isinstance(part, Saved) else part for part in parts)]
        scrubber.anonymize((host for part in parts if isinstance(part, Saved) for host in part.hosts), content)
    return scrubber


def write(path: Path, title: str, parts: Sequence[Part], scrubber: Scrubber, style: str = "") -> Path:
    views = [part for part in parts if isinstance(part, Saved)]
    body = join(_view(part, scrubber) if isinstance(part, Saved) else Html(scrubber.html(part)) for part in parts)
    script = assets.script() + (STATIC / "page.js").read_text("utf-8")
    code = [tag("script", Html(script), type="module")]
    if any(mount["module"] == "chart.js" for view in views for mount in view.mounts.values()):
        from plotly.offline import get_plotlyjs

        code.append(tag("script", Html(get_plotlyjs()), type="text/plain", id="plotly-source"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    head = join(
        [
            Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
            Html(f'<meta http-equiv="Content-Security-Policy" content="{POLICY.format(digest)}">'),
            Html('<link rel="icon" href="data:,">'),
            tag("title", scrubber.text(title)),
            tag("style", Html(assets.style() + (STATIC / "page.css").read_text("utf-8") + style)),
        ]
    )
    page = tag("html", tag("head", head), tag("body", tag("main", body), *code), lang="en")
    return write_bytes(path, f"<!DOCTYPE html>\n{page}\n".encode(errors="replace"))
