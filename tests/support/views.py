"""Using a view without a browser, through the actions that its HTML offers."""

import html
import re

from profnb.ui import saved


def click(view, key, value=None):
    """Do what the control with this key does, in the view or one inside it. An error fails the test."""
    action = next(action for action in view._actions if action.partition("/")[2] == key)
    return view._act(action, value)


def text(view, mode="live"):
    """The words on screen."""
    view.settle()
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", saved.save(view, mode).html)).split())
