"""Who the ranks are."""

from __future__ import annotations

import pandas as pd

from profnb.store import Store


def ranks(profile: Store) -> pd.DataFrame:
    """One row per rank: `rank, cluster, host, host_id, device, recorded_rank, chip, level, file`."""

    frame = pd.DataFrame([rank.describe() for rank in profile.registry])
    return frame.astype(
        {name: "Int64" if frame[name].isna().any() else "int64" for name in ("device", "recorded_rank")}
    )


def find_rank(profile: Store, **fields: object) -> int:
    """The rank with these values in `run.ranks`, such as `host="node3", device=5`. None or several is an error."""
    return profile.registry.find(**fields).rank
