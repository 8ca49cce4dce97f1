"""How busy each pipe of an AI core was in each kernel, whatever the profiler version calls the counters."""

from __future__ import annotations

import re

from profnb.model.kernels import PIPES
from profnb.model.sqltext import literal
from profnb.store.job import Job

RATIOS = [f"{pipe}_ratio" for pipe in PIPES]
#: `aic_mac_ratio` on chips with separate cube and vector cores, `mac_ratio` on the others;
#: ArithmeticUtilization splits a pipe by element type, as in `aic_mac_fp16_ratio`.
RATIO = re.compile(rf"(ai[cv]_|)({'|'.join(PIPES)})(?:_exe|_(fp\d+|bf\d+|int\d+|misc))?_ratio(?:_extra)?", re.I)
#: How long a core or one of its pipes was busy.
BUSY_TIME = re.compile(rf"(ai[cv]_)?(total|{'|'.join(PIPES)})(_exe)?_time|(aicore|aiv)_time", re.I)
#: Ratios are rounded in text exports, and a core's time comes from cycles at the nominal frequency.
MOST_RATIO, MOST_BUSY_TIME = 1.005, "1.25 * dur_ns + 2000"


def kernel_pipes(job: Job) -> str | None:
    metrics = sorted(name for (name,) in job.rows("SELECT DISTINCT metric FROM pmu"))
    ratios = {name: found for name in metrics if (found := RATIO.fullmatch(name))}
    used = [*ratios, *filter(BUSY_TIME.fullmatch, metrics)]
    if not used:
        return None
    cells = {name: f"c{i}" for i, name in enumerate(used)}

    def ratio(pipe: str) -> str:
        own = [(name, found) for name, found in ratios.items() if found[2].lower() == pipe]
        whole = [cells[name] for name, found in own if not found[3]]
        by_type = [[cells[name] for name, f in own if f[3] and f[1].lower() == core] for core in ("aic_", "aiv_", "")]
        sums = [f"list_sum([{', '.join(parts)}])" for parts in by_type if parts]
        return f"greatest({', '.join(whole or sums or ['NULL'])})::DOUBLE"

    faults = [
        f"{cell} NOT BETWEEN 0 AND {MOST_RATIO if name in ratios else MOST_BUSY_TIME}" for name, cell in cells.items()
    ]
    slots = ", ".join(f"({literal(name)}, {i})" for i, name in enumerate(used))
    believed = (f"if(impossible, NULL, {ratio(pipe)}) AS {pipe}_ratio" for pipe in PIPES)
    return f"""
        SELECT rank, task_id, {", ".join(believed)}, impossible
        FROM (
            SELECT c.*, coalesce({" OR ".join(faults)}, false) AS impossible
            FROM (
                SELECT rank, task_id, {", ".join(f"max(if(slot = {i}, value, NULL)) AS c{i}" for i in range(len(used)))}
                FROM pmu JOIN (VALUES {slots}) slots(metric, slot) USING (metric) GROUP BY rank, task_id) c
            JOIN kernel USING (rank, task_id))"""
