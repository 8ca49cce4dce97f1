"""Who the ranks are, and where each stands in the job's parallel layout."""

from __future__ import annotations

import pandas as pd

from profnb.formats.parallelism import recorded_place
from profnb.model.ranks import DIMENSIONS
from profnb.query.analysis import noted
from profnb.store import Store, remembered
from profnb.store.memory import MEMORY
from profnb.topics.layout.inferred import Places, inferred_places, inferred_stages


def identities(profile: Store) -> pd.DataFrame:
    """The columns of `ranks` that need nothing to be read."""
    frame = pd.DataFrame([rank.describe() for rank in profile.registry])
    return _with_integers(frame, ["device", "recorded_rank"])


def ranks(profile: Store) -> pd.DataFrame:
    """One row per rank: its host, device and file, and its position along `tp`, `pp`, `dp`, `ep` and `cp`.

    Positions come from folder names, the framework's metadata or else who communicates with whom. What none of
    those tells is missing.

    Columns:
        others: as in the table `ranks`.
    """
    places = _places(profile)
    frame = identities(profile).merge(places, on="rank")
    frame.attrs = places.attrs
    return frame


def _recorded_places(profile: Store) -> Places:
    """Each rank's metadata is read once."""

    def read() -> Places:
        return {rank.rank: recorded_place(rank.source) for rank in profile.registry}

    return MEMORY.keep(("recorded places", profile.folder), read, profile.settings)


@remembered
def _places(profile: Store) -> pd.DataFrame:
    places = _recorded_places(profile)
    is_inferred = not any(places.values())
    if is_inferred:
        places = places | inferred_places(profile)
    rows = [{"rank": rank, **place} for rank, place in places.items()]
    frame = _with_integers(pd.DataFrame(rows, columns=["rank", *DIMENSIONS]), list(DIMENSIONS))
    if is_inferred and any(places.values()):
        noted(frame, "The capture records no layout, so it is inferred from who communicates with whom.")
    return frame


def _with_integers(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return frame.astype({name: "Int64" if frame[name].isna().any() else "int64" for name in names})


def same_work(profile: Store) -> pd.Series:
    """For each readable rank, a number that it shares with the ranks that do the same work: its pipeline stage's."""
    return _stages(profile).set_index("rank")["work"]


@remembered
def _stages(profile: Store) -> pd.DataFrame:
    places = _recorded_places(profile)
    stages = {rank: place["pp"] for rank, place in places.items() if "pp" in place}
    if not any(places.values()):
        stages = inferred_stages(profile)
    ranks = profile.pick_ranks(None)
    return pd.DataFrame({"rank": ranks, "work": [stages.get(rank, 0) for rank in ranks]})


def find_rank(profile: Store, **fields: object) -> int:
    """The rank with these values in `run.ranks`, such as `host="node3", device=5`. None or several is an error."""
    return profile.registry.find(**fields).rank
