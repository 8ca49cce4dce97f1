"""Where training waits for data: loader time and checkpoints per step, and a dataset's lanes laid over them."""

from __future__ import annotations

import math
import numbers
import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from profnb.errors import ProfnbError
from profnb.model.steps import WHOLE_CAPTURE
from profnb.model.units import duration
from profnb.query.analysis import analysis
from profnb.query.arguments import whole
from profnb.query.intervals import Intervals
from profnb.store import RankJob, Selection, Store, remembered, stacked
from profnb.store.registry import Rank

if TYPE_CHECKING:  # the package takes a tenth of start-up time, so it loads once a dataset is given
    from profnb.epochs import Dataset

#: A rank's loader time comes from the first of these that it recorded.
LOADERS = (r"^enumerate\(DataLoader\)", r"(?i)^data_?loader$")
CHECKPOINT = r"(?i:^save_?checkpoint$)|\): _?save_checkpoint$|torch/serialization\.py\(\d+\): save$"
#: What explains at least this much of a slow step's extra time is its cause.
EXPLAINS = 1 / 3
DATA_CAUSES = ("waiting for data", "waiting for a read", "another rank waits for data")
#: What is left when nothing on the ranks that were looked at explains a slow step.
WEAK_CAUSES = ("background load", "other")
OVERLAPS = ("waiting", "blocked", "loading")


@analysis
def loader_time(
    profile: Store,
    dataset: Dataset | None = None,
    ranks: Selection = None,
    steps: Selection = None,
    *,
    epoch: str | int | None = None,
    offset_seconds: float = 0,
    slow: float = 1.2,
) -> pd.DataFrame:
    """Data-loader time and checkpoint pauses, one row per rank and step, and why the slow steps are slow.

    Only the outermost `enumerate(DataLoader)` range counts or, on a rank without one, the MSTX range `dataloader`.
    What happens between two consecutive steps belongs to the later one. A capture without steps is one step, 0.

    Args:
        dataset: a `profnb.epochs.Dataset`, whose lanes are joined on wall-clock time.
        epoch: groups steps by the MSTX range of this name, or by this many steps. By default, by the dataset's
            epochs, or else by a range named `epoch`.
        offset_seconds: added to the dataset's times, if its clock differs from the profile's.
        slow: a step is slow if it takes this many times its rank's median.

    Columns:
        rank, step, epoch: the key, and the step's group.
        start_ns, step_ns, gap_ns: the step, and the time since the one before it ended.
        loader_ns, loader_calls, loader_share: time in the loader, batches, and the share of `step_ns + gap_ns`.
        checkpoint_ns: time in `save_checkpoint` or `torch.save`.
        waiting_ns, blocked_ns: with a dataset, the trainer waited for an epoch to arrive, or to be read.
        loading_ns: with a dataset, any epoch was being read.
        freshness_ns: with a dataset, from the end of the epoch's data time to the step's start.
        excess_ns, is_slow: time beyond the rank's median step.
        cause: for a slow step, waiting for data, waiting for a read, checkpoint, data loader, another rank waits
            for data, another rank's checkpoint, another rank's loader, background load, or other.

    `attrs["notes"]` says so if the dataset's times do not overlap the profile.
    """
    if not (isinstance(slow, numbers.Real) and slow >= 1):
        raise ProfnbError(f"slow={slow!r} is out of range. Give a factor from 1, such as 1.2.")
    chosen, everyone = profile.pick_ranks(ranks), profile.pick_ranks(None)
    frame = _explained(profile, dataset, chosen, epoch, offset_seconds, slow)
    if len(chosen) < len(everyone) and frame["cause"].isin(WEAK_CAUSES).any():  # the cause can lie on another rank
        frame = _explained(profile, dataset, everyone, epoch, offset_seconds, slow)
    wanted = profile.pick_steps(steps)
    is_wanted = frame["rank"].isin(chosen) & (wanted is None or frame["step"].isin(wanted))
    return frame[is_wanted].reset_index(drop=True)


