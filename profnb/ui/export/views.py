"""One view as a file."""

from __future__ import annotations

import os
from pathlib import Path

from profnb.query.export import destination
from profnb.ui.export import document
from profnb.ui.page import AnyView
from profnb.ui.saved import profiles_of, save


def save_view(view: AnyView, path: str | os.PathLike[str], *, anonymize: bool = False, title: str = "") -> Path:
    """Write a view, as it stands, as one interactive file. `anonymize` replaces hosts, addresses and absolute paths."""
    profiles = profiles_of(view)
    target = destination(path)
    view.settle()
    title = title or " against ".join(profile.name for profile in profiles) or "profnb"
    parts = [save(view)]
    return document.write(target, title, parts, document.scrubber_for(title, parts, anonymize))
