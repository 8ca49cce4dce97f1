"""The part `step.load`: each step's kind, batch and tokens, from an engine's ranges or from the kernels."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from profnb.formats.llm_names import STEP_RANGES, Load, Role, load_in
from profnb.store import Job, RankJob, stacked
from profnb.topics.layers.recorded import are_records_costly
from profnb.topics.layers.tables import spans_by_names
from profnb.topics.layers.work import Work, has_slow_host, read_work
from profnb.topics.steps.assignment import steps_of, with_step
from profnb.topics.steps.finding.ranges import ANY_STEP_RANGE, named_ranges

#: Engines capture decode graphs up to about this many tokens, and pad a batch to the next captured size.
LARGEST_DECODE, PADDING = 512, 8
#: Each step's `Evidence`, from rows of `layer_span`.
IN_SPANS = """
    SELECT rank, step, bool_or(direction = 'backward' OR block = 'optimizer') AS trains,
        bool_or(attends_to <> 'decode') AS prefills, bool_or(attends_to <> 'prefill') AS decodes,
        bool_or(in_graph) AS is_replayed,
        list(tokens ORDER BY span_id) FILTER (block <> 'head' AND tokens NOT NULL) AS passes,
        arg_max(tokens, span_id) FILTER (block = 'head' AND NOT draft) AS sampled,
        arg_max(tokens, span_id) FILTER (block = 'head') AS requests
    FROM {spans} JOIN (
        SELECT rank, min(span_id) AS first_span FROM {spans} WHERE step NOT NULL GROUP BY rank) USING (rank)
    WHERE (step NOT NULL OR span_id < first_span) AND (layer IS NULL OR layer = 0 OR attends_to NOT NULL)
    GROUP BY rank, step"""


@dataclass
class Evidence:
    """What one step's kernels show."""

    trains: bool = False
    prefills: bool = False  # by the names of its attention kernels
    decodes: bool = False
    is_replayed: bool = False
    passes: list[int] = field(default_factory=list)  # the tokens of each
    sampled: int | None = None  # the rows of the model's head
    requests: int | None = None  # those of its last head, which is a draft's if there is one


def load(job: Job) -> pa.Table:
    return stacked(job.each(_loads))


def _loads(job: RankJob) -> pa.Table:
    steps = job.shared("SELECT rank, step FROM step ORDER BY step")["step"].to_pylist()
    loads = _announced(job)
    if len(loads) < len(steps):
        loads = _inferred(steps, _evidence(job)) | loads
    kinds, batches, tokens = ([loads[step][place] for step in steps] for place in range(3))
    return pa.table(
        {
            "step": pa.array(steps, pa.int64()),
            "kind": pa.array(kinds, pa.string()),
            "batch": pa.array(batches, pa.int64()),
            "tokens": pa.array(tokens, pa.int64()),
        }
    )


def _announced(job: RankJob) -> dict[int, Load]:
    """For the steps whose ranges agree on what they work on."""
    if has_slow_host(job) and steps_of(job)["found_by"][0].as_py() not in STEP_RANGES:
        return {}
    if (ranges := named_ranges(job, ANY_STEP_RANGE)) is None:
        return {}
    told: dict[int, list[Load]] = defaultdict(list)
    for row in with_step(job, ranges).select(["step", "name"]).to_pylist():
        if row["step"] is not None and (said := load_in(row["name"])).kind:
            told[row["step"]].append(said)
    return {step: loads[0] for step, loads in told.items() if len({said[:2] for said in loads}) == 1}


def _evidence(job: RankJob) -> dict[int | None, Evidence]:
    """That of None is of the step that the capture began in, and shows how many requests were running."""
    if not are_records_costly(job):
        steps = job.shared(IN_SPANS.format(spans="layer_span"))
        return _of_steps(steps) if len(steps) else _without_layers(read_work(job, with_steps=True))
    work = read_work(job, with_steps=True)
    if (spans := spans_by_names(job, work)) is None:
        return _without_layers(work)
    job.connection.register("named_spans", stacked({job.rank.rank: spans}))
    return _of_steps(job.arrow(IN_SPANS.format(spans="named_spans")).drop_columns("rank"))


def _of_steps(steps: pa.Table) -> dict[int | None, Evidence]:
    found: dict[int | None, Evidence] = defaultdict(Evidence)
    for row in steps.to_pylist():
        found[row["step"]] = Evidence(**{name: value for name, value in row.items() if name != "step" and value})
    return found


def _without_layers(work: Work) -> dict[int | None, Evidence]:
    """A step trains if it has the kernels of a backward pass or of an optimizer."""
    trains = (work.sequence.role & (Role.GRADIENT | Role.OPTIMIZER) != 0) & ~work.is_comm
    return defaultdict(Evidence, dict.fromkeys(np.unique(work.step[trains]).tolist(), Evidence(trains=True)))


def _inferred(steps: list[int], evidence: dict[int | None, Evidence]) -> dict[int, Load]:
    replayed_tokens = [seen.passes[-1] for seen in evidence.values() if seen.is_replayed and seen.passes]
    loads = [_load(evidence[step], replayed_tokens) for step in steps]

    # Shapes do not tell a prefill from a mixed step. The number of requests before and after it does.
    running = evidence[None].requests or 0
    for place, own in enumerate(loads):
        if own.batch is None:
            continue
        following = loads[place + 1] if place + 1 < len(loads) else Load()
        if own.kind == "prefill" and running and not evidence[steps[place]].prefills:
            if following.kind == "decode" and following.batch is not None:
                joined = following.batch - own.batch  # as many as were running, unless they were in this step
                is_mixed = own.batch > 1 and 2 * joined < running
            else:
                is_mixed = own.batch > running
            loads[place] = own._replace(kind="mixed" if is_mixed else "prefill")
        running = own.batch + (running if loads[place].kind == "prefill" else 0)
    return dict(zip(steps, loads, strict=True))


def _load(seen: Evidence, replayed_tokens: list[int]) -> Load:
    if seen.trains:
        return Load("train", None, sum(seen.passes) or None)
    if len(seen.passes) > 2:
        return Load()  # several steps' worth of passes
    tokens = seen.passes[-1] if seen.passes else None
    if seen.prefills:
        return Load("mixed" if seen.decodes else "prefill", seen.requests, tokens)
    if tokens is None:
        return Load("decode" if seen.decodes else None, seen.requests)

    largest_decode = max(replayed_tokens, default=LARGEST_DECODE)
    if seen.sampled is None:
        is_decode = seen.is_replayed or seen.decodes
        return Load("decode" if is_decode else "prefill" if tokens > largest_decode else None, None, tokens)
    # In decode, each token is sampled from; in prefill, only each request's last.
    padded = max(2 * seen.sampled, seen.sampled + PADDING) if seen.is_replayed else seen.sampled + PADDING
    if tokens < padded and (tokens <= largest_decode or seen.decodes):
        return Load("decode", seen.requests, seen.sampled)
    return Load("prefill", seen.requests if seen.sampled < tokens else None, tokens)
