"""What a profile holds, and what it lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from profnb.model import TABLES
from profnb.model.units import counted
from profnb.store import Job, Store
from profnb.store.job import view_sql
from profnb.store.selection import spell

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

#: The recorded tables worth a mention when they are absent.
FEATURES = {
    "kernel": "Kernels",
    "step": "Steps",
    "comm_op": "Communication ops",
    "host_op": "Framework ops",
    "api_call": "CANN calls",
    "stack_frame": "Call stacks",
    "pmu": "Kernel hardware metrics",
    "memory": "Memory",
    "mstx": "MSTX ranges",
    "host_event": "Garbage collections",
}


def ranks(profile: Store) -> pd.DataFrame:
    """One row per rank: `rank, cluster, host, host_id, device, recorded_rank, chip, level, file`."""
    import pandas as pd

    frame = pd.DataFrame([rank.describe() for rank in profile.registry])
    return frame.astype(
        {name: "Int64" if frame[name].isna().any() else "int64" for name in ("device", "recorded_rank")}
    )


def find_rank(profile: Store, **fields: object) -> int:
    """The rank with these values in `run.ranks`, such as `host="node3", device=5`. None or several is an error."""
    return profile.registry.find(**fields).rank


def captures(profile: Store) -> pd.DataFrame:
    """The captures under the opened path, oldest first. `profnb.open(path, capture=n)` opens another."""
    import pandas as pd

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


def missing(profile: Store) -> pd.DataFrame:
    """What was not recorded: `what`, on which `ranks`, and the profiler `option` that records it."""
    import pandas as pd

    rows = []
    for table, what in FEATURES.items():
        lacking = [rank.rank for rank in profile.registry if table not in rank.source.tables]
        if lacking and not (table == "step" and profile.settings.step):
            rows.append((what, lacking, TABLES[table].recorded_by))
    if low := [rank.rank for rank in profile.registry if rank.source.level in ("Level0", "Level_none")]:
        rows.append(("Operator types and shapes", low, TABLES["comm_task"].recorded_by))
    named = [(what, "all" if len(ids) == len(profile.registry) else spell(ids), option) for what, ids, option in rows]
    return pd.DataFrame(named, columns=["what", "ranks", "option"])


def problems(profile: Store, *, scan: bool = True) -> pd.DataFrame:
    """Input that is left out: `file`, `rank`, `table`, number of `rows` and the `problem`.

    That is files that cannot be read, and rows whose times are missing, zero, reversed or not numbers.
    With `scan=False` rows are counted only in the tables read so far.
    """
    import pandas as pd

    rows: list[tuple[object, ...]] = [(str(p.path), None, None, None, p.reason) for p in profile.registry.problems]
    for row in profile.gather(_unusable, scan, label="Checking rows").to_pylist():
        rank, table, count = row.values()
        text = f"{counted(count, f'{table} row')} of rank {rank} without usable times."
        rows.append((str(profile.registry.ranks[rank].source.path), rank, table, count, text))
    frame = pd.DataFrame(rows, columns=["file", "rank", "table", "rows", "problem"])
    return frame.astype({"rank": "Int64", "rows": "Int64"})


def _unusable(job: Job, scan: bool) -> pa.Table:
    counts = ["SELECT 0::BIGINT AS rank, '' AS name, 0::BIGINT AS count WHERE false"]
    for name, table in TABLES.items():
        if table.recorded_by and table.is_timed and (files := (job.files if scan else job.ready)(name)):
            rows = view_sql(table, files, job.only, unusable=True)
            counts.append(f"SELECT rank, '{name}', count(*) {rows} GROUP BY rank")
    return job.arrow(" UNION ALL ".join(counts))
