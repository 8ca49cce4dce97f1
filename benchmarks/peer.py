"""msprof-analyze beside profnb: whole processes, and whether the answers agree."""

import json
import os
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import profnb
from benchmarks.measure import Measured, environment, measure, preload, with_profnb

REQUIREMENTS = ["msprof-analyze==26.2.0", "pandas<3"]
KEYS = {"OpType": "op_type", "TaskType": "core", "OpName": "name", "InputShapes": "input_shapes", "Rank": "rank"}
STATISTICS = {"Count": "count", "SumNs": "total_ns", "MinNs": "min_ns", "MaxNs": "max_ns", "MeanNs": "mean_ns"}
STATISTICS |= {"StdNs": "std_ns", "Q1Ns": "q1_ns", "MedianNs": "median_ns", "Q3Ns": "q3_ns"}
CANN = {"totalCount": "count", "totalTimeNs": "total_ns", "minNs": "min_ns", "maxNs": "max_ns"}
WAITING = {"communicationWaitStageTime": "wait_ns", "communicationTransmitStageTime": "transfer_ns"}

Read = Callable[[str], pd.DataFrame]


def same(ours: pd.DataFrame, theirs: pd.DataFrame, key: list[str], values: dict[str, str], scale: int = 1) -> bool:
    theirs = theirs.rename(columns=KEYS).astype({"rank": int} if "rank" in key else {})
    if "input_shapes" in key:
        theirs["input_shapes"] = theirs["input_shapes"].str.strip('"').replace("N/A", None)
    joined = ours.merge(theirs, on=key)
    peer = joined[list(values)].astype(float) * scale
    close = np.allclose(joined[list(values.values())].astype(float), peer, rtol=1e-9, atol=1, equal_nan=True)
    return len(joined) == len(ours) == len(theirs) and close


def same_kernels(ours: list[pd.DataFrame], read: Read) -> bool:
    tables = {
        "ComputeOpAllRankStats": ["op_type", "core"],
        "ComputeOpPerRankStatsByOpType": ["rank", "op_type", "core"],
        "ComputeOpPerRankStatsByOpName": ["rank", "name", "input_shapes", "core"],
    }
    return all(
        same(frame, read(name), key, STATISTICS) for frame, (name, key) in zip(ours, tables.items(), strict=True)
    )


def same_calls(ours: list[pd.DataFrame], read: Read) -> bool:
    return same(ours[0], read("CannApiSum"), ["name"], CANN) and same(
        ours[1], read("CannApiSumRank"), ["rank", "name"], CANN
    )


def same_collectives(ours: list[pd.DataFrame], read: Read) -> bool:
    pooled = same(ours[0], read("HcclAllRankStats"), ["op_type"], STATISTICS)
    return pooled and same(ours[1], read("HcclPerRankStats"), ["rank", "op_type"], STATISTICS)


def same_gaps(ours: list[pd.DataFrame], read: Read) -> bool:
    """The peer misses the gaps at the capture's ends, so ours are taken from between device work."""
    theirs = read("FreeAnalysis")
    durations = (theirs.filter(like="duration").iloc[:, 0].astype(float) * 1000).round()
    return bool(len(theirs)) and all(
        set(lengths.nlargest(8)) <= set(ours[0].loc[ours[0]["rank"] == int(rank), "dur_ns"])
        for rank, lengths in durations.groupby(theirs["rankId"])
    )


def same_waiting(ours: list[pd.DataFrame], read: Read) -> bool:
    """The peer has rows only for the steps in analysis.db, which tiling does not extend."""
    theirs = read("ClusterTimeSummary").astype({"rank": int, "step": int}).dropna(subset=list(WAITING))
    return same(ours[1][ours[1]["step"].isin(theirs["step"])], theirs, ["rank", "step"], WAITING, 1000)


class Recipe(NamedTuple):
    ours: str
    agrees: Callable[[list[pd.DataFrame], Read], bool] | None = None  # None: the two measure different things
    shapes: tuple[str, ...] = ("sample", "tiled")
    limit_s: float = 60  # for the peer


