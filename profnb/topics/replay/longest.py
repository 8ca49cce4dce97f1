"""Longest paths in a graph without circles, again and again with other lengths.

SciPy finds shortest paths. Give each node a time that it cannot be later than, and let an edge cost its slack under
those times: no cost is negative, and the path with the least slack is the longest.
"""

from __future__ import annotations

from typing import Any, NamedTuple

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
    """Nodes that can all be reached from node 0, and edges in order of their source. `in_order` is from `ordered`."""

    def __init__(self, source: Index, target: Index, in_order: Index) -> None:
        self.size, self.source, self.target, self._in_order = len(in_order), source, target, in_order
        self._matrix = _matrix(self.size, source, target)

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
        costs = type(self._matrix)((slack, self._matrix.indices, self._matrix.indptr), shape=self._matrix.shape)
        least_slack, after = dijkstra(costs, indices=0, return_predecessors=True)
        return Schedule(guess + push - least_slack - guess[0], after)


def _matrix(size: int, source: Index, target: Index) -> Any:
    from scipy.sparse import csr_matrix

    rows = np.append(0, np.bincount(source, minlength=size).cumsum()).astype(np.int32)
    return csr_matrix((np.ones(len(source)), target.astype(np.int32), rows), shape=(size, size))


def ordered(size: int, source: Index, target: Index) -> tuple[Index, Mask]:
    """The nodes in an order that all edges follow, and the edges that prevent one by lying on a circle."""
    from scipy.sparse.csgraph import connected_components

    # Strong components are numbered as they are completed, so each node's number is above its successors'.
    component = connected_components(_matrix(size, source, target), connection="strong")[1]
    return np.argsort(-component, kind="stable"), component[source] == component[target]


def groups(size: int, one: Index, other: Index) -> Index:
    """For each node, a number that it shares with all that these pairs connect it to."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_matrix((np.ones(len(one)), (one, other)), (size, size)), directed=False)[1]
