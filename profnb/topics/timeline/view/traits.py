"""What users may give as a time range and as a marker."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import traitlets

from profnb.errors import ProfnbError
from profnb.topics.timeline.tables.stacking import FOREVER


class TimeRange(traitlets.TraitType[Any, Any]):
    """A start and a later end, in Unix nanoseconds; or None."""

    allow_none = True

    def __init__(self) -> None:
        super().__init__(None)

    def validate(self, obj: Any, value: Any) -> tuple[int, int]:
        refusal = ProfnbError(f"{self.name}={value!r} is not a time range. Give (start_ns, end_ns), or None.")
        try:
            start, end = map(int, value)
        except (TypeError, ValueError, OverflowError):
            raise refusal from None
        if not -FOREVER < start <= end < FOREVER:
            raise refusal
        return start, max(end, start + 1)


def checked_marker(marker: Mapping[str, Any], number: int) -> dict[str, Any]:
    """With all of its keys. `rank` is there only for a marker that moves with a rank."""
    try:
        start = int(marker["start_ns"])
        checked = {
            "name": str(marker.get("name") or f"Marker {number}"),
            "start_ns": start,
            "end_ns": max(start, int(marker.get("end_ns") or start)),
            "color": str(marker.get("color") or ""),
        }
        return checked if marker.get("rank") is None else checked | {"rank": int(marker["rank"])}
    except (KeyError, TypeError, ValueError):
        raise ProfnbError("Each marker needs a start_ns, and may have an end_ns, a name, a color and a rank.") from None
