"""Rules of `findings` about memory."""

from __future__ import annotations

from collections.abc import Iterator

from profnb.model.units import counted, size
from profnb.query.case import Case
from profnb.query.place import Place
from profnb.query.rule import Finding, Rule
from profnb.topics.memory.usage import memory_trend

LEAK_RANKS, LEAK_BYTES = 8, 1_000_000_000


def memory_leak(case: Case) -> Iterator[Finding]:
    # The code is the same on most ranks, and so is a leak.
    ranks = case.store.first_within(case.scope.ranks[:LEAK_RANKS], LEAK_BYTES) or case.scope.ranks[:1]
    trends = memory_trend(case.store, ranks, case.scope.steps)
    for trend in trends[trends["is_growing"].astype(bool)].head(1).to_dict("records"):
        rank = trend["rank"]
        yield Finding(
            "Memory grows from step to step",
            case.no_cost(),
            f"By {size(trend['growth_bytes'])} a step on rank {rank}, in {trend['grew']:,} of"
            f" {counted(trend['steps'], 'step')}, to {size(trend['allocated_bytes'])}.",
            "Look for tensors that are kept, such as a loss without detach(): run.view.memory() has their lines.",
            fix=None,
            table=("memory_growth", {"ranks": rank}),
            place=Place(rank),
            basis="estimate",
        )


RULES = [Rule("memory growth", memory_leak, ("memory", "step"))]
