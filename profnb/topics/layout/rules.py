"""Rules of `findings` about the stages of a pipeline."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from profnb.model.units import duration
from profnb.query.case import Case, losing, worst
from profnb.query.rule import Finding, Fix, Rule, named_ranks, sentences
from profnb.topics.communication.rules.exposed import exposed
from profnb.topics.layout.ranks import same_work

SLOW_STAGE = "slow stage"
#: A stage is slow from this part of the step beyond the median other stage.
SLOW_SHARE = 0.02
#: Blocks that only one stage has, and what a title calls them.
OWN_BLOCKS = {"head": "head and loss", "embedding": "embedding"}
MOVE_LAYERS = (
    "Move layers to other stages (in Megatron, --decoder-first-pipeline-num-layers and"
    " --decoder-last-pipeline-num-layers)."
)


def slow_stage(case: Case) -> Iterator[Finding]:
    stages, kernels = same_work(case.store), case.kernels
    if stages.nunique() < 2:
        return
    weighted = kernels["dur_ns"] * kernels["step"].map(case.sample.weights)
    rank_ns = weighted.groupby(kernels["rank"]).sum()
    # One slow rank does not make a slow stage.
    stage_ns = rank_ns.groupby(stages).quantile(0.5, interpolation="lower")
    if len(stage_ns) < 2:
        return
    stage = int(stage_ns.idxmax())
    usual_ns = stage_ns.drop(stage).median()
    extra_ns, members = stage_ns[stage] - usual_ns, stages.index[stages == stage]
    chosen = rank_ns[members.intersection(rank_ns.index).intersection(case.step_counts.index)]
    if chosen.empty or not case.is_notable(costs := chosen * 0 + extra_ns, SLOW_SHARE):
        return

    rank, is_last = worst(costs), stage == stages.max()
    name = "The last pipeline stage" if is_last else f"Pipeline stage {stage}"
    longer = (
        f"Stage {stage} ({named_ranks(members)}) computes {duration(stage_ns[stage])} a step,"
        f" and the median other stage {duration(usual_ns)}."
    )
    own = case.described(rank, "block")
    even_ns = kernels["dur_ns"] * kernels["rank"].map(stages).map(stage_ns.mean() / stage_ns)
    even_split = Finding(
        f"{name} has more work than the others",
        costs,
        f"{longer} The gain assumes an even split, at {duration(stage_ns.mean())} a stage.",
        MOVE_LAYERS,
        Fix(work_ns=even_ns),
        losing(own, own["dur_ns"] - even_ns[own.index], rank),
    )
    block_ns = weighted[own.index].groupby(own["block"]).sum().reindex(list(OWN_BLOCKS), fill_value=0)
    block = str(block_ns.idxmax())
    if block_ns[block] >= extra_ns / 2:
        title = f"{name} is held up by its {OWN_BLOCKS[block]}"
        why = f"Its {OWN_BLOCKS[block]} kernels take {duration(block_ns[block])}."
        own = own[own["block"] == block]
    elif is_last and own["block"].isna().all():
        title, why, block = even_split.title, "The last stage also runs the head and the loss.", "head"
    else:  # more layers: their work can move, but not go
        yield even_split
        return

    least_ns = own["dur_ns"] * max(0, 1 - extra_ns / weighted[own.index].sum())
    new_ns = case.on_all_ranks(least_ns)
    yield Finding(
        title,
        costs,
        f"{longer} {why} The gain is an upper bound: it assumes that this stage becomes as fast as the others.",
        sentences("Fuse the loss." if block == "head" else "", "Split the vocabulary over more ranks.", MOVE_LAYERS),
        Fix(work_ns=new_ns[kernels["rank"][new_ns.index].isin(members)]),
        losing(own, own["dur_ns"] - least_ns, rank),
    )
    yield replace(
        even_split,
        title=f"Layers could move off stage {stage}",
        costs=costs * (stage_ns[stage] - stage_ns.mean()) / extra_ns,
        basis="estimate",
        part_of=SLOW_STAGE,
        variant="even split",
    )


def pipeline_bubble(case: Case) -> Iterator[Finding]:
    """Only what the busiest rank waits is the schedule's doing. The others also wait for that rank."""
    parts = case.shared(exposed)
    if not (case.ops["role"] > 0).any():
        return
    waits = parts.pipeline.costs
    rank = case.busiest
    costs = pd.Series({rank: waits[rank]})
    if case.is_notable(costs):
        yield Finding(
            "The pipeline takes time to fill and drain",
            costs,
            f"Even the busiest rank waits in sends and receives, for {case.of_step(costs)}. Another schedule cannot be"
            " replayed, so the gain is that waiting itself.",
            "Use more microbatches, or an interleaved schedule (in Megatron, --num-layers-per-virtual-pipeline-stage).",
            Fix(unreplayed_ns=costs[rank]),
            losing(case.ops, parts.pipeline.of_ops, rank),
        )


RULES = [
    Rule(SLOW_STAGE, slow_stage, timed=False, reads_all_ranks=True),
    Rule("pipeline bubble", pipeline_bubble, ("comm_op",)),
]
