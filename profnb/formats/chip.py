"""The cores and frequency of an Ascend chip, which msprof notes beside every kind of export."""

from __future__ import annotations

import re
from typing import Any

from profnb.formats import layout
from profnb.formats.source import Source

POSITIVE_NUMBER = re.compile(r"[1-9][0-9]{0,5}(\.[0-9]+)?")
KEYS = {"ai_cores": "ai_core_num", "vector_cores": "aiv_num", "frequency_mhz": "aic_frequency"}


def _noted(source: Source) -> dict[str, Any]:
    devices = layout.device_info(source.path, source.device).get("DeviceInfo")
    return layout.json_object(devices[0]) if isinstance(devices, list) and devices else {}


def is_recorded(source: Source) -> bool:
    return not _noted(source).keys().isdisjoint(KEYS.values())


def select(source: Source) -> str:
    """SQL for the row of `chip`. What is no plausible positive number is NULL."""
    noted = _noted(source)
    cells = []
    for column, key in KEYS.items():
        text = str(noted.get(key))
        cells.append(f"{text if POSITIVE_NUMBER.fullmatch(text) else 'NULL'}::DOUBLE AS {column}")
    return f"SELECT {', '.join(cells)}"
