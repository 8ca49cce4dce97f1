"""What was found under a folder of many ranks, kept in the cache so that opening it again reads no capture."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from profnb.formats.discover import Found, Listing, discover, search
from profnb.formats.source import Source, stamp
from profnb.store.cache import Cache, digest, is_intact, touch

FEWEST_SOURCES = 16


def discover_cached(path: Path, cache: Cache) -> Found:
    """`discover`, from the cache while no file under the folder has changed."""
    if not path.is_dir():
        return discover(path)
    listing = Listing(path)
    file = cache.folder(digest(listing.signature())) / "sources.json"
    if is_intact(file):
        with suppress(OSError):  # it may be evicted meanwhile
            sources = [_decoded(fields) for fields in json.loads(file.read_bytes())]
            if all(stamp(source.files) == source.stamp for source in sources):
                touch([file.parent])
                return Found(sources)
    found = search(listing)
    # A problem may pass without a change to the files, and a rank folder above `path` is not in the listing.
    is_inside = all(len(source.folder.parts) > len(path.parts) for source in found.sources)
    if len(found.sources) >= FEWEST_SOURCES and is_inside and not found.problems:
        text = json.dumps([{**vars(source), "tables": list(source.tables)} for source in found.sources], default=str)
        with suppress(OSError):
            cache.publish(file, lambda draft: draft.write_bytes(text.encode()))
    return found


def _decoded(fields: dict[str, Any]) -> Source:
    fields = {name: _as_tuples(value) for name, value in fields.items()}
    paths = {"path": Path(fields["path"]), "folder": Path(fields["folder"]), "files": tuple(map(Path, fields["files"]))}
    return Source(**{**fields, **paths, "tables": frozenset(fields["tables"])})


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
