"""A replayed step's longest path, as stretches of time with names."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.topics.replay.change import HIDDEN, Change
from profnb.topics.replay.dependencies.draft import Reading
from profnb.topics.replay.graph import Outcome, StepGraph
from profnb.topics.replay.idle import LAUNCH_BOUND, LOST, UNKNOWN
from profnb.topics.replay.longest import Index
from profnb.topics.replay.records import COMMUNICATION, COMPUTE, COPY, HOST, IDLE, KINDS
from profnb.topics.replay.replay import Replay

ABSENT = "waiting for a missing rank"
#: The names of time on the path in which the device runs nothing of it, where the cause's own name does not fit.
HOST_NAMES = {HIDDEN: "host work", UNKNOWN: "host work", "copy": "host work for a copy"}
IDLE_NAMES = {UNKNOWN: "unexplained gap", HIDDEN: "unexplained gap", LAUNCH_BOUND: "launch latency"}


def stretches(replay: Replay, change: Change | None = None) -> pd.DataFrame:
    """The path of each step, with the columns of `critical_path` and `row`, the position in `replay.work`."""
    parts = []
    for graph in replay.graphs:
        outcome = graph.recorded if change is None else replay.outcome(graph, change)
        parts.append(_of_step(graph, outcome))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return _described(replay, pd.DataFrame(columns))


def _of_step(graph: StepGraph, outcome: Outcome) -> dict[str, np.ndarray]:
    """Each node on the path gives two stretches: the time before its work, and its work."""
    path, nodes = outcome.schedule.path_to(outcome.last), graph.nodes
    end = outcome.schedule.end[path]
    bounds = np.column_stack([end - outcome.work[path], end]).ravel()
    bounds = np.rint(np.clip(np.maximum.accumulate(bounds), outcome.start, outcome.end)).astype(np.int64)
    start = np.append(round(outcome.start), bounds[:-1])

    on_host = nodes.kind[path] == HOST
    cause = _main_causes(graph, path)
    waits = [(HOST_NAMES if host else IDLE_NAMES).get(name, name) for host, name in zip(on_host, cause, strict=True)]
    works = np.where(np.isin(path, graph.collectives.absent), ABSENT, "")
    row = np.where(nodes.row[path] >= 0, nodes.row[path] + graph.rows.start, -1)
    columns = {
        "rank": np.repeat(graph.ranks[nodes.rank[path]], 2),
        "kind": np.column_stack([np.where(on_host, HOST, IDLE), nodes.kind[path]]).ravel(),
        "name": np.column_stack([np.array(waits, object), works.astype(object)]).ravel(),
        "cause": np.column_stack([cause, np.full(len(path), None)]).ravel(),
        "row": np.column_stack([np.full(len(path), -1), row]).ravel(),
        "start_ns": start + graph.zero_ns,
    }
    columns = {name: values[bounds > start] for name, values in columns.items()}
    is_new = np.ones(len(columns["row"]), bool)
    is_new[1:] = np.any([columns[name][1:] != columns[name][:-1] for name in ("rank", "kind", "name", "row")], axis=0)
    columns = {name: values[is_new] for name, values in columns.items()}
    columns["dur_ns"] = np.diff(columns["start_ns"], append=bounds[-1] + graph.zero_ns)
    return {"step": np.full(is_new.sum(), graph.step), **columns}


def _main_causes(graph: StepGraph, path: Index) -> list[str]:
    """The cause with the largest part in the time before each node's work."""
    which, causes = graph.reading(Reading.LIKELY).causes
    names = np.array([*causes, UNKNOWN], object)
    main = np.full(len(graph.nodes.end), len(causes))
    on_path = np.flatnonzero(np.isin(which, path))
    main[which[on_path]] = np.argmax([amounts[on_path] for amounts in causes.values()], axis=0)
    return names[main[path]].tolist()


def _described(replay: Replay, path: pd.DataFrame) -> pd.DataFrame:
    work = replay.work[["id", "label"]].reindex(path["row"]).astype("Int64").reset_index(drop=True)
    kernels = replay.records.labels.reindex(work["label"].fillna(-1)).reset_index(drop=True)
    ops = replay.records.ops[["name", "op_type"]].reindex(path["row"]).reset_index(drop=True)
    kind, own_name = path["kind"], path["name"].astype("string")
    name = own_name.mask(kind == COMPUTE, kernels["name"]).mask(kind == COPY, "copy")
    name = name.mask((kind == COMMUNICATION) & (own_name != ABSENT), ops["name"])
    offset = replay.records.clocks["offset_ns"].reindex(path["rank"]).to_numpy()
    return pd.DataFrame(
        {
            "step": path["step"],
            "rank": path["rank"],
            "kind": np.array(KINDS)[kind],
            "name": name.fillna("(unnamed)").astype(str),
            "start_ns": path["start_ns"],
            "dur_ns": path["dur_ns"],
            "op_type": kernels["op_type"].where(kind == COMPUTE, ops["op_type"]),
            "core": kernels["core"],
            "input_shapes": kernels["input_shapes"],
            "block": kernels["block"],
            "cause": path["cause"].replace({HIDDEN: LAUNCH_BOUND, LOST: None}).mask(kind == COPY, "copy"),
            "task_id": work["id"].where(kind != COMMUNICATION),
            "op_id": work["id"].where(kind == COMMUNICATION),
            "offset_ns": offset,
            "row": path["row"],
        }
    )
