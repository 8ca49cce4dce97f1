"""The layout from who communicates with whom, for a job that records none.

Ranks that send to each other are a pipeline. A group that exchanges tokens is `ep`. One that reduces all through the
forward pass is `tp`, and one that only reduces later, as gradients are, is `dp`. Context parallelism is not recognised.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from profnb.formats.communicating import GROUP, KERNEL_GROUPS, KIND
from profnb.store import Store

#: The part of a step's kernels that surely is forward, and the least part of a `tp` group's reductions among those.
EARLY_KERNELS, EARLY_REDUCTIONS = 0.2, 0.1
#: A `tp` group reduces at least once in each of a few layers; one that does so for a loss or a norm is none.
LEAST_REDUCTIONS = 4
IS_TRANSFER = "regexp_matches(kind, 'send|receive')"
REDUCES = "regexp_matches(kind, 'allreduce|reducescatter')"

Places = dict[int, dict[str, int]]


class Group(NamedTuple):
    name: str
    members: list[int]
    ops: int  # on each member
    transfers: bool
    exchanges: bool


def inferred_places(store: Store) -> Places:
    groups = _groups(store)
    stage = _stages(groups)
    places: Places = {rank: {"pp": stage[rank]} if rank in stage else {} for rank in store.pick_ranks(None)}
    dimensions: dict[tuple[int, int], str] = {}  # groups of one size and traffic are of one kind
    for group in sorted(groups, key=lambda group: (-group.ops, len(group.members))):
        if group.transfers or len({stage.get(rank) for rank in group.members}) > 1:
            continue
        kind = len(group.members), group.ops
        if kind not in dimensions:
            dimensions[kind] = _dimension(store, group)
        dimension = "ep" if group.exchanges else dimensions[kind]
        if dimension == "dp" and len({places[rank].get("tp") for rank in group.members}) > 1:
            continue  # it spans the `tp` groups, as the whole job's does
        for position, rank in enumerate(group.members):
            places[rank].setdefault(dimension, position)
    return places


def inferred_stages(store: Store) -> dict[int, int]:
    """The `pp` of `inferred_places`. Unlike the other positions, it needs no kernel to be read."""
    return _stages(_groups(store))


def _stages(groups: list[Group]) -> dict[int, int]:
    pipelines = _connected([group.members for group in groups if group.transfers])
    return {rank: position for members in pipelines for position, rank in enumerate(members)}


def _groups(store: Store) -> list[Group]:
    """None, unless the job's ranks are all there: a position counts the members before it."""
    ranks = store.pick_ranks(None)
    if len(ranks) < 2 or ranks != list(range(len(ranks))) or not store.has("comm_op"):
        return []
    rows = store.arrow(f"""
        SELECT in_group, list(DISTINCT rank ORDER BY rank), count(*) // count(DISTINCT rank),
            avg({IS_TRANSFER}::INT) > 0.5,
            avg(contains(kind, 'alltoall')::INT) > 0.5 OR in_group = '{KERNEL_GROUPS["ep"]}'
        FROM (SELECT rank, {GROUP} AS in_group, {KIND} AS kind FROM comm_op) WHERE in_group <> '(unknown)'
        GROUP BY in_group HAVING count(DISTINCT rank) > 1 ORDER BY in_group""")
    return [Group(*row.values()) for row in rows.to_pylist()]


def _connected(groups: list[list[int]]) -> list[list[int]]:
    """The sets of ranks that these groups join, each in order."""
    neighbours = defaultdict(set)
    for first, *rest in groups:
        neighbours[first].update(rest)
        for rank in rest:
            neighbours[rank].add(first)
    found, unseen = [], set(neighbours)
    while unseen:
        members = [unseen.pop()]
        for rank in members:  # it grows while it is read
            members += neighbours[rank] & unseen
            unseen -= neighbours[rank]
        found.append(sorted(members))
    return found


def _dimension(store: Store, group: Group) -> str:
    """`tp` or `dp`, by when the group's first member reduces."""
    if group.name == KERNEL_GROUPS["tp"]:
        return "tp"
    query = f"""
        SELECT count(*) / greatest(1, count(DISTINCT step)), coalesce(avg((start_ns <= early_ns)::INT), 0)
        FROM (SELECT step, start_ns, {GROUP} AS in_group, {KIND} AS kind FROM comm_op)
        JOIN (SELECT step, quantile_disc(start_ns, {EARLY_KERNELS}) AS early_ns FROM kernel GROUP BY step) USING (step)
        WHERE in_group = $group AND {REDUCES}"""
    per_step, early = store.arrow(query, {"group": group.name}, ranks=group.members[0]).to_pylist()[0].values()
    return "tp" if per_step >= LEAST_REDUCTIONS and early >= EARLY_REDUCTIONS else "dp"
