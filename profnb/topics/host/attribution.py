"""Device time by the code that caused it."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from profnb.model.diagnosis import PATH_SEPARATOR
from profnb.model.ranks import DIMENSIONS
from profnb.query.analysis import analysis
from profnb.query.arguments import group_names, key_columns, one_of
from profnb.query.paging import costliest
from profnb.query.scope import Scope, share_of
from profnb.store import Selection, Store, remembered
from profnb.topics.layout.ranks import ranks as rank_table

UNATTRIBUTED = "(unattributed)"
KEYS = ("op", "inner_op", "module", "source", "mstx", "phase", "op_type", "name", "kind")
PATHS = ("op_path", "module_path", "source_path", "mstx_path")
IN_MODEL = ("layer", "block", "direction", "microbatch")
NUMBERED = ("layer", "microbatch", *DIMENSIONS)
PLACED = f"""(FROM attribution JOIN (
    SELECT rank, 'kernel' AS kind, task_id AS id, {", ".join(IN_MODEL)} FROM kernel
    UNION ALL SELECT rank, 'comm_op', op_id, {", ".join(IN_MODEL)} FROM comm_op) USING (rank, kind, id))"""
#: The levels of each tree; a path stands for as many levels as it has.
TREES = {
    "op": ("op", "op_type"),
    "call": ("op_path", "op_type"),
    "module": ("module_path", "op", "op_type"),
    "source": ("source_path", "op", "op_type"),
    "mstx": ("mstx_path", "op", "op_type"),
    "phase": ("phase", "op", "op_type"),
}
TIMES = ["count", "total_ns", "kernel_ns", "comm_ns"]


@analysis
def attribution(profile: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """One row per kernel and communication op, in order of start, with the code that launched it.

    Columns:
        rank, kind, id, name, op_type, stream, step, start_ns, dur_ns: the device work.
        launch_ns, launch_delay_ns: its launch, and the time from there to its start.
        host_op_id, op, inner_op, module, source, mstx, phase: see the `attribution` table, which also has
            their whole paths. They are missing where the capture has no link, as for a replayed graph.
    """
    scope = Scope.of(profile, ranks, steps)
    return profile.query(
        f"""SELECT rank, kind, id, name, op_type, stream, step, start_ns, dur_ns, launch_ns,
            start_ns - launch_ns AS launch_delay_ns, host_op_id, op, inner_op, module, source, mstx, phase
        {scope.rows("attribution")} ORDER BY rank, start_ns, kind, id""",
        ranks=scope.ranks,
    )


@analysis
@remembered
def device_time(
    profile: Store,
    by: str | Sequence[str] = "op",
    ranks: Selection = None,
    steps: Selection = None,
    top: int | None = None,
    *,
    per_rank: bool = False,
    comm: bool = True,
) -> pd.DataFrame:
    """Device time by framework op, module, source line or MSTX range, largest first.

    `by` is one or several of op, inner_op, module, source, mstx, phase, op_type, name, kind and the paths
    op_path, module_path, source_path and mstx_path. Work without one is in the group "(unattributed)", so
    the totals are those of all kernels and, unless `comm` is False, communication ops. `by` also takes layer,
    block, direction and microbatch, as in `layers`; a missing layer or microbatch stays missing.

    Columns:
        rank, op: the key: `rank` with `per_rank`, and the columns that `by` names.
        count, total_ns: calls and their summed duration; work that overlaps counts in full.
        kernel_ns, comm_ns: the two parts of `total_ns`.
        share: of the time of all groups; with `per_rank`, of those of the row's rank.
    """
    keys, scope = group_names(by, KEYS + PATHS + IN_MODEL + tuple(DIMENSIONS)), Scope.of(profile, ranks, steps)
    table = PLACED if set(keys) & set(IN_MODEL) else "attribution"
    tables = {}
    if not DIMENSIONS.keys().isdisjoint(keys):
        table, tables = f"{table} JOIN places USING (rank)", {"places": rank_table(profile)[["rank", *DIMENSIONS]]}
    rows = scope.rows(table) + ("" if comm else " AND kind = 'kernel'")
    parts = profile.arrow(_totals(keys, rows), ranks=scope.ranks, tables=tables, by_rank=True)
    listed = ", ".join([*key_columns(per_rank), *keys])
    sums = ", ".join(f"sum({name})::BIGINT AS {name}" for name in TIMES)
    query = f"""SELECT *, {share_of("total_ns", per_rank)} AS share
        FROM (SELECT {listed}, {sums} FROM parts GROUP BY ALL) ORDER BY total_ns DESC, {listed}"""
    return costliest(profile.query(query, tables={"parts": parts}), top, per_rank=per_rank)


def _totals(keys: list[str], rows: str) -> str:
    named = (key if key in NUMBERED else f"coalesce({key}, '{UNATTRIBUTED}') AS {key}" for key in keys)
    return f"""
        SELECT rank, {", ".join(named)}, count(*) AS count,
            sum(dur_ns)::BIGINT AS total_ns, sum(if(kind = 'kernel', dur_ns, 0))::BIGINT AS kernel_ns,
            total_ns - kernel_ns AS comm_ns
        {rows} GROUP BY rank, {", ".join(keys)}"""


@analysis
@remembered
def device_tree(
    profile: Store, by: str = "module", ranks: Selection = None, steps: Selection = None, *, comm: bool = True
) -> pd.DataFrame:
    """Device time as a tree, depth first and largest first: by module, source, mstx, phase, op or call.

    Below the modules, lines, ranges or phases come framework ops, and the leaves are kernel types.
    `call` nests the host ops as they called each other.

    Columns:
        node, parent, depth: the row's number, its parent's (-1 for a root) and its level.
        name, level, path: what it is, such as a `module` or an `op`, and the names from its root.
        children: how many it has; their times add up to its own.
        count, total_ns, kernel_ns, comm_ns, share: as in `device_time`.
    """

    levels = TREES[one_of(by, TREES, "by")]
    leaves = device_time(profile, levels, ranks, steps, comm=comm)
    sums: dict[tuple[tuple[str, str], ...], list[int]] = {}
    for row in zip(*(leaves[name].tolist() for name in [*levels, *TIMES]), strict=True):
        path: tuple[tuple[str, str], ...] = ()
        for level, text in zip(levels, row, strict=False):
            for name in text.split(PATH_SEPARATOR) if level in PATHS else [text]:
                if not (path and name == UNATTRIBUTED):
                    path += ((level.removesuffix("_path"), name),)
                    sums[path] = [a + b for a, b in zip(sums.get(path, [0] * 4), row[-4:], strict=True)]
    order = sorted(sums, key=lambda path: [(-sums[path[: i + 1]][1], part) for i, part in enumerate(path)])
    number = {path: i for i, path in enumerate(order)}
    tree = pd.DataFrame(
        [
            (i, number.get(p[:-1], -1), len(p) - 1, p[-1][1], p[-1][0], PATH_SEPARATOR.join(n for _, n in p), *sums[p])
            for p, i in number.items()
        ],
        columns=["node", "parent", "depth", "name", "level", "path", *TIMES],
    ).astype(dict.fromkeys(["node", "parent", "depth", *TIMES], "int64"))
    tree.insert(6, "children", tree["parent"].value_counts().reindex(tree["node"], fill_value=0).to_numpy())
    return tree.assign(share=tree["total_ns"] / max(1, leaves["total_ns"].sum()))
