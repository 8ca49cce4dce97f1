"""Writing results to files."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from profnb.errors import ProfnbError


def write_atomically(path: str | os.PathLike[str], write: Callable[[Path], object]) -> Path:
    """The file appears whole or not at all."""
    target = Path(path).expanduser()
    draft = target.parent / f".{uuid.uuid4().hex}{target.suffix}"
    try:
        try:
            write(draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ProfnbError(f"{target} cannot be written ({error.strerror or error}). Choose another path.") from error
    return target


def _inert(values: Iterable[Any]) -> list[Any]:
    formula = ("=", "+", "-", "@")
    return ["\\" + v if isinstance(v, str) and v.lstrip().startswith(formula) else v for v in values]


def csv_text(frame: pd.DataFrame) -> str:
    """CSV in which no text can run as a spreadsheet formula: such a cell gets a leading backslash."""

    safe = frame.copy()
    for i, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(i, pd.Series(_inert(frame.iloc[:, i].tolist()), index=frame.index, dtype=object))
    return safe.to_csv(index=False, header=_inert(frame.columns), lineterminator="\r\n")


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> Path:
    return write_atomically(path, lambda draft: draft.write_bytes(csv_text(frame).encode()))