LARGE = ("sample", "tiled", "long", "wide")
RECIPES = {
    "compute_op_sum": Recipe(
        "run.op_stats(), run.op_stats(per_rank=True), run.op_stats('shape', per_rank=True)",
        same_kernels,
        (*LARGE, "names"),
    ),
    "cann_api_sum": Recipe("run.api_stats(), run.api_stats(per_rank=True)", same_calls, LARGE),
    "free_analysis": Recipe("run.idle_gaps(top=10, per_rank=True),", same_gaps, LARGE),
    "cluster_time_summary": Recipe("run.step_breakdown(), run.wait_breakdown()", same_waiting, LARGE, 40),
    "hccl_sum": Recipe(
        "run.op_stats('comm'), run.op_stats('comm', per_rank=True), run.op_stats('comm_name', top=15)",
        same_collectives,
        LARGE,
    ),
    # The first of each pair answers the peer's question; the second also finds the cause, or the link.
    "slow_rank": Recipe("run.collectives().groupby('last_rank')['wait_ns'].agg(['size', 'sum']),"),
    "slow_rank/stragglers": Recipe("run.stragglers(),"),
    "slow_link": Recipe("run.comm_bandwidth(),"),
    "slow_link/slow_links": Recipe("run.slow_links(),"),
    "communication_matrix": Recipe("run.link_matrix(),", shapes=("sample",)),
    "freq_analysis": Recipe("run.throttling(),"),
    "advisor": Recipe("run.findings(),", shapes=("sample",)),
}


def run_peer(name: str, path: Path, work: Path) -> tuple[Measured, Path]:
    """Measured once and kept: delete `peer-results` in the work folder to measure again."""
    program = environment(work / "peer", REQUIREMENTS) / "msprof-analyze"
    out = work / "peer-results" / path.name / name
    record = out / "measured.json"
    if not record.exists():
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True, mode=0o750)
        preload(path)
        mode = ["advisor", "all"] if name == "advisor" else ["cluster", "-m", name]
        measured = measure([program, *mode, "-d", path, "-o", out], limit_s=RECIPES[name].limit_s)
        record.write_text(json.dumps(measured._replace(output="")))
    return Measured(*json.loads(record.read_text())), out / "cluster_analysis_output" / "cluster_analysis.db"


def agreement(recipe: Recipe, path: Path, cache: Path, results: Path) -> str:
    """The peer exits with 0 when it fails, so its tables are what counts."""
    if recipe.agrees is None:
        return "other measure"
    os.environ["PROFNB_CACHE"] = str(cache)
    ours = list(eval(recipe.ours, {"run": profnb.open(path)}))
    try:
        with closing(sqlite3.connect(f"{results.as_uri()}?mode=ro", uri=True)) as db:
            return "yes" if recipe.agrees(ours, lambda table: pd.read_sql(f"SELECT * FROM {table}", db)) else "**NO**"
    except (sqlite3.Error, pd.errors.DatabaseError):
        return "peer gave none"


def compare(name: str, path: Path, work: Path) -> list[str]:
    recipe, cache = RECIPES[name], work / "cache"
    peer, results = run_peer(name.split("/")[0], path, work)
    cold = with_profnb(recipe.ours, path, work)
    warm = min(with_profnb(recipe.ours, path, work, keep_cache=True) for _ in range(2))
    over = peer.over
    return [
        " against ".join(f"`{part}`" for part in name.split("/")),
        path.name,
        f"{over}{peer.seconds:.1f}",
        f"{cold.seconds:.1f} ({over}{peer.seconds / cold.seconds:.1f}x)",
        f"{warm.seconds:.2f} ({over}{peer.seconds / warm.seconds:.0f}x)",
        f"{peer.megabytes:,.0f} / {cold.megabytes:,.0f}" if peer.finished else f"? / {cold.megabytes:,.0f}",
        agreement(recipe, path, cache, results) if peer.finished else "peer unfinished",
    ]


HEADER = ["Recipe", "Profile", "Peer (s)", "Empty cache (s)", "Warm (s)", "MB, peer / profnb", "Same numbers"]
