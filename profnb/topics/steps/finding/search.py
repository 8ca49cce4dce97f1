"""The table `found_step`: where each rank's steps are looked for, and in which order."""

from __future__ import annotations

import re

import duckdb
import numpy as np
import pyarrow as pa

from profnb.formats.llm_names import Role, kernel_role
from profnb.model.sqltext import literal
from profnb.model.steps import CHOSEN_KERNEL, MODEL_PASSES, REPEATING_KERNELS
from profnb.store import Job, RankJob, stacked
from profnb.topics.layers.structure import Structure
from profnb.topics.layers.work import has_slow_host, read_work
from profnb.topics.steps.finding.found import Found
from profnb.topics.steps.finding.ranges import engine_steps, graph_steps, named_ranges, outermost, steps_from
from profnb.topics.steps.finding.repeats import model_steps, repeating_steps


def found_step(job: Job) -> pa.Table:
    return stacked(job.each(_found_rows))


def _found_rows(job: RankJob) -> pa.Table | None:
    if job.rank.source.no_times:
        return None
    if isinstance(job.settings.step, str | re.Pattern):
        found = _chosen_by_user(job, job.settings.step)
    elif has_slow_host(job):
        found = _in_kernels(job) or engine_steps(job)
    else:
        found = engine_steps(job) or _in_kernels(job)
    return found.rows() if found else None


def _in_kernels(job: RankJob) -> Found | None:
    """A transformer's layers repeat too, and may each be a graph, so its passes are looked for first."""
    work = read_work(job, with_steps=False)
    if not len(work):
        return None
    structure = Structure(work.sequence, work.step)
    if structure.has_layers:
        bounds = model_steps(structure)
        if bounds is None or bounds.tolist() == [0, len(work)]:
            return None
        return Found.in_work(MODEL_PASSES, work, bounds)
    launched, bounds = graph_steps(job), repeating_steps(work.sequence)
    if bounds is None or (launched and len(launched.start_ns) <= len(bounds)):
        return launched
    return Found.in_work(REPEATING_KERNELS, work, bounds)


def _chosen_by_user(job: RankJob, marker: str | re.Pattern[str]) -> Found | None:
    """A range of that name, else a kernel of that type or name, else the ranges that match it as a pattern."""
    if isinstance(marker, str):
        if (ranges := named_ranges(job, f"^{re.escape(marker)}$")) is not None:
            return steps_from(job, outermost(ranges), marker)
        if found := _at_kernel(job, marker):
            return found
    text = marker if isinstance(marker, str) else marker.pattern
    pattern = f"(?i){text}" if isinstance(marker, re.Pattern) and marker.flags & re.IGNORECASE else text
    try:
        job.connection.execute("SELECT regexp_matches('', ?)", [pattern])
    except duckdb.InvalidInputException:
        return None
    ranges = named_ranges(job, pattern)
    return None if ranges is None else steps_from(job, outermost(ranges), text)


def _at_kernel(job: RankJob, kind: str) -> Found | None:
    """Each such kernel starts a step, unless it samples or updates: then it ends one."""
    is_chosen = f"{literal(kind)} IN (op_type, name)"
    rows = job.shared(f"""SELECT rank, start_ns FROM kernel WHERE {is_chosen} AND start_ns NOT NULL
        UNION SELECT rank, start_ns FROM comm_op WHERE {is_chosen} AND start_ns NOT NULL""")
    if not len(rows):
        return None
    work = read_work(job, with_steps=False)
    times = np.sort(rows["start_ns"].to_numpy())
    if kernel_role(kind) & (Role.OUTPUT | Role.OPTIMIZER):
        return Found.in_work(CHOSEN_KERNEL, work, np.append(0, work.start_ns.searchsorted(times, "right")))
    return Found.in_work(CHOSEN_KERNEL, work, np.append(work.start_ns.searchsorted(times), len(work)))
