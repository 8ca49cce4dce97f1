"""Ranks and steps as users give them."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Collection, Iterable

from profnb.errors import ProfnbError

#: A number, several, or text such as "0-3, 8". None, "" and "all" mean all.
Selection = int | str | Iterable[int] | None


def is_all(selection: Selection) -> bool:
    return selection is None or (isinstance(selection, str) and selection.strip().lower() in ("", "all"))


def choose(selection: Selection, known: Collection[int], what: str) -> list[int]:
    """The selected ids, sorted. A range in text takes the known ids within it; any other unknown id is an error."""
    if selection is None or is_all(selection):
        return sorted(known)
    ids: set[int] = set()
    try:
        if isinstance(selection, str):
            for item in re.split(r"[,;，、\s]+", re.sub(r"\s*(-|–|\.\.)\s*", "-", selection.strip(" ,;"))):
                first, last = map(int, item.split("-") if "-" in item else (item, item))
                ids.update([i for i in known if first <= i <= last] or [first if first <= last else int(item)])
        else:
            ids.update(map(operator.index, selection if isinstance(selection, Iterable) else [selection]))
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


def spell(ids: Iterable[int], limit: int = 12) -> str:
    """`0-3, 8`."""
    runs = [[i for _, i in run] for _, run in itertools.groupby(enumerate(sorted(ids)), lambda pair: pair[1] - pair[0])]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(texts if len(texts) <= limit else [*texts[: limit - 1], "…", texts[-1]])
