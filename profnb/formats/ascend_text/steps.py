"""The steps of a text export, from the best of its files that has them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from profnb.formats import names
from profnb.formats.ascend_text import merge, summaries
from profnb.formats.ascend_text.export import Export
from profnb.formats.ascend_text.side_files import STEPS
from profnb.formats.ascend_text.trace_contents import ITERATION
from profnb.formats.chrome import framework, probe
from profnb.formats.chrome.framework import IS_STEP, STEP_PREFIX
from profnb.formats.chrome.trace import ROLE as TRACE
from profnb.formats.summed_steps import summed_steps
from profnb.formats.text_numbers import LATEST_NS, duration_ns, time_ns

ROUGH_SPAN_NS = 10**9  # opening sees only some of a capture's times


def step(export: Export) -> str | None:
    """The host's steps. Those that a trace lacks, as when it is cut off, come from the list of kernels."""
    if not export.has_trace:
        return _listed(export) if export.has_list else _summed(export)
    if not export.has_list or not export.lists.has_times:
        return _preferring_host(export.trace.slices(f"{IS_STEP} OR cat = '{ITERATION.lower()}'"))
    traced = _preferring_host(_searched(export))
    if not export.lists.has_steps:
        return traced
    return f"""WITH traced AS ({traced})
        FROM traced UNION ALL FROM ({_listed(export)}) ANTI JOIN traced USING (rank, step) ORDER BY rank, step"""


def _preferring_host(ranges: str) -> str:
    """A graph's iterations on the device are the steps only if the framework marked none."""
    return framework.steps(f"(FROM {ranges} QUALIFY {IS_STEP} OR NOT bool_or({IS_STEP}) OVER (PARTITION BY rank))")


def _searched(export: Export) -> str:
    """The ranges of steps, without parsing the other events."""

    def rows() -> Iterator[tuple[Any, ...]]:
        for rank, source in export.sources.items():
            for path in source.paths(TRACE):
                wanted = f'"{ITERATION}"' if path.name.startswith("msprof") else f'"{STEP_PREFIX}'
                for event, _ in probe.events_with(path, wanted.encode()):
                    if event["ph"] == "X":
                        yield rank, *(ascii(str(event.get(key)))[1:-1] for key in ("name", "ts", "dur"))

    def query() -> str:
        found = export.registered("step_events", rows(), dict.fromkeys(("name", "ts", "dur"), pa.string()))
        return f"""SELECT rank, name, {time_ns("ts")} AS start_ns, {duration_ns("dur")} AS dur_ns FROM {found}
            WHERE start_ns BETWEEN 0 AND {LATEST_NS} AND ({IS_STEP} OR starts_with(name, 'Iteration '))"""

    return export.staged("steps", query)


def _listed(export: Export) -> str:
    """Steps as the device saw them, begun earlier by the time of preparing where that is known."""
    preparing = "SELECT 0 AS rank, 0 AS step, 0 AS lead_ns WHERE false"
    if export.lists.has_times and (totals := summaries.usable(export, STEPS)):
        preparing = f"SELECT rank, step, min(preparing_ns) AS lead_ns FROM {totals} GROUP BY ALL"
    spans = f"""
        SELECT rank, step, min(start_ns) AS first_ns, max(start_ns + dur_ns) - first_ns AS span_ns,
            sum(dur_ns + coalesce(wait_ns, 0)) AS sum_ns
        FROM {export.lists.rows} WHERE step + dur_ns NOT NULL GROUP BY rank, step"""
    return f"""
        SELECT rank, step, first_ns - coalesce(lead_ns, 0) AS start_ns,
            coalesce(span_ns + coalesce(lead_ns, 0), sum_ns)::BIGINT AS dur_ns
        FROM ({spans}) LEFT JOIN ({preparing}) USING (rank, step) ORDER BY rank, step"""


def _summed(export: Export) -> str:
    began = export.of_rank(source.start_ns for source in export.sources.values())
    return summed_steps(summaries.recorded(export, STEPS), summaries.of_ops(export), began)


def listed_launch(export: Export, key: str) -> str | None:
    """Without a trace, the step numbers of the list or the summary place their rows."""
    if export.has_trace or "step" not in export.first.tables:
        return None
    if export.has_list:
        return f"SELECT rank, line AS {key}, step, false AS replayed FROM {export.lists.rows}"
    return f"SELECT rank, op_id AS {key}, step, false AS replayed FROM {summaries.of_ops(export)}"


def listed_work(export: Export) -> str | None:
    """Kernels and ops with their steps, from the list alone. None unless it is whole and all of its times are sound."""
    if not (export.lists.has_steps and export.lists.has_times and merge.lists_suffice(export)):
        return None
    rows = export.lists.rows
    begin = export.of_rank(source.start_ns for source in export.sources.values())
    end = export.of_rank(source.end_ns for source in export.sources.values())
    is_sound = f"start_ns >= {begin} - {ROUGH_SPAN_NS} AND start_ns + dur_ns <= {end} + {ROUGH_SPAN_NS}"
    # A graph's executions belong to the steps that launched them, which only the trace tells.
    is_eager = "model_id IS NULL" if export.has_trace else "true"
    if export.fetch(f"SELECT 1 FROM {rows} WHERE NOT coalesce({is_sound} AND {is_eager} AND step >= 0, false) LIMIT 1"):
        return None
    guessed = f"CASE WHEN is_comm THEN {names.comm_type_from('name')} ELSE {names.op_type_from('name')} END"
    return f"SELECT rank, step, name, coalesce(op_type, {guessed}) AS op_type, is_comm, start_ns, dur_ns FROM {rows}"
