"""A frame on the terminal, or in a file."""

from __future__ import annotations

import argparse
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from profnb.cli.terminal import printable, say
from profnb.errors import ProfnbError
from profnb.query.export import write_bytes
from profnb.share.tables import encode
from profnb.ui.cells import Col, is_missing

MAX_WIDTH = 72


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def readable(frame: pd.DataFrame, columns: Sequence[Col | str] | None = None) -> str:
    """Aligned text. `columns` get titles and units; without them every value is shown as it is."""
    if columns is None:
        texts = [[str(name), *("" if is_missing(v) else str(v) for v in values)] for name, values in frame.items()]
        dtypes = list(frame.dtypes)
    else:
        labels = frame.attrs.get("labels", ())  # of many runs, which are shown first and as they are
        given = (Col(column) if isinstance(column, str) else column for column in columns)
        shown = [Col(name, name, format=str) for name in labels]
        shown += [replace(col, name=f"own_{col.name}") if col.name in labels else col for col in given]
        shown = [col for col in {col.name: col for col in shown}.values() if col.name in frame]
        texts = [[col.title, *map(col.text, frame[col.name].tolist())] for col in shown]
        dtypes = [frame[col.name].dtype for col in shown]
    padded = []
    for column, dtype in zip(texts, dtypes, strict=True):
        cells = [printable(text) for text in column]
        width = min(max(map(_width, cells)), MAX_WIDTH)  # a longer cell juts out
        cells.insert(1, "-" * width)
        gaps = (" " * (width - _width(cell)) for cell in cells)
        is_number = pd.api.types.is_numeric_dtype(dtype)
        padded.append([gap + cell if is_number else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def emit(
    args: argparse.Namespace, frame: pd.DataFrame, columns: Sequence[Col | str] | None = None, text: str | None = None
) -> None:
    """Write the whole frame in a machine's format or, for people, `text` or else a table of `columns`. Notes follow."""
    kind = args.format
    if kind == "parquet" and not args.output and sys.stdout.isatty():
        raise ProfnbError("Parquet is not for a terminal. Add -o FILE.")
    content = f"{text or readable(frame, columns)}\n".encode() if kind == "table" else encode(frame, kind)
    if args.output:
        write_bytes(args.output, content)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    for note in frame.attrs.get("notes", ()):
        say(f"note: {note}")
