"""Steps from what repeats in the order of kernels. Each result gives the steps' first places, then the last's end."""

from __future__ import annotations

import numpy as np
import pandas as pd

from profnb.formats.llm_names import Role
from profnb.topics.layers.sequence import Flags, Ints, Sequence
from profnb.topics.layers.structure import Structure

#: Fewer kernels than this, over and over, are a benchmark's loop.
SHORTEST_STEP = 4
FEWEST_REPEATS = 3
#: The share of their kernels by which the steps may differ, and the share of the capture that they must hold.
TOLERANCE, LEAST_COVERED = 0.02, 0.7
MOST_CANDIDATES = 24


def model_steps(structure: Structure) -> Ints | None:
    """A transformer's steps: a pass with its head and drafts or, in training, all up to the optimizer's update."""
    main = np.flatnonzero(structure.is_main)
    if not len(main):
        return None
    bounds, is_whole = (_training_steps if structure.trains else _serving_steps)(structure, main)
    whole = np.flatnonzero(is_whole)
    return bounds[whole[0] : whole[-1] + 2] if len(whole) else None


def _serving_steps(structure: Structure, main: Ints) -> tuple[Ints, Flags]:
    passes, is_cut_off = structure.forward, structure.is_cut_off[main]
    # A pass of another depth, such as an image encoder's, belongs with the one that follows.
    ends_step = (passes.layers[main] == structure.depth) | is_cut_off
    opens = np.append(True, ends_step[:-1])
    bounds = np.append(passes.places[passes.lead[main][opens]], len(structure.sequence))

    # No more kernels follow the last step's sampling than follow the others'. The rest prepare a further step.
    sampled = structure.sequence.marks(Role.OUTPUT).previous(bounds[1:])
    if len(sampled) > 1 and (sampled > bounds[:-1]).all():
        bounds[-1] = min(bounds[-1], sampled[-1] + (bounds[1:] - sampled)[:-1].max())
    return bounds, ~is_cut_off[opens]


def _training_steps(structure: Structure, main: Ints) -> tuple[Ints, Flags]:
    passes, updates = structure.forward, structure.sequence.marks(Role.OPTIMIZER)
    starts = passes.places[passes.start[main]]
    opens = np.append(True, updates.count(starts[:-1], starts[1:]) > 0)
    bounds = np.append(passes.places[passes.lead[main][opens]], len(structure.sequence))
    is_whole = updates.count(starts[opens], bounds[1:]) > 0

    microbatches = np.diff(np.append(np.flatnonzero(opens), len(main)))
    has_fewer = is_whole[1:].any() and microbatches[0] < microbatches[1:][is_whole[1:]].min()
    began_earlier = structure.is_backward[: bounds[0]].any() and not updates.count(0, starts[0])
    is_whole[0] &= not (structure.is_cut_off[main[0]] or began_earlier or has_fewer)
    return bounds, is_whole


def repeating_steps(sequence: Sequence) -> Ints | None:
    """The shortest stretch of kernels that repeats throughout the capture."""
    if len(sequence) < SHORTEST_STEP * FEWEST_REPEATS:
        return None
    # A step may have no kernel that it runs just once, but two kernels that follow each other just once.
    token = sequence.token.astype(np.int64)
    pair, _ = pd.factorize(token[:-1] * (token.max() + 1) + token[1:])
    counts = np.bincount(pair)
    frequencies, examples, kinds = np.unique(counts, return_index=True, return_counts=True)
    is_possible = (frequencies >= FEWEST_REPEATS - 1) & (frequencies * SHORTEST_STEP <= len(sequence))
    likeliest = np.flatnonzero(is_possible)[np.argsort(-kinds[is_possible], kind="stable")[:MOST_CANDIDATES]]
    for candidate in np.sort(likeliest)[::-1]:
        marks = np.flatnonzero(pair == examples[candidate])
        if _are_steps(sequence, marks) and not _are_layers(sequence, marks):
            bounds = _bounds(sequence, marks)
            if len(bounds) > FEWEST_REPEATS:
                return bounds
    return None


def _are_steps(sequence: Sequence, marks: Ints) -> bool:
    lengths = np.diff(marks)
    usual = int(np.median(lengths))
    settled = lengths[1:] if len(lengths) > FEWEST_REPEATS else lengths  # the first step may warm up
    updates = sequence.marks(Role.OPTIMIZER)
    return bool(
        usual >= SHORTEST_STEP
        and np.abs(settled - usual).sum() <= TOLERANCE * settled.sum()
        and (len(marks) + 1) * usual >= LEAST_COVERED * len(sequence)
        and (not len(updates) or updates.count(marks[:-1], marks[1:]).all())  # or else they are microbatches
    )


def _bounds(sequence: Sequence, marks: Ints) -> Ints:
    """The marks, moved back to where steps begin, with the steps at either end that fit."""
    usual = int(np.median(np.diff(marks)))
    if (marks[0] + len(sequence) - marks[-1]) % usual == 0:
        shift = marks[0] % usual  # the capture holds whole steps
    else:
        pause_ns = np.median(sequence.pause_ns[marks[1:50, None] - np.arange(min(usual, marks[1]))], axis=0)
        shift = int(np.argmax(pause_ns))
    bounds = np.concatenate([[marks[0] - usual], marks, marks[-1] + usual * np.arange(1, 3)]) - shift
    slack = TOLERANCE * usual
    bounds = bounds[(bounds >= -slack) & (bounds <= len(sequence) + slack)]
    return np.clip(bounds, 0, len(sequence))


def _are_layers(sequence: Sequence, marks: Ints) -> bool:
    """Layers have other kernels both before and after them, and neither a loss nor an update among them."""
    if sequence.marks(Role.OUTPUT | Role.OPTIMIZER).count(marks[0], marks[-1]):
        return False
    inside = np.unique(sequence.token[marks[0] : marks[-1]])
    return not any(np.isin(part, inside).all() for part in (sequence.token[: marks[0]], sequence.token[marks[-1] :]))
