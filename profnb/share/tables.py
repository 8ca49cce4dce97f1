"""Frames as files for other tools."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError
from profnb.query.export import csv_text, write_bytes


def _plain(value: Any) -> Any:
    """What JSON can hold. Whole numbers stay exact, and whatever is missing or not finite is null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return None if pd.isna(value) or (isinstance(value, float) and math.isinf(value)) else value


def _json(frame: pd.DataFrame) -> bytes:
    rows = (json.dumps(_plain(row), ensure_ascii=False, default=str) for row in frame.to_dict("records"))
    return ("[" + ",\n ".join(rows) + "]\n").encode()


ENCODERS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    "csv": lambda frame: csv_text(frame).encode(),
    "json": _json,
    "parquet": lambda frame: frame.to_parquet(index=False),
}


def encode(frame: pd.DataFrame, kind: str) -> bytes:
    if any(frame.index.names):  # as after a groupby: the index holds data
        frame = frame.reset_index()
    if kind != "csv" and frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise ProfnbError(f"Two columns are named {repeated!r}, which {kind} cannot hold. Rename one.")
    return ENCODERS[kind](frame)


def save_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> Path:
    """Write a frame as `.csv`, `.json` or `.parquet`. In CSV, no text can run as a spreadsheet formula."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in ENCODERS:
        raise ProfnbError(f"{path} has no known ending. Use one of: .{', .'.join(ENCODERS)}.")
    if not isinstance(frame, pd.DataFrame):
        raise ProfnbError(f"A {type(frame).__name__} is not a table. Give a DataFrame, such as view.frame.")
    return write_bytes(path, encode(frame, kind))
