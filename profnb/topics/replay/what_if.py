"""The step that a change would give, from the words in which a user describes the change."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from profnb.errors import ProfnbError
from profnb.model.diagnosis import CAUSES
from profnb.query.analysis import analysis, noted
from profnb.query.arguments import whole
from profnb.store import Selection, Store, remembered
from profnb.topics.replay.change import Change
from profnb.topics.replay.links import link_factors
from profnb.topics.replay.longest import Floats, Mask
from profnb.topics.replay.records import COMPUTE
from profnb.topics.replay.replay import Replay

Factors = float | Mapping[Any, float] | None
MOST_FACTOR = 1000
#: As a key among factors: everything of that argument.
ALL = "all"
DIMENSIONS = ("tp", "cp", "dp", "pp")


@analysis
@remembered
def what_if(
    store: Store,
    ops: Factors = None,
    comm: Factors = None,
    idle: Factors = None,
    even: bool | str = False,
    only: Selection = None,
    steps: Selection = None,
) -> pd.DataFrame:
    """Each step, replayed with changes. A factor of 0.5 halves a time, 0 removes it and 2 doubles it.

    Args:
        ops: a factor on the time of all kernels, or a dict by type, name or block.
        comm: a factor on transfer time, or a dict by type, parallel dimension or link, such as `(0, 1)` from rank 0
            to rank 1. Waiting follows from the replay.
        idle: a factor on the time in which the device runs nothing, or a dict by the causes of `idle_gaps`.
        even: True gives each kernel the mean time of its name and shapes, over all ranks and steps. A dimension such
            as `"pp"` gives the ranks along it equal kernel time in all. Factors apply first.
        only: the ranks that change, such as `3` or `"pp=1"`.
        steps: the steps to replay. A long capture is judged on a sample, which the notes state.

    Columns:
        step: the key.
        step_ns: the length of its critical path as recorded.
        predicted_ns: its length with the changes.
        low_ns, high_ns: the range over other readings of what the capture leaves open, with a margin for noise.
    """
    replay = Replay.of(store, steps)
    return noted(replay.predict(described(replay, ops, comm, idle, even, only)), *replay.notes)


def described(
    replay: Replay,
    ops: Factors = None,
    comm: Factors = None,
    idle: Factors = None,
    even: bool | str = False,
    only: Selection = None,
) -> Change:
    """The change that the arguments of `what_if` describe."""
    ranks = None if only is None else replay.store.pick_ranks(only)
    rank = replay.work["rank"].to_numpy()
    applies = np.isin(rank, replay.ranks if ranks is None else ranks)
    by_label = np.append(_kernel_factors(replay, ops), 1)
    factors = np.where(applies, by_label[replay.work["label"].to_numpy()], 1.0)
    known = replay.records.ops
    # A transfer is one for all that take part in it.
    involved = known["collective"].isin(known["collective"][applies[known.index]])
    factors[known.index] = np.where(involved, _transfer_factors(replay, comm), 1)
    if even not in (False, None, ""):
        factors *= np.where(applies, _evening(replay, even, replay.time_ns * factors), 1)
    change = replay.change_idle(_idle_factors(idle), ranks)
    return replace(change, work=factors, is_local=ranks is not None)


def by_key(factors: Factors, argument: str) -> dict[Any, float]:
    """An argument's factors, checked."""
    if isinstance(factors, Mapping | pd.Series):
        return {key: _factor(value, f"{argument}[{key!r}]") for key, value in factors.items()}
    return {} if factors is None else {ALL: _factor(factors, argument)}


