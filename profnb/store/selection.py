"""Ranks and steps as users give them."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from profnb.errors import ProfnbError

#: A number, several, a mask, or text such as "0-3, 8" or "pp=1". None, "" and "all" mean all.
Selection = int | str | Iterable[int] | None


def is_all(selection: Selection) -> bool:
    return selection is None or (isinstance(selection, str) and selection.strip().lower() in ("", "all"))


def is_by_value(selection: Selection) -> bool:
    """Whether it is text such as "pp=1" or "decode", which names values and not numbers."""
    return isinstance(selection, str) and not is_all(selection) and bool(re.match(r"\s*[A-Za-z_]", selection))


def by_value(selection: str, rows: pd.DataFrame, what: str, bare_column: str | None = None) -> list[int]:
    """The ids of the rows that meet every condition in text such as "pp=1 dp=0-3".

    A word without a column, such as "decode", is a value of `bare_column`.
    """
    chosen = pd.Series(True, rows.index)
    for condition in re.split(r"(?:[,;&\s]|\band\b)+(?=\w+\s*=)", selection.strip()):
        column, _, wanted = (part.strip() for part in condition.rpartition("="))
        column = column.rstrip("= ").lower() or bare_column or ""
        if column not in rows:
            example = "pp=1" if what == "rank" else "decode"
            raise ProfnbError(
                f"{what}s={selection!r} is not understood. Give a number, a list, or text like '0-3, 8' or"
                f" '{example}'. Conditions can name: {', '.join(rows)}."
            )
        values = rows[column].dropna()
        if values.empty:
            raise ProfnbError(f"{what}s={selection!r} cannot be chosen: the {column} of the {what}s is not known.")
        if pd.api.types.is_numeric_dtype(values):
            matches = rows[column].isin(choose(wanted, set(values.tolist()), column))
        else:
            matches = rows[column].astype("string").str.lower().isin(re.split(r"[,\s]+", wanted.lower()))
        if not (chosen & matches).any():
            known = ", ".join(map(str, values.unique()[:8]))
            raise ProfnbError(f"{what}s={selection!r} matches no {what}. The values of {column} are {known}.")
        chosen &= matches
    return sorted(set(rows.loc[chosen, what].tolist()))


def choose(selection: Selection, known: Collection[int], what: str) -> list[int]:
    """The selected ids, sorted. A range in text takes the known ids within it; any other unknown id is an error."""
    if selection is None or is_all(selection):
        return sorted(known)
    try:
        ids = _in_text(selection, known) if isinstance(selection, str) else _listed(selection, known, what)
    except (TypeError, ValueError):
        raise ProfnbError(
            f"{what}s={selection!r} is not understood. Give a number, a list or text like '0-3, 8'."
        ) from None
    if unknown := ids.difference(known):
        has = f"{what}s {spell(known)}" if known else f"no {what}s"
        raise ProfnbError(f"There is no {what} {spell(unknown)}: this profile has {has}.")
    if not ids:
        raise ProfnbError(f"{what}s is empty. Choose from {spell(known)}, or leave it out for all.")
    return sorted(ids)


def _in_text(text: str, known: Collection[int]) -> set[int]:
    ids: set[int] = set()
    for item in re.split(r"[,;，、\s]+", re.sub(r"\s*(-|–|\.\.)\s*", "-", text.strip(" ,;"))):
        first, last = map(int, item.split("-") if "-" in item else (item, item))
        if first > last:
            raise ValueError(item)
        ids.update([number for number in known if first <= number <= last] or [first])
    return ids


def _listed(selection: Any, known: Collection[int], what: str) -> set[int]:
    """The ids in a number, a list, a column, a frame that has such a column, or a mask."""
    if isinstance(selection, pd.DataFrame):
        selection = selection.get(what)
    if is_mask(selection):
        return marked(selection, sorted(known), what)
    values = list(selection) if isinstance(selection, Iterable) else [selection]
    if any(isinstance(value, bool | np.bool_) for value in values):
        raise TypeError("True is no id")
    # A row of a frame holds its integers as floats if it also has fractions.
    return {
        int(value) if isinstance(value, float) and value.is_integer() else operator.index(value) for value in values
    }


def is_mask(selection: Any) -> bool:
    if not isinstance(selection, list | tuple | np.ndarray | pd.Series | pd.api.extensions.ExtensionArray):
        return False
    return np.ndim(selection) == 1 and pd.api.types.infer_dtype(selection) == "boolean"


def marked(mask: Any, ids: list[int], what: str) -> set[int]:
    """A mask marks the ids in its index if that is named for them, and else the rows of a frame with `ids`."""
    mask = pd.Series(mask).astype("boolean").fillna(False)
    if mask.index.name == what:
        return set(mask.index[mask].tolist())
    if sorted(mask.index) != list(range(len(ids))):
        raise ProfnbError(
            f"{what}s is a mask of {len(mask):,} values, but run.{what}s has {len(ids):,} rows. Give the numbers"
            f" that it marks, as in frame.loc[mask, '{what}']."
        )
    return {ids[row] for row in mask.index[mask]}


def spell(ids: Iterable[int], limit: int = 12) -> str:
    """`0-3, 8`."""
    runs = [[i for _, i in run] for _, run in itertools.groupby(enumerate(sorted(ids)), lambda pair: pair[1] - pair[0])]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(texts if len(texts) <= limit else [*texts[: limit - 1], "…", texts[-1]])


def named(noun: str, ids: Collection[int]) -> str:
    """`rank 3` or `ranks 0-3, 8`."""
    return f"{noun}{'s' if len(ids) > 1 else ''} {spell(ids, 4)}"
