"""The costs of two sides as one tree, with an interval and a verdict for each change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from profnb.model.diagnosis import PATH_SEPARATOR
from profnb.topics.compare.significance import Estimate, Floats, Mix, margin
from profnb.topics.compare.step_costs import COMMUNICATION, COMPUTE, IDLE

PARTS = {COMPUTE: 0, COMMUNICATION: 1, IDLE: 2}
COLUMNS = [
    *("node", "parent", "depth", "children", "part", "level", "name", "path"),
    *("time_ns_base", "time_ns", "time_ns_diff", "change", "low_ns", "high_ns", "verdict"),
    *("count_base", "count", "status"),
]


def change_tree(
    leaves: list[pd.DataFrame],
    sizes: list[Floats],
    levels: list[str],
    risk: float,
    tolerance: float,
    mixes: Sequence[Mix | None] = (None, None),
) -> pd.DataFrame:
    """`leaves` and `sizes` are this run's, then the baseline's: costs by batch, and the rank-steps in each batch."""
    rows = pd.concat([side.assign(side=i) for i, side in enumerate(leaves)], ignore_index=True)
    rows["node"], rows["root"] = -1, ""
    depths: list[pd.DataFrame] = []
    for depth, column in enumerate(["root", "part", *(f"level{i}" for i in range(len(levels)))]):
        if depth == 2:
            rows = rows[(rows["kind"] != "rest") | (rows["ns"] != 0)]
        rows = rows[rows[column].notna()]
        if rows.empty:
            break
        local = rows.groupby(["node", column]).ngroup().to_numpy()
        first = rows.iloc[np.unique(local, return_index=True)[1]].reset_index(drop=True)
        # The step has the whole risk. The rows below share it once more, and the first level gets half.
        nodes = _changes(rows, local, sizes, mixes, risk * {0: 1, 1: 1 / 4, 2: 1 / 2}.get(depth, 2.0**-depth))
        nodes = nodes.assign(depth=depth, parent=first["node"], name=first[column].astype(str), part=first["part"])
        nodes["level"] = first["kind"].fillna(levels[depth - 2]) if depth > 1 else ("step", "part")[depth]
        nodes["path"] = nodes["name"]
        nodes.index += sum(map(len, depths))
        if depth > 1:
            nodes["path"] = nodes["parent"].map(depths[-1]["path"]) + PATH_SEPARATOR + nodes["name"]
        rows = rows.assign(node=nodes.index[local])
        depths.append(nodes)
    tree = _depth_first(pd.concat(depths))
    tree.loc[0, ["part", "status"]] = "step", "both"
    tree["change"] = tree["time_ns_diff"] / tree["time_ns_base"].abs().where(lambda ns: ns > 0)
    least = tolerance * tree["time_ns_base"].abs().clip(lower=tree["time_ns_base"][0] / 10)
    cases = {
        "unknown": tree["low_ns"].isna(),
        "noise": (tree["low_ns"] <= 0) & (tree["high_ns"] >= 0),
        "negligible": (tree["time_ns_diff"].abs() < least) | (tree["level"] == "rest"),
        "regression": tree["time_ns_diff"] > 0,
    }
    tree["verdict"] = np.select(list(cases.values()), list(cases), "improvement")
    return tree[COLUMNS]


def _changes(
    rows: pd.DataFrame, node: np.ndarray, sizes: list[Floats], mixes: Sequence[Mix | None], risk: float
) -> pd.DataFrame:
    """The nodes share the risk, half equally and half by time, so that many small ones hide no large one."""
    count, estimates, calls = node.max() + 1, [], []
    for side, (size, mix) in enumerate(zip(sizes, mixes, strict=True)):
        own = (rows["side"] == side).to_numpy()
        batch = rows["batch"].to_numpy()[own]
        cells = node[own] * len(size) + batch
        sums = np.bincount(cells, rows["ns"].to_numpy()[own], count * len(size)).reshape(count, -1)
        estimates.append(Estimate.of(sums.astype(float), size, mix))
        counts = rows["count"].to_numpy()[own] * (mix.weights[batch] if mix else 1)
        calls.append(np.bincount(node[own], counts, count) / size.sum())
    now, base = estimates
    weight = np.abs(now.mean) + np.abs(base.mean) + 1
    difference, half = now.mean - base.mean, margin(now, base, risk * (1 / count + weight / weight.sum()) / 2)
    was_counted = calls[0] + calls[1] > 0
    return pd.DataFrame(
        {
            "time_ns_base": base.mean,
            "time_ns": now.mean,
            "time_ns_diff": difference,
            "low_ns": difference - half,
            "high_ns": difference + half,
            "count_base": np.where(was_counted, calls[1], np.nan),
            "count": np.where(was_counted, calls[0], np.nan),
            "status": np.select(
                [calls[0] * calls[1] > 0, calls[0] > 0, calls[1] > 0], ["both", "added", "removed"], "both"
            ),
        }
    )


def _depth_first(nodes: pd.DataFrame) -> pd.DataFrame:
    """Number the nodes with each one's children after it, by the size of their change; parts keep their order."""
    weight = (-nodes["time_ns_diff"].abs()).mask(nodes["depth"] == 1, nodes["name"].map(PARTS))
    place = weight.rank(method="first").to_numpy(dtype=np.int64)
    depth, parent = nodes["depth"].to_numpy(), nodes["parent"].to_numpy()
    lineage = np.zeros((depth.max() + 1, len(nodes)), np.int64)
    for level in range(1, len(lineage)):
        here = depth == level
        lineage[:, here] = lineage[:, parent[here]]
        lineage[level, here] = place[here]
    order = np.lexsort(lineage[::-1])
    number = np.r_[np.argsort(order), -1]
    children = np.bincount(parent[1:], minlength=len(nodes))
    return nodes.assign(node=number[:-1], parent=number[parent], children=children).iloc[order].reset_index(drop=True)