def _factor(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= MOST_FACTOR:
        raise ProfnbError(
            f"{what} is {value!r}. Give a factor on the time from 0 to {MOST_FACTOR}: 0.5 halves it, and 0 removes it."
        )
    return float(value)


def _unknown(argument: str, key: Any, what: str, known: Iterable[str]) -> ProfnbError:
    names = list(dict.fromkeys(known))
    by_case = {name.lower(): name for name in names}
    wanted = str(key).lower()
    close = [*difflib.get_close_matches(wanted, by_case, 3), *(name for name in by_case if wanted in name)]
    shown = [by_case[name] for name in dict.fromkeys(close)][:5] or names[:12]
    hint = f"Try {', '.join(repr(name[:80]) for name in shown)}." if shown else "They have none."
    return ProfnbError(f"{argument} has {key!r}, which is no {what} in these steps. {hint}")


def _kernel_factors(replay: Replay, ops: Factors) -> Floats:
    """A factor for each label. Where several keys fit a kernel, their factors multiply."""
    labels = replay.records.labels[["op_type", "block", "name"]]
    factors = np.ones(len(labels))
    for key, factor in by_key(ops, "ops").items():
        fits = (labels.isin([key]).any(axis=1).to_numpy() & isinstance(key, str)) | (key == ALL)
        if key != ALL and not fits.any():
            if _ops_named(replay, key).any():
                raise ProfnbError(f"ops has {key!r}, which communicates. Give it as comm={{{key!r}: {factor:g}}}.")
            known = pd.concat([labels[column] for column in labels]).dropna()
            raise _unknown("ops", key, "type, name or block of a kernel", known)
        factors[fits] *= factor
    return factors


def _ops_named(replay: Replay, key: Any) -> Mask:
    """Types may be spelled in any way: `allReduce`, `all_reduce` and `hcom_allReduce_` are the same."""
    ops, text = replay.records.ops, str(key)
    plain = re.sub("^hcom|^hccl|_", "", text.lower()).replace("recv", "receive")
    # `dp` also stands for a joint dimension such as `dp_cp`.
    in_dimension = (ops["dimension"] == text) | ops["dimension"].str.startswith(f"{text}_")
    return ((ops["plain_type"] == plain) | in_dimension | (ops["name"] == text)).to_numpy(bool, na_value=False)


def _transfer_factors(replay: Replay, comm: Factors) -> Floats:
    ops = replay.records.ops
    factors = np.ones(len(ops))
    for key, factor in by_key(comm, "comm").items():
        if key == ALL:
            factors *= factor
        elif isinstance(key, tuple):
            factors *= _link_factors(replay, key, factor)
        elif (fits := _ops_named(replay, key)).any():
            factors[fits] *= factor
        else:
            known = pd.concat([ops["op_type"], ops["dimension"]]).dropna()
            raise _unknown("comm", key, "type or dimension of a communication op", known)
    return factors


def _link_factors(replay: Replay, link: tuple[Any, ...], factor: float) -> Floats:
    if len(link) != 2:
        raise ProfnbError(f"comm has {link!r}. Give a link as two ranks, the sender first: (0, 1).")
    src_rank, dst_rank = (whole(rank, "A link's rank", 0) for rank in link)
    return link_factors(replay.store, replay.ops, src_rank, dst_rank, factor)


def _idle_factors(idle: Factors) -> dict[str, float]:
    factors = by_key(idle, "idle")
    for_all = factors.pop(ALL, 1.0)
    for cause in factors:
        if cause not in CAUSES:
            raise ProfnbError(f"idle has {cause!r}, which is no cause of idle time. Use one of: {', '.join(CAUSES)}.")
    combined = {cause: for_all * factors.get(cause, 1.0) for cause in CAUSES}
    return {cause: factor for cause, factor in combined.items() if factor != 1}


def _evening(replay: Replay, even: Any, time_ns: Floats) -> Floats:
    """The factor that brings each kernel's time to the mean."""
    is_kernel = replay.work["kind"].to_numpy() == COMPUTE
    own = time_ns[is_kernel]
    if even is True:
        kinds = replay.records.labels.groupby(["name", "input_shapes"], dropna=False).ngroup().to_numpy()
        kind = kinds[replay.work["label"].to_numpy()[is_kernel]]
        wanted = (np.bincount(kind, own) / np.bincount(kind))[kind]
    else:
        rank = np.searchsorted(replay.ranks, replay.work["rank"].to_numpy()[is_kernel])
        totals, line = np.bincount(rank, own, len(replay.ranks)), _lines_along(replay, even)
        means = (np.bincount(line, totals) / np.bincount(line))[line]
        own, wanted = totals[rank], means[rank]
    factors = np.ones(len(time_ns))
    factors[is_kernel] = np.divide(wanted, own, out=np.ones(len(own)), where=own > 0)
    return factors


def dimensions(replay: Replay) -> list[str]:
    """The parallel dimensions along which the replayed ranks differ."""
    layout = _layout(replay)
    return [name for name in layout if layout[name].nunique() > 1]


def _layout(replay: Replay) -> pd.DataFrame:
    ranks = replay.store.query("FROM ranks").set_index("rank").loc[replay.ranks]
    return ranks[[name for name in (*DIMENSIONS, "ep") if name in ranks]].dropna(axis=1)


def _lines_along(replay: Replay, dimension: Any) -> np.ndarray:
    """For each rank, a number that it shares with the ranks that differ from it only in this dimension."""
    layout = _layout(replay)
    if not isinstance(dimension, str) or dimension not in layout:
        known = ", ".join(map(repr, dimensions(replay)))
        hint = f"Use True or one of {known}." if known else "The capture records no parallel layout; use even=True."
        raise ProfnbError(f"even={dimension!r} is no parallel dimension of this job. {hint}")
    # Expert groups are cut out of the other dimensions, within a pipeline stage.
    others = [name for name in (["pp"] if dimension == "ep" else DIMENSIONS) if name in layout and name != dimension]
    return layout.groupby(others).ngroup().to_numpy() if others else np.zeros(len(layout), np.intp)
