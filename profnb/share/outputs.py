"""A notebook's cells and outputs as parts of a page that needs no network."""

from __future__ import annotations

import base64
import json
import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import mistune
import nh3
import plotly.graph_objects as go
from bs4 import BeautifulSoup, Tag
from pygments import highlight  # type: ignore[import-untyped]
from pygments.formatters import HtmlFormatter  # type: ignore[import-untyped]
from pygments.lexers import PythonLexer  # type: ignore[import-untyped]

from profnb.ui import saved, theme
from profnb.ui.export.document import Part
from profnb.ui.notebook import WIDGET
from profnb.ui.page import Html, tag

PLOTLY = "application/vnd.plotly.v1+json"
IMAGES = ("image/png", "image/jpeg", "image/gif")
#: What an output may keep. The page's content security policy also stops whatever a style would fetch.
TAGS = nh3.ALLOWED_TAGS | {"style", "tfoot", "font", "section", "label", "progress"}
ATTRIBUTES = {**nh3.ALLOWED_ATTRIBUTES, "*": {"class", "id", "style", "title", "align", "colspan", "rowspan", "open"}}
REMOTE_STYLE = re.compile(r"""@import[^;]*;?|url\(\s*(?!["']?(?:data:|#))[^)]*\)""", re.IGNORECASE)
NEW_PLOT = re.compile(r"""Plotly\.newPlot\(\s*["'][\w-]+["'],\s*(?=\[)""")
COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
CHART_HEIGHT = 400


def code_style() -> str:
    light, dark = (HtmlFormatter(style=name).get_token_style_defs(".highlight") for name in ("default", "github-dark"))
    schemes = {"light": light, "dark": dark}
    return "".join(f"@media (prefers-color-scheme: {name}) {{{''.join(rules)}}}" for name, rules in schemes.items())


def code(source: str) -> Html:
    return tag("div", Html(highlight(source, PythonLexer(), HtmlFormatter())), class_="cell")


def markdown(source: str, folder: Path, attachments: dict[str, Any] | None = None) -> Html:
    for name, forms in (attachments or {}).items():
        for kind, content in forms.items():
            source = source.replace(f"attachment:{name}", f"data:{kind};base64,{''.join(content.split())}")
    return inert(str(mistune.html(source)), folder)


def inert(markup: str, folder: Path) -> Html:
    """Without scripts and whatever would be fetched. Pictures on disk are embedded; remote ones become links."""
    soup = BeautifulSoup(markup, "html.parser")
    for drawing in soup.select("svg:not(svg svg)"):  # as a picture, it can neither run nor fetch anything
        drawing["xmlns"] = "http://www.w3.org/2000/svg"
        source = drawing.decode().replace(" viewbox=", " viewBox=")
        drawing.replace_with(soup.new_tag("img", src=_uri("image/svg+xml", source.encode())))
    for image in soup.find_all("img"):
        _embed(image, folder)
    for sheet in soup.find_all("style"):
        sheet.string = REMOTE_STYLE.sub("", sheet.string or "")
    clean = nh3.clean(
        soup.decode(),
        tags=TAGS,
        clean_content_tags={"script", "iframe", "object"},
        attributes=ATTRIBUTES,
        attribute_filter=_kept_attribute,
        url_schemes={"http", "https", "mailto", "data"},
    )
    return tag("div", Html(clean), class_="cell")


def _kept_attribute(_element: str, name: str, value: str) -> str | None:
    if name == "href" and value.strip().lower().startswith("data:"):
        return None
    return REMOTE_STYLE.sub("", value) if name == "style" else value


def _embed(image: Tag, folder: Path) -> None:
    source = str(image.get("src", ""))
    kind = mimetypes.guess_type(source)[0] or ""
    if kind.startswith("image/") and not re.match(r"\w\w+:|//", source):
        with suppress(OSError, ValueError):
            image["src"] = source = _uri(kind, (folder / unquote(source)).read_bytes())
    if not source.startswith("data:"):
        image.name, image.string, image.attrs = "a", f"[{image.get('alt') or 'picture'}]", {"href": source}
        image.can_be_empty_element = False


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def chart(figure: dict[str, Any]) -> saved.Saved:
    """plotly's own template has light backgrounds; the page's suits light and dark."""
    layout = {"height": CHART_HEIGHT, **figure.get("layout", {})}
    if layout.get("template", {}).get("layout", {}).get("paper_bgcolor", "white") == "white":
        layout["template"] = go.layout.Template(theme.TEMPLATE).to_plotly_json()
    mount = {"module": "chart.js", "data": {"data": figure.get("data", []), "layout": layout}, "action": None}
    holder = tag("div", data_mount="chart", class_="pn-chart", style=f"height:{layout['height']}px")
    return saved.Saved(holder, {"chart": mount})


def _figure_in(markup: str) -> dict[str, Any] | None:
    """The figure that plotly's `notebook` renderers write into a script."""
    if call := NEW_PLOT.search(markup):
        with suppress(ValueError):
            data, end = json.JSONDecoder().raw_decode(markup, call.end())
            return {"data": data, "layout": json.JSONDecoder().raw_decode(markup, markup.index("{", end))[0]}
    return None


def _text(text: str, kind: str = "") -> Iterator[Html]:
    if text.strip():
        yield tag("div", tag("pre", COLOUR_CODE.sub("", text)), class_=f"cell {kind}")


def output(item: dict[str, Any], folder: Path) -> Iterator[Part]:
    data = item.get("data", {})
    if item["output_type"] == "stream":
        yield from _text(item["text"], item["name"])
    elif item["output_type"] == "error":
        yield from _text(f"{item['ename']}: {item['evalue']}", "stderr")
    elif saved.MIME in data:
        yield saved.Saved.unpack(data[saved.MIME])
    elif figure := data.get(PLOTLY) or _figure_in(data.get("text/html", "")):
        yield chart(figure)
    elif "text/html" in data:
        if WIDGET not in data or "pn-placeholder" not in data["text/html"]:
            yield inert(data["text/html"], folder)
    elif "text/markdown" in data:
        yield markdown(data["text/markdown"], folder)
    elif "image/svg+xml" in data:
        yield tag("div", tag("img", src=_uri("image/svg+xml", data["image/svg+xml"].encode())), class_="cell")
    elif kind := next((kind for kind in IMAGES if kind in data), None):
        yield tag("div", tag("img", src=f"data:{kind};base64,{data[kind]}"), class_="cell")
    else:
        yield from _text(data.get("text/plain", ""))


def hosts_in(markup: str) -> Iterator[str]:
    """The `host` and `host_id` columns of a frame that pandas displayed, such as `run.ranks`."""
    for table in BeautifulSoup(markup, "html.parser").select("table.dataframe") if ">host" in markup else ():
        header, *rows = ([cell.get_text() for cell in row.find_all(["th", "td"])] for row in table.find_all("tr"))
        for row in rows:
            cells = (cell for name, cell in zip(header, row, strict=False) if name in ("host", "host_id"))
            yield from (cell for cell in cells if cell not in ("...", "None", "NaN", "<NA>"))
