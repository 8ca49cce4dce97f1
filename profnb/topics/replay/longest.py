"""Longest paths in a graph without circles, again and again with other lengths.

SciPy finds shortest paths. Give each node a time that it cannot be later than, and let an edge cost its slack under
those times: no cost is negative, and the path with the least slack is the longest.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Index = NDArray[np.intp]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Schedule(NamedTuple):
    """When each node ends, and the node that it waited for last."""

    end: Floats
    after: NDArray[np.int32]

    def path_to(self, node: int) -> Index:
        """The nodes of the longest path from node 0, in order."""
        nodes = []
        while node >= 0:
            nodes.append(node)
            node = self.after.item(node)
        return np.array(nodes[::-1], np.intp)


class Network:
    """Nodes that can all be reached from node 0, and edges in order of their source."""

    def __init__(self, size: int, source: Index, target: Index) -> None:
        self.size, self.source, self.target = size, source, target
        self._rows = np.concatenate([[0], np.bincount(source, minlength=size).cumsum()]).astype(np.int32)
        self._columns = target.astype(np.int32)
        # Strong components are numbered as they are completed, so each node's number is above its successors'.
        self._component = self._components("strong")
        self._in_order = np.argsort(-self._component, kind="stable")

    def circular(self) -> Mask:
        """The edges that lie on a circle."""
        return self._component[self.source] == self._component[self.target]

    def schedule(self, length: Floats, guess: Floats) -> Schedule:
        """Each node ends as early as it can: at least an edge's `length` after that edge's source.

        `guess` is any time for each node. The closer it is, the less rounding there is.
        """
        from scipy.sparse.csgraph import dijkstra  # slow to import

        excess = guess[self.source] + length - guess[self.target]
        too_early = excess > 0
        push = np.bincount(self.target[too_early], excess[too_early], self.size)
        push[self._in_order] = push[self._in_order].cumsum()
        slack = np.maximum(push[self.target] - push[self.source] - excess, 0)
        least_slack, after = dijkstra(self._matrix(slack), indices=0, return_predecessors=True)
        return Schedule(guess + push - least_slack - guess[0], after)

    def _components(self, connection: str) -> NDArray[np.int32]:
        from scipy.sparse.csgraph import connected_components

        return connected_components(self._matrix(np.ones(len(self.source))), connection=connection)[1]

    def _matrix(self, values: Floats) -> object:
        from scipy.sparse import csr_matrix

        return csr_matrix((values, self._columns, self._rows), shape=(self.size, self.size))


def groups(size: int, one: Index, other: Index) -> NDArray[np.int32]:
    """For each node, a number that it shares with all that these pairs connect it to."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_matrix((np.ones(len(one)), (one, other)), (size, size)), directed=False)[1]
