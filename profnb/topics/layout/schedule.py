"""What each stage of a pipeline does when."""

from __future__ import annotations

import pandas as pd

from profnb.formats.communicating import KIND
from profnb.query.analysis import analysis, noted
from profnb.query.arguments import whole
from profnb.query.scope import Scope
from profnb.store import Selection, Store
from profnb.topics.communication.clocks import clock_offsets
from profnb.topics.layout.ranks import ranks as rank_table

QUERY = f"""
    WITH ops AS (
        SELECT rank, op_id, start_ns, dur_ns, regexp_matches({KIND}, 'send|receive') AS is_transfer FROM comm_op
        WHERE step = $step AND (is_transfer OR direction IS NULL)),
    passes AS (
        SELECT k.rank, coalesce(direction, 'compute') AS kind, microbatch, min(k.start_ns) AS start_ns,
            max(k.start_ns + k.dur_ns) - min(k.start_ns) AS dur_ns
        FROM (SELECT rank, direction, microbatch, start_ns, dur_ns FROM kernel WHERE step = $step) k
        ASOF LEFT JOIN ops ON k.rank = ops.rank AND k.start_ns >= ops.start_ns
        GROUP BY k.rank, direction, microbatch, if(direction IS NULL, op_id, NULL))
    FROM passes UNION ALL BY NAME
    SELECT rank, if(is_transfer, 'bubble', 'collective') AS kind, start_ns, dur_ns FROM ops
    ORDER BY rank, start_ns"""


@analysis
def pipeline_schedule(profile: Store, ranks: Selection = None, step: int | None = None) -> pd.DataFrame:
    """One step of one pipeline: the passes of each stage over its microbatches, and the bubbles between them.

    It takes the first chosen rank of each stage that has kernels and, by default, the middle step.

    Columns:
        rank, pp, step: the stage.
        kind: `forward`, `recompute`, `backward`, other `compute`, a `collective` outside the passes, or a `bubble`:
            a send or receive, which mostly waits.
        microbatch: of a pass.
        start_ns, dur_ns: on the rank's own clock.
        aligned_ns: its start on the common clock.
    """
    profile.need_times()
    table = rank_table(profile)
    table = table[table["rank"].isin(profile.pick_ranks(ranks)) & table["pp"].notna()]
    table = table.assign(lacks_kernels=~table["rank"].isin(profile.ranks_with("kernel")))
    stages = table.sort_values(["lacks_kernels", "rank"]).groupby("pp")["rank"].first()
    scope = Scope.of(
        profile, stages.tolist() or profile.pick_ranks(ranks)[:1], None if step is None else whole(step, "step", 0)
    )
    step = scope.step_ids[len(scope.step_ids) // 2]
    frame = profile.query(QUERY, {"step": step}, ranks=scope.ranks)
    if len(stages) < 2:
        frame = frame[:0]
    offsets = clock_offsets(profile).set_index("rank")["offset_ns"] if len(frame) else pd.Series(dtype="int64")
    frame.insert(1, "pp", frame["rank"].map({rank: stage for stage, rank in stages.items()}).astype("int64"))
    frame.insert(2, "step", step)
    frame["aligned_ns"] = frame["start_ns"] + frame["rank"].map(offsets).astype("int64")
    return noted(frame, "" if len(frame) else "These ranks are no pipeline.")