def _explained(
    profile: Store,
    dataset: Dataset | None,
    ranks: list[int],
    epoch: str | int | None,
    offset_seconds: float,
    slow: float,
) -> pd.DataFrame:
    by_count = not isinstance(epoch, str | None)
    frame = _measured(profile, ranks, epoch if isinstance(epoch, str) else "epoch")
    if by_count:
        first = min(profile.step_ids())
        frame["epoch"] = ((frame["step"] - first) // whole(epoch, "epoch", 1)).astype("Int64")
    elif epoch is not None and len(frame) and frame["epoch"].isna().all():
        raise ProfnbError(f"No step lies in an MSTX range named {epoch!r}. Give such a name, or a number of steps.")
    period = frame["step_ns"] + frame["gap_ns"]
    frame.insert(frame.columns.get_loc("checkpoint_ns"), "loader_share", frame["loader_ns"] / period.clip(lower=1))
    notes: list[str] = []
    unprofiled = 0 if dataset is None else _join(profile, frame, dataset, offset_seconds, epoch is None, notes)
    median = period.groupby(frame["rank"]).transform("quantile", 0.5, interpolation="lower")
    frame["excess_ns"], frame["is_slow"] = (period - median).astype("int64"), period > median * slow
    frame["cause"] = _causes(frame, unprofiled)
    frame.attrs = {"notes": notes}
    return frame


@analysis
def epoch_time(profile: Store, dataset: Dataset | None = None, *args: Any, **options: Any) -> pd.DataFrame:
    """`loader_time` added up, one row per rank and epoch.

    Columns:
        first_step, steps, slow_steps: the epoch's first step, its number of steps, and how many of them are slow.
        others: as in `loader_time`.
    """
    return per_epoch(loader_time(profile, dataset, *args, **options))


def per_epoch(steps: pd.DataFrame) -> pd.DataFrame:
    sums = ["step_ns", "gap_ns", "loader_ns", "checkpoint_ns", *(f"{s}_ns" for s in OVERLAPS if f"{s}_ns" in steps)]
    counts = {"first_step": ("step", "min"), "steps": ("step", "size"), "slow_steps": ("is_slow", "sum")}
    frame = steps.groupby(["rank", "epoch"], dropna=False).agg(**counts, **{name: (name, "sum") for name in sums})
    frame["loader_share"] = frame["loader_ns"] / (frame["step_ns"] + frame["gap_ns"]).clip(lower=1)
    return frame.reset_index()


def shifted_lanes(dataset: Dataset, offset_seconds: float = 0) -> pd.DataFrame:
    """A dataset's lanes on the profile's clock."""
    from profnb.epochs import Dataset

    if not isinstance(dataset, Dataset):
        raise ProfnbError(f"dataset is a {type(dataset).__name__}. Give a profnb.epochs.Dataset, or leave it out.")
    if not (isinstance(offset_seconds, numbers.Real) and math.fabs(offset_seconds) < 2e9):
        raise ProfnbError(f"offset_seconds={offset_seconds!r} is not a number of seconds.")
    lanes = dataset.lanes()
    return lanes.assign(start_ns=lanes["start_ns"] + round(float(offset_seconds) * 1e9))


@remembered
def _measured(profile: Store, ranks: list[int], epoch_range: str) -> pd.DataFrame:
    steps = stacked(profile.per_rank(_measure, epoch_range, ranks=ranks, label="Reading loader ranges"))
    return steps.to_pandas().astype({"epoch": "Int64"})


def _measure(job: RankJob, epoch_range: str) -> pa.Table:
    numbered = rf"^{re.escape(epoch_range)}([ _#:=-]*\d+)?$"
    wanted = "|".join(f"(?:{pattern})" for pattern in (*LOADERS, CHECKPOINT, numbered))

    ranges = " UNION ALL ".join(f"FROM ({job.named(table, wanted)})" for table in ("host_op", "mstx"))
    rows = job.shared(f"""FROM (
        SELECT rank, name, start_ns, coalesce(dur_ns, 0) AS dur_ns, NULL::BIGINT AS step FROM ({ranges})
        UNION ALL SELECT rank, NULL, start_ns, dur_ns, step FROM step WHERE found_by <> '{WHOLE_CAPTURE}')
        WHERE start_ns NOT NULL ORDER BY start_ns""")
    return _per_step(job.rank, rows, numbered)


def _per_step(rank: Rank, rows: pa.Table, numbered: str) -> pa.Table:
    """`rows` are a rank's steps and named ranges, by start. `numbered` matches the name of an epoch."""

    def matching(pattern: str) -> pa.Table:
        return rows.filter(pc.match_substring_regex(rows["name"], pattern))

    steps = rows.filter(rows["step"].is_valid())
    ids, starts, lengths = (steps[name].to_numpy() for name in ("step", "start_ns", "dur_ns"))
    if not len(steps) and len(rows):
        found, source = Intervals.of(rows), rank.source
        begin = found.starts.min(initial=source.start_ns or rows["start_ns"][0].as_py())
        ids, starts = np.array([0]), np.array([begin])
        lengths = found.ends.max(initial=source.end_ns or begin) - starts
    ends = starts + lengths
    gaps = np.zeros_like(starts)
    gaps[1:] = np.where(np.diff(ids) == 1, np.maximum(starts[1:] - ends[:-1], 0), 0)
    loader = Intervals.of(next((found for found in map(matching, LOADERS) if len(found)), rows[:0]))
    epochs = matching(numbered)
    begins, first = np.unique(epochs["start_ns"].to_numpy(), return_index=True)
    spans = epochs["dur_ns"].to_numpy()[first]
    until = np.where(spans > 0, begins + spans, np.iinfo(np.int64).max)  # a marker lasts until the next
    group = np.searchsorted(begins, starts + lengths // 2, "right") - 1
    return pa.table(
        {
            "step": ids.astype(np.int64),
            "epoch": pa.array(group, pa.int64(), mask=starts + lengths // 2 >= np.r_[until, 0][group]),
            "start_ns": starts,
            "step_ns": lengths,
            "gap_ns": gaps,
            "loader_ns": loader.covered(starts - gaps, ends),
            "loader_calls": np.searchsorted(loader.starts, ends) - np.searchsorted(loader.starts, starts - gaps),
            "checkpoint_ns": Intervals.of(matching(CHECKPOINT)).covered(starts - gaps, ends),
        }
    )


def _join(
    profile: Store, frame: pd.DataFrame, dataset: Dataset, offset_seconds: float, regroup: bool, notes: list[str]
) -> Any:
    """Adds each step's overlap with its own worker's lanes. Returns its overlap with other workers' waiting."""
    from profnb.epochs.history import TRAINER_STATES

    lanes = shifted_lanes(dataset, offset_seconds).sort_values("start_ns")
    lane_starts, lane_epochs = lanes["start_ns"].to_numpy(), lanes["epoch"].to_numpy()
    lane_ends, states = lane_starts + lanes["dur_ns"].to_numpy(), lanes["state"].to_numpy("U8")
    starts = (frame["start_ns"] - frame["gap_ns"]).to_numpy()
    ends = (frame["start_ns"] + frame["step_ns"]).to_numpy()
    overlaps = {state: np.zeros(len(frame), np.int64) for state in OVERLAPS}
    epochs = np.zeros(len(frame), np.int64)

    def union(rows: Any) -> Intervals:
        return Intervals.union(lane_starts[rows], lane_ends[rows])

    by_worker = lanes.groupby("rank").indices
    same_numbering = not by_worker.keys().isdisjoint(profile.pick_ranks(None))
    for rank, at in frame.groupby("rank").indices.items():
        own = by_worker.get(rank, np.arange(len(lanes)))
        if rank in by_worker or not same_numbering:  # otherwise only the epoch is taken from the other workers
            spans = {state: union(own[states[own] == state]) for state in OVERLAPS}
            spans["blocked"] -= spans["waiting"]  # with several sources both can hold at once
            for state, covered in spans.items():
                overlaps[state][at] = covered.covered(starts[at], ends[at])
        trainer, middles = own[np.isin(states[own], TRAINER_STATES)], starts[at] + (ends[at] - starts[at]) // 2
        latest = np.searchsorted(lane_starts[trainer], middles, "right") - 1
        inside = middles < np.r_[np.maximum.accumulate(lane_ends[trainer]), 0][latest]
        epochs[at] = np.where(inside, np.r_[lane_epochs[trainer], 0][latest], 0)
    for state, overlap in overlaps.items():
        frame[f"{state}_ns"] = overlap
    data_epoch = pd.Series(epochs, dtype="Int64").where(epochs > 0)
    frame["freshness_ns"] = frame["start_ns"] - (data_epoch + dataset.schedule.epoch_seconds) * 10**9
    if regroup and epochs.any():
        frame["epoch"] = data_epoch
    if lanes.empty:
        notes.append("The dataset has no events. Give the trainer log=path, and read it here with dataset.watch(path).")
    elif len(frame) and not union(slice(None)).covered(starts, ends).any():
        apart = int(starts.min() - lane_starts.min())
        notes.append(
            f"Nothing in the dataset's log overlaps the profile: the log begins {duration(abs(apart))} "
            f"{'before' if apart > 0 else 'after'} it. If only their clocks differ, set offset_seconds."
        )
    unprofiled = ~lanes["rank"].isin(frame["rank"].unique()).to_numpy() & np.isin(states, ("waiting", "blocked"))
    return union(unprofiled).covered(starts, ends)


def _causes(frame: pd.DataFrame, unprofiled: Any) -> pd.Series:
    if frame.empty:
        return pd.Series([], dtype="string")
    waiting, blocked, loading = (frame.get(f"{state}_ns", frame["step_ns"] * 0) for state in OVERLAPS)
    loader = frame["loader_ns"] - frame.groupby("rank")["loader_ns"].transform("quantile", 0.5, interpolation="lower")
    enough = frame["excess_ns"] * EXPLAINS

    def anywhere(times: pd.Series) -> pd.Series:
        return times.groupby(frame["step"]).transform("max")

    stalled = (waiting + blocked >= enough) & (waiting + blocked >= frame["checkpoint_ns"])
    conditions = {
        DATA_CAUSES[0]: stalled & (waiting >= blocked),
        DATA_CAUSES[1]: stalled,
        "checkpoint": (frame["checkpoint_ns"] >= enough) & (frame["checkpoint_ns"] >= loader),
        "data loader": loader >= enough,
        DATA_CAUSES[2]: np.maximum(anywhere(waiting + blocked), unprofiled) >= enough,
        "another rank's checkpoint": anywhere(frame["checkpoint_ns"]) >= enough,
        "another rank's loader": anywhere(loader) >= enough,
        WEAK_CAUSES[0]: loading >= enough,
    }
    names = pd.array([*conditions, WEAK_CAUSES[1]], dtype="string")
    picked = np.select(list(conditions.values()), range(len(conditions)), len(conditions))
    return pd.Series(names.take(picked)).where(frame["is_slow"])
