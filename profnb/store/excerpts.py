"""A few steps of a long capture, of whose largest tables only the rows in those steps are read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from profnb.store.building import can_excerpt
from profnb.store.failures import Damage
from profnb.store.store import Store

#: A row costs more when it is picked out, so that pays only for a small part of the steps.
LARGEST_PART = 0.125


class Excerpt(Store):
    """Answers as the whole store does, as long as the question is about these steps."""

    def __init__(self, whole: Store, steps: Sequence[int]) -> None:
        self.whole = whole
        super().__init__(whole.registry, replace(whole.settings, excerpt=tuple(steps)), whole.executor)

    def _arrange(self) -> None:
        self.damaged, self._suspects = self.whole.damaged, self.whole._suspects
        super()._arrange()

    def _leave_out(self, found: list[Damage]) -> None:
        self.whole._leave_out(found)
        self._arrange()


def during(store: Store, steps: Sequence[int], ranks: Sequence[int]) -> Store:
    """The store to ask about these steps and ranks alone: an `Excerpt` where that saves reading."""
    large = [rank for rank in ranks if can_excerpt(store.registry.ranks[rank])]
    if not large or len(steps) > LARGEST_PART * len(store.step_ids(large)):
        return store
    # The rows that describe a graph's task go with its executions by their order, so none may be missing.
    replaying = store.arrow("SELECT DISTINCT rank FROM kernel WHERE replayed", ranks=large, by_rank=True)
    return store if len(replaying) else Excerpt(store, steps)
