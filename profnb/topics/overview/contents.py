"""What a profile holds, and what it lacks."""

from __future__ import annotations

from collections import defaultdict

import pandas as pd

from profnb.formats.lacking import remedy
from profnb.model import TABLES
from profnb.model.steps import PROFILER
from profnb.model.units import counted
from profnb.store import RankJob, Store
from profnb.store.selection import spell

LEFT_OUT = "SELECT rank, what, reason, count FROM left_out WHERE is_fault ORDER BY ALL"
#: The recorded tables worth a mention when they are absent.
FEATURES = {
    "kernel": "Kernels",
    "step": "Steps",
    "comm_op": "Communication ops",
    "host_op": "Framework ops",
    "api_call": "{runtime} calls",
    "stack_frame": "Call stacks",
    "pmu": "Kernel hardware metrics",
    "memory": "Memory",
    "mstx": "MSTX ranges",
    "host_event": "Garbage collections",
}


def captures(profile: Store) -> pd.DataFrame:
    """The captures under the opened path, oldest first. `profnb.open(path, capture=n)` opens another.

    Columns:
        capture, is_open: its number, and whether this profile is that capture.
        started: its earliest start, in UTC.
        ranks, folder: how many ranks it has, and the folder of one of them.
    """

    rows = [
        {
            "capture": number,
            "is_open": number == profile.registry.capture,
            "started": pd.Timestamp(min(starts), tz="UTC")
            if (starts := [s.start_ns for s in sources if s.start_ns])
            else pd.NaT,
            "ranks": len(sources),
            "folder": min(source.folder.name for source in sources),
        }
        for number, sources in enumerate(profile.registry.captures)
    ]
    return pd.DataFrame(rows)


def missing(profile: Store, *, scan: bool = True) -> pd.DataFrame:
    """What the capture lacks, and how to get it next time.

    What a large GPU trace lacks shows only when it is read. `scan=False` does not read it.

    Columns:
        what, ranks: the data, and the ranks that lack it.
        option: the profiler option that records it, or the file to copy.
    """
    lacking: dict[tuple[str, str], list[int]] = defaultdict(list)
    # The ranks of a job record with the same options, so one of them is read for all.
    presuming = [rank for rank in profile.pick_ranks(None) if profile.registry.ranks[rank].source.presumes_tables]
    for table, what in FEATURES.items():
        if table == "step" and profile.settings.step:
            continue
        is_empty = scan and presuming and not _has_rows(profile, table, presuming[0])
        for rank in profile.registry:
            is_absent = table not in rank.source.tables or (is_empty and rank.source.presumes_tables)
            if is_absent and (option := remedy(rank.source, table)):
                lacking[what.format(runtime=profile.platform.runtime), option].append(rank.rank)
    if low := [rank.rank for rank in profile.registry if rank.source.level in ("Level0", "Level_none")]:
        lacking["Operator types and shapes", TABLES["comm_task"].recorded_by] = low
    rows = [
        (what, "all" if len(ranks) == len(profile.registry) else spell(ranks), option)
        for (what, option), ranks in lacking.items()
    ]
    return pd.DataFrame(rows, columns=["what", "ranks", "option"])


def _has_rows(profile: Store, table: str, rank: int) -> bool:
    recorded = f"found_by = '{PROFILER}'" if table == "step" else "true"
    return len(profile.arrow(f"SELECT 1 FROM {table} WHERE {recorded} LIMIT 1", ranks=rank)) > 0


def problems(profile: Store, *, scan: bool = True) -> pd.DataFrame:
    """Input that is left out, one row per problem.

    That is files that cannot be read, rows whose times are missing, reversed or outside the capture, steps whose
    device records are lost, and device events that a reader could not use.
    With `scan=False` rows are counted only in the tables read so far.

    Columns:
        file, rank: where it is. A file that could not be opened has no rank.
        table, rows: the model table, and how many of its rows are left out; missing for a whole file.
        problem: what is wrong, as a sentence.
    """

    rows: list[tuple[object, ...]] = [(str(p.path), None, None, None, p.reason) for p in profile.registry.problems]
    if scan:
        profile.per_rank(_read_all, label="Checking rows")
    found: list[tuple[int, str | None, int | None, str]] = [
        (rank, None, None, why) for rank, why in profile.damaged.items()
    ]
    losses = {(loss.rank, loss.table): loss.rows for loss in profile.losses()}
    for (rank, table), count in sorted(losses.items()):
        if table == "task":  # a kernel is a task too
            count -= losses.get((rank, "kernel"), 0)
        if count <= 0:
            continue
        if table == "lost_work":
            found.append((rank, "step", count, f"{counted(count, 'step')} of rank {rank} without device records."))
        else:
            found.append((rank, table, count, f"{counted(count, f'{table} row')} of rank {rank} without usable times."))
    if scan:
        for rank, what, reason, count in profile.query(LEFT_OUT).itertuples(index=False):
            found.append((rank, None, count, f"{count:,} {what} of rank {rank} are left out: {reason}."))
    rows += [(str(profile.registry.ranks[rank].source.path), rank, *rest) for rank, *rest in found]
    frame = pd.DataFrame(rows, columns=["file", "rank", "table", "rows", "problem"])
    return frame.astype({"rank": "Int64", "rows": "Int64"})


def _read_all(job: RankJob) -> None:
    """Losses are recorded as tables are built."""
    names = [name for name, table in TABLES.items() if table.recorded_by and table.is_timed]
    job.shared(" UNION ALL ".join(f"(SELECT rank, dur_ns FROM {name} LIMIT 0)" for name in [*names, "lost_work"]))
