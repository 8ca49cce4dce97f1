"""Kernels, each with its role set once, and durations counted by kind, which is all that statistics need."""

from __future__ import annotations

from profnb.formats import communicating
from profnb.model import TABLES
from profnb.model.sqltext import literal
from profnb.store import Job
from profnb.store.job import Builder

#: The counted form of each table that has one.
COUNTED = {table.counts: table for table in TABLES.values() if table.counts}


def _may_communicate(job: Job) -> bool:
    patterns = [communicating.ONLY, communicating.FUSED, *job.settings.kernel_patterns]
    wanted = "|".join(f"(?:{pattern})" for pattern in patterns if pattern)
    return job.read(lambda: job.reader.may_name(wanted))


def role(job: Job) -> str:
    """SQL for whether a kernel computes, communicates or both. The user's patterns come first."""
    if not _may_communicate(job):
        return "'compute'"
    cases = [
        f"WHEN regexp_matches(name, {literal(pattern)}) OR regexp_matches(op_type, {literal(pattern)}) THEN '{role}'"
        for role, pattern in zip(("communication", "fused"), job.settings.kernel_patterns, strict=True)
        if pattern
    ]
    subject, known = communicating.SUBJECT, f"{communicating.ONLY}|{communicating.FUSED}"
    return f"""CASE {" ".join(cases)}
        WHEN NOT coalesce(regexp_matches({subject}, {literal(known)}), false) THEN 'compute'
        WHEN regexp_matches({subject}, {literal(communicating.ONLY)}) THEN 'communication' ELSE 'fused' END"""


def kernel(job: Job) -> str | None:
    rows = job.reader.select("kernel")
    return rows and f"SELECT *, {role(job)} AS role FROM ({rows})"


def comm_kernel(job: Job) -> str | None:
    if not job.has("kernel") or (job.ready("kernel") is None and not _may_communicate(job)):
        return None
    return f"FROM {job.stored('kernel')} WHERE role <> 'compute'"


def kernel_cost(job: Job) -> str:
    if rows := job.shortcut("kernel_cost", instead_of="kernel"):
        return f"FROM ({rows}) WHERE {role(job)} <> 'communication'"
    return job.counted(TABLES["kernel_cost"])


def api_cost(job: Job) -> str:
    return job.shortcut("api_cost", instead_of="api_call") or job.counted(TABLES["api_cost"])


BUILDERS: dict[str, Builder] = {
    "kernel": kernel,
    "comm_kernel": comm_kernel,
    "kernel_cost": kernel_cost,
    "api_cost": api_cost,
}
