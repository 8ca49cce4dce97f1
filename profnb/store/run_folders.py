"""Folders of one job's hosts or ranks, told from folders of different runs."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from profnb.errors import ProfnbError
from profnb.formats.source import Source
from profnb.store.captures import are_on_two_hosts, captures_of, home

MOST_LISTED = 12


class SeveralRuns(ProfnbError):
    """A folder holds different runs, which lie in `folders`."""

    def __init__(self, sources: Sequence[Source]) -> None:
        homes = {home(source) for source in sources}
        root = Path(os.path.commonpath(list(homes)))
        self.folders = sorted({root / source.folder.parts[len(root.parts)] for source in sources})
        names = ", ".join(folder.name for folder in self.folders[:MOST_LISTED])
        if (more := len(self.folders) - MOST_LISTED) > 0:
            names += f" and {more:,} more"
        super().__init__(
            f"{root} holds different runs: {names}. Open one, such as {self.folders[0]}, or all side by side with "
            f"profnb.open_many({str(root / '*')!r}). If they are parts of one job, give them as a list."
        )


def captures_of_one_run(sources: Sequence[Source]) -> list[list[Source]] | None:
    """None if the sources are of different runs: their folders repeat a rank, or no capture links them."""
    if _folders_repeat_a_rank(sources):
        return None
    captures = captures_of(sources)
    unlinked = [{home(source) for source in capture} for capture in captures]
    linked = unlinked.pop()
    while touching := [homes for homes in unlinked if not linked.isdisjoint(homes)]:
        unlinked = [homes for homes in unlinked if linked.isdisjoint(homes)]
        linked.update(*touching)
    return None if unlinked else captures


def _folders_repeat_a_rank(sources: Sequence[Source]) -> bool:
    alike: dict[tuple[object, ...], list[Source]] = defaultdict(list)
    for source in sources:
        device = source.device if source.recorded_rank is None else None
        alike[source.recorded_rank, device].append(source)
    return any(
        home(source) != home(first) and (source.recorded_rank is not None or not are_on_two_hosts(first, source))
        for first, *others in alike.values()
        for source in others
    )
