"""Telling whose work a text file holds, where it does not record that."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from profnb.formats import layout

MINOR_SHARE = 0.1


def main_devices(work: Mapping[int, int]) -> list[int]:
    """The devices that one rank's process drives, from a count of each one's work. It merely touched the others."""
    most = max(work.values(), default=0)
    return sorted(device for device, count in work.items() if count >= MINOR_SHARE * most)


def rank_in_name(path: Path) -> int | None:
    """The rank that people put in the name of a file or its folder."""
    names = f"{path.name} {layout.place(path).name}".lower()
    named = re.search(r"(?<![a-z0-9])rank[-_]?(\d{1,6})(?!\d)", names)
    return int(named[1]) if named else None
