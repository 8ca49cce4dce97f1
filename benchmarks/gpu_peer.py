"""Holistic Trace Analysis beside profnb on a large GPU trace: whole processes, each of which loads the trace."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import environment, measure, preload, with_profnb

REQUIREMENTS = ["HolisticTraceAnalysis==0.5.0", "pandas<3"]
HEADER = ["Work", "Peer (s)", "Empty cache (s)", "MB, peer / profnb"]
LIMIT_S = 60
PEER_OPENS = "import sys; from hta.trace_analysis import TraceAnalysis; run = TraceAnalysis(trace_dir=sys.argv[1])"
#: The peer loads every event when it opens a trace, so profnb is asked for its device work, calls and host ops.
EVERY_EVENT = "[run.sql(f'SELECT count(*) FROM {table}') for table in ('kernel', 'task', 'api_call', 'host_op')]"
#: The peer's code, and ours. The third step of the trace is number 103.
WORK = {
    "Loading": ("pass", EVERY_EVENT),
    "Breakdown": ("run.get_temporal_breakdown(visualize=False)", "run.step_breakdown()"),
    "Critical path of a step": (
        "_, succeeded = run.critical_path_analysis(rank=0, annotation='ProfilerStep', instance_id=2); assert succeeded",
        "assert len(run.critical_path(steps=103))",
    ),
}


def rows(path: Path, work: Path) -> Iterator[list[str]]:
    python = environment(work / "hta", REQUIREMENTS) / "python"
    preload(path)
    for name, (theirs, ours) in WORK.items():
        peer = measure([python, "-c", f"{PEER_OPENS}; {theirs}", path], limit_s=LIMIT_S)
        cold = with_profnb(ours, path, work)
        yield [
            name,
            f"{peer.over}{peer.seconds:.1f}",
            f"{cold.seconds:.1f} ({peer.over}{peer.seconds / cold.seconds:.1f}x)",
            f"{peer.over}{peer.megabytes:,.0f} / {cold.megabytes:,.0f}",
        ]
