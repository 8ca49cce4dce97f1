"""Using a timeline without a browser, through the requests that a browser makes."""

import base64
import html
import re
from xml.etree import ElementTree


def ask(view, do, **values):
    return view._act(f"{view.uid}/timeline", {"do": do, **values})


def press(view, key, value=None):
    """A button, box or table row, by its key."""
    assert f"{view.uid}/{key}" in view._actions
    view._act(f"{view.uid}/{key}", value)
    return settled(view)


def settled(view):
    view.settle(60)
    return view


def words(view):
    """All that the live view says in HTML."""
    return html.unescape(re.sub("<[^>]*>", " ", settled(view)._html))


def picture(view):
    return ElementTree.fromstring(base64.b64decode(re.search(r'svg\+xml;base64,([^"]+)', view._repr_html_())[1]))


def texts(view):
    """The labels in the static picture."""
    return [node.text for node in picture(view).iter("{http://www.w3.org/2000/svg}text")]


def drag_range(view, keys, span=None):
    """Across the rows with these keys."""
    ask(view, "range", span=[time - view.scene.origin_ns for time in span or view.window], keys=keys)
    return settled(view)
