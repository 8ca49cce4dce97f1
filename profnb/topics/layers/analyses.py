"""Time by pass, layer and block."""

from __future__ import annotations

import pandas as pd

from profnb.errors import ProfnbError
from profnb.model.layers import DIRECTIONS
from profnb.query.analysis import analysis, covering, noted
from profnb.query.arguments import one_of, whole
from profnb.query.scope import Scope
from profnb.store import Selection, Store, remembered
from profnb.store.selection import spell

NO_LAYERS = "No transformer layers were found: the kernels do not alternate between attention and an MLP or experts."
MEASURES = """sum(count)::BIGINT AS count, sum(kernel_ns)::BIGINT AS kernel_ns, sum(comm_ns)::BIGINT AS comm_ns,
    sum(dur_ns)::BIGINT AS wall_ns"""


def _with_notes(frame: pd.DataFrame, scope: Scope) -> pd.DataFrame:
    layered = set(scope.store.arrow("SELECT DISTINCT rank FROM layer_span", ranks=scope.ranks)["rank"].to_pylist())
    if not layered:
        return noted(frame, NO_LAYERS)
    covering(frame, scope.store, scope.ranks, "kernel", "kernels")
    lacking = set(scope.ranks) & set(scope.store.ranks_with("kernel")) - layered
    return noted(frame, f"No transformer layers were found on rank {spell(lacking, 4)}." if lacking else "")


def _in_steps(scope: Scope) -> str:
    """The spans in scope, without those of steps that the capture cuts off."""
    return f"{scope.rows('layer_span')} AND step NOT NULL"


@analysis
@remembered
def layers(store: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Time in each block of each layer of a transformer, for each pass, in the order in which they ran.

    The layers are found from recorded modules or from the order of kernels. A model without any gives no rows.

    Columns:
        rank, step: where and when. Work outside every step is left out.
        microbatch: counts the passes of one direction within a step, from 0.
        direction: `forward`, `recompute` or `backward`; missing outside the passes.
        layer: counts the rank's layers from 0 in forward order; missing outside them.
        block: `attention`, `mlp`, `moe`, `embedding`, `head`, `optimizer` or `other`.
        draft: part of a draft pass after the head (speculative decoding), whose layer is not counted.
        count, kernel_ns: the kernels that compute, and their summed time.
        comm_ns: the summed time of communication that began in it, such as MoE dispatch and combine.
        wall_ns: from its first kernel to that of the next block, so with the gaps.
        start_ns: its first kernel's start.
    """
    store.need_times()
    scope = Scope.of(store, ranks, steps)
    query = f"""SELECT rank, step, microbatch, direction, layer, block, draft, {MEASURES}, min(start_ns) AS start_ns
        {_in_steps(scope)} GROUP BY ALL ORDER BY rank, step, start_ns"""
    return _with_notes(store.query(query, ranks=scope.ranks), scope)


@analysis
@remembered
def block_times(store: Store, ranks: Selection = None, steps: Selection = None) -> pd.DataFrame:
    """Time by kind of block in a mean step of a mean rank, largest first.

    Columns:
        block, direction, draft: the key, as in `layers`.
        layers: how many layers have such a block, on the rank with the most.
        count, kernel_ns, comm_ns, wall_ns: as in `layers`, for one step of one rank.
        share: its part of all wall time.
    """
    store.need_times()
    scope = Scope.of(store, ranks, steps)
    measures = "count", "kernel_ns", "comm_ns", "wall_ns"
    means = ", ".join(f"sum({name}) / any_value(steps) AS {name}" for name in measures)
    query = f"""
        WITH spans AS ({_in_steps(scope)})
        SELECT *, wall_ns / sum(wall_ns) OVER () AS share FROM (
            SELECT block, direction, draft, max(layers) AS layers, {means}
            FROM (SELECT rank, block, direction, draft, nullif(count(DISTINCT layer), 0) AS layers, {MEASURES}
                FROM spans GROUP BY ALL), (SELECT count(DISTINCT (rank, step)) AS steps FROM spans)
            GROUP BY ALL)
        ORDER BY wall_ns DESC, block, direction"""
    return _with_notes(store.query(query, ranks=scope.ranks), scope)


@analysis
@remembered
def layer_times(
    store: Store, ranks: Selection = None, steps: Selection = None, direction: str = "forward"
) -> pd.DataFrame:
    """The mean time of each layer in one pass, on each rank, beside that of the layers like it.

    Layers are alike if they have the same blocks and the same usual number of kernels. One that is alone with its
    number of kernels is set against all with the same blocks.

    Columns:
        rank, layer: the key.
        blocks: such as `attention + moe`.
        passes: how many passes the means are of.
        count, kernel_ns, comm_ns, wall_ns: as in `layers`.
        excess_ns, excess_share: `kernel_ns` above the median of the layers like it on all chosen ranks, and that as
            a part of the median.
    """
    store.need_times()
    scope = Scope.of(store, ranks, steps)
    query = f"""
        WITH times AS (
            SELECT rank, layer, if(bool_or(has_experts), 'attention + moe', 'attention + mlp') AS blocks,
                count(*) AS passes, avg(count) AS count, avg(kernel_ns) AS kernel_ns, avg(comm_ns) AS comm_ns,
                avg(wall_ns) AS wall_ns, quantile_disc(count, 0.5) AS usual_count
            FROM (SELECT rank, step, microbatch, layer, bool_or(block = 'moe') AS has_experts, {MEASURES}
                {_in_steps(scope)} AND layer NOT NULL AND direction = $direction GROUP BY ALL)
            GROUP BY ALL),
        compared AS (
            SELECT *, if(count(DISTINCT layer) OVER alike > 1, median(kernel_ns) OVER alike,
                median(kernel_ns) OVER (PARTITION BY blocks)) AS usual_ns
            FROM times WINDOW alike AS (PARTITION BY blocks, usual_count))
        SELECT * EXCLUDE (usual_count, usual_ns), kernel_ns - usual_ns AS excess_ns,
            kernel_ns / nullif(usual_ns, 0) - 1 AS excess_share
        FROM compared ORDER BY rank, layer"""
    params = {"direction": one_of(direction, DIRECTIONS, "direction")}
    return _with_notes(store.query(query, params, ranks=scope.ranks), scope)


@analysis
@remembered
def typical_layer(
    store: Store, ranks: Selection = None, steps: Selection = None, direction: str = "forward", layer: int | None = None
) -> pd.DataFrame:
    """The kernels and communication ops of one real execution of a layer, in order, with the gaps before them.

    It is the one of median length on the first chosen rank, among those with the commonest number of kernels.
    `layer` keeps to that layer.

    Columns:
        rank, step, microbatch, layer, block: where it ran.
        kind: `compute` or `communication`.
        name, op_type, input_shapes, start_ns, dur_ns: as in the tables `kernel` and `comm_op`.
        gap_ns: how long the device was idle before it.
        task_id, op_id: the kernel's or communication op's id.
    """
    store.need_times()
    scope = Scope.of(store, ranks, steps)
    params = {"direction": one_of(direction, DIRECTIONS, "direction")}
    is_chosen = "layer NOT NULL" if layer is None else f"layer = {whole(layer, 'layer', 0)}"
    chosen = store.arrow(
        f"""WITH runs AS (
            SELECT rank, step, microbatch, layer, min(span_id) AS span_id, {MEASURES}
            {_in_steps(scope)} AND {is_chosen} AND direction = $direction GROUP BY rank, step, microbatch, layer
            QUALIFY rank = min(rank) OVER ()),
        usual AS (SELECT count FROM runs GROUP BY count ORDER BY count(*) DESC, count LIMIT 1)
        SELECT rank, step, microbatch, layer FROM runs JOIN usual USING (count)
        QUALIFY row_number() OVER (ORDER BY wall_ns, span_id) = (count(*) OVER () + 1) // 2""",
        params,
        ranks=scope.ranks,
    ).to_pylist()
    if not chosen and layer is not None:
        raise ProfnbError(f"There is no {direction} pass through layer {layer} in {scope}. See layer_times().")
    run = chosen[0] if chosen else {"rank": scope.ranks[0], "step": -1, "microbatch": -1, "layer": -1}
    query = """
        WITH spans AS (
            SELECT *, lead(start_ns, 1, 9223372036854775807) OVER (ORDER BY span_id) AS next_ns FROM layer_span
            QUALIFY (rank, step, microbatch, layer, direction) = ($rank, $step, $microbatch, $layer, $direction)),
        work AS (
            SELECT 'compute' AS kind, name, op_type, input_shapes, start_ns, dur_ns, task_id, NULL AS op_id FROM kernel
            UNION ALL SELECT 'communication', name, op_type, NULL, start_ns, dur_ns, NULL, op_id FROM comm_op
            WHERE is_fused IS NOT true)
        SELECT rank, step, microbatch, layer, block, kind, name, op_type, input_shapes, work.start_ns, work.dur_ns,
            greatest(0, work.start_ns - max(work.start_ns + work.dur_ns)
                OVER (ORDER BY work.start_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) AS gap_ns,
            task_id, op_id
        FROM work JOIN spans ON work.start_ns >= spans.start_ns AND work.start_ns < next_ns
        ORDER BY work.start_ns"""
    return _with_notes(store.query(query, run | params, ranks=run["rank"]), scope)
