"""Passes, layers and blocks in kernels that run in forward order. A backward pass, reversed, is such an order.

A layer is a block that mixes tokens (attention), then a feed-forward block (MLP or experts). Landmarks are the
kernels whose names put them in one of the two. Where one side comes round again and the other has no landmark,
the norms and matmuls in between show it. Kernels that do not come round with the layers separate the passes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from profnb.formats.llm_names import Role
from profnb.topics.layers.sequence import Flags, Ints, Marks, Sequence, changes, spread

#: A block that has no landmark has two projections, and the block before it closes with a third.
MATMULS_AROUND_BLOCK = 3
#: A kernel that comes round within this many blocks is part of a hybrid model's pattern of layers.
LONGEST_PATTERN = 16
#: So many kernels that do not come round, between two layers, are a head and the next pass's preparation.
STRANGERS_BETWEEN_PASSES = 5
#: Casts, masks and dropout keep a softmax about this many kernels from its matmul.
NEAR = 4


@dataclass(frozen=True)
class Blocks:
    """One entry for each block, in order."""

    start: Ints
    end: Ints
    is_mixer: Flags
    is_moe: Flags
    opens_pass: Flags

    @property
    def pass_number(self) -> Ints:
        return np.cumsum(self.opens_pass) - 1

    @property
    def layer(self) -> Ints:
        """Counted from 0 in each pass."""
        count = np.cumsum(self.is_mixer | self.opens_pass)
        return count - count[self.opens_pass][self.pass_number]


@dataclass(frozen=True)
class _Landmarks:
    at: Ints
    is_mixer: Flags

    def room(self, breaks: Marks, length: int) -> tuple[Ints, Ints, Flags, Flags]:
        """How far the kernels around each reach, up to a break or landmark, and whether it opens or closes a pass."""
        before, after = np.append(-1, self.at[:-1]), np.append(self.at[1:], length)
        break_before, break_after = breaks.previous(self.at + 1), breaks.next(self.at + 1)
        opens, closes = break_before > before, break_after <= after
        return np.maximum(before + 1, break_before), np.minimum(after, break_after), opens, closes


def find_blocks(sequence: Sequence, cuts: Marks, *, backward: bool = False) -> Blocks:
    """No pass goes across one of `cuts`, which include place 0."""
    landmarks = _named_landmarks(sequence, cuts)
    if not len(landmarks.at):
        nowhere, none = np.zeros(0, np.int64), np.zeros(0, bool)
        return Blocks(nowhere, nowhere, none, none, none)
    openers = _opening_norms(sequence, landmarks)
    breaks = Marks(np.union1d(cuts.places, _breaks(sequence, landmarks)), len(sequence))
    landmarks = _with_unnamed_blocks(sequence, landmarks, breaks, openers)

    low, high, opens, closes = landmarks.room(breaks, len(sequence))
    first = np.flatnonzero(opens | changes(landmarks.is_mixer))
    last = np.append(first[1:], len(landmarks.at)) - 1
    is_mixer, opens, closes = landmarks.is_mixer[first], opens[first], closes[last]
    first_at, last_at, low, high = landmarks.at[first], landmarks.at[last], low[first], high[last]

    # Without a norm to go by, a block ends with its last projection and the additions that follow.
    projection = sequence.marks(Role.MATMUL).next(last_at + 1, skip=int(backward))  # a gradient takes two
    is_open = (projection < high) & ~sequence.has(last_at, Role.MOE)
    finished = np.where(is_open, projection, last_at) + 1
    for _ in range(0 if backward else 2):
        finished += (finished < high) & sequence.has(finished, Role.RESIDUAL)

    # Attention has norms inside, so its own is the first; a feed-forward block's is the last.
    norm = np.where(is_mixer, openers.next(low), openers.previous(first_at))
    norm[is_mixer & (sequence.marks(Role.MATMUL).next(norm) > first_at)] = -1  # that of queries or keys
    first_projection = np.minimum(sequence.marks(Role.MATMUL).next(low), first_at)
    otherwise = np.where(opens, first_projection, np.roll(finished, 1))
    start = np.where((low <= norm) & (norm < first_at), norm, otherwise)

    final_norm = openers.next(last_at + 1)
    end = np.where(closes, np.where(final_norm < high, final_norm, finished), np.roll(start, -1))
    return Blocks(start, end, is_mixer, sequence.marks(Role.MOE).count(start, end) > 0, opens)


def with_unfused_attention(sequence: Sequence) -> Sequence:
    """Where no kernel is named attention, a softmax that goes straight into two more matmuls is."""
    at, matmuls = sequence.marks(Role.SOFTMAX).places, sequence.marks(Role.MATMUL)
    if not len(at) or len(sequence.marks(Role.ATTENTION)):
        return sequence
    norms = sequence.marks(Role.NORM)
    # A router's softmax follows a single matmul, and the choice of experts follows it.
    reach = np.where(matmuls.count(norms.previous(at), at) >= 2, 2 * NEAR, NEAR)
    is_used = (matmuls.next(at) - at <= reach) & (at - matmuls.previous(at) <= 2 * NEAR)
    role = sequence.role.copy()
    role[at[is_used & (matmuls.count(at, norms.next(at)) >= 2)]] |= Role.ATTENTION
    return replace(sequence, role=role)


def _named_landmarks(sequence: Sequence, cuts: Marks) -> _Landmarks:
    at = sequence.marks(Role.MIXER | Role.FEED_FORWARD).places
    matmuls, mixers = sequence.marks(Role.MATMUL), sequence.marks(Role.MIXER)

    # An activation that no projection separates from attention is one of attention's gates.
    gates = at[(sequence.role[at] & (Role.ACTIVATION | Role.MATMUL | Role.IN_MODULE)) == Role.ACTIVATION]
    gates = gates[(mixers.previous(gates) > matmuls.previous(gates)) | (mixers.next(gates) < matmuls.next(gates))]
    # Before a pass's first projection, kernels only prepare its inputs.
    begun = np.union1d(cuts.places, sequence.marks(Role.OUTPUT).places)
    preparing, _ = spread(begun, np.minimum(matmuls.next(begun), np.append(begun[1:], len(sequence))))
    preparing = preparing[~sequence.has(preparing, Role.ATTENTION | Role.IN_MODULE)]

    is_landmark = np.ones(len(sequence), bool)
    is_landmark[gates] = is_landmark[preparing] = False
    at = at[is_landmark[at]]
    return _Landmarks(at, sequence.has(at, Role.MIXER))


def _opening_norms(sequence: Sequence, landmarks: _Landmarks) -> Marks:
    """The norms whose result goes into a projection, and not into another norm."""
    norms = sequence.marks(Role.NORM)
    at = norms.places
    used_at = np.minimum(sequence.marks(Role.MATMUL).next(at), Marks(landmarks.at, len(sequence)).next(at))
    return Marks(at[used_at < norms.next(at + 1)], len(sequence))


def _breaks(sequence: Sequence, landmarks: _Landmarks) -> Ints:
    """Kernels that stand between two passes."""
    matmuls, norms = sequence.marks(Role.MATMUL), sequence.marks(Role.NORM)
    marks = Marks(landmarks.at, len(sequence))

    def between_layers(at: Ints) -> Ints:
        before, after = marks.previous(at), marks.next(at)
        is_finished = ~sequence.has(before, Role.MIXER) | (matmuls.count(before, at) >= MATMULS_AROUND_BLOCK)
        is_ahead = ~sequence.has(after, Role.FEED_FORWARD) | (matmuls.count(at, after) >= MATMULS_AROUND_BLOCK)
        return at[is_finished & is_ahead & (after != at)]

    others = np.flatnonzero((sequence.role & (Role.MATMUL | Role.NORM | Role.MIXER | Role.FEED_FORWARD)) == 0)
    comes_round_in = _blocks_to_namesake(sequence, landmarks, others)

    lookups = sequence.marks(Role.GATHER | Role.EMBEDDING).places
    lookups = lookups[matmuls.next(lookups) <= marks.next(lookups)]  # later ones fetch rotary angles
    outputs = sequence.marks(Role.OUTPUT).places  # those after a head; a quantisation may look for a maximum too
    outputs = outputs[matmuls.previous(outputs) > np.maximum(norms.previous(outputs), marks.previous(outputs))]
    certain = [outputs, sequence.marks(Role.OPTIMIZER).places, lookups[sequence.has(lookups, Role.EMBEDDING)]]
    lookups = lookups[(norms.next(lookups) < matmuls.next(lookups)) | (len(norms) == 0)]
    likely = np.union1d(lookups, sequence.marks(Role.TRANSFER).places)
    likely = np.intersect1d(likely, others[comes_round_in > 2])  # not those that the next layer has too

    strangers = others[comes_round_in > LONGEST_PATTERN]
    before, after = marks.previous(strangers), marks.next(strangers)
    follow_head = (matmuls.count(before, strangers) >= 2) & (matmuls.next(strangers) <= after)
    strangers, before, after = strangers[follow_head], before[follow_head], after[follow_head]
    are_many = Marks(strangers, len(sequence)).count(before, after) >= STRANGERS_BETWEEN_PASSES
    return between_layers(np.concatenate([*certain, likely, strangers[are_many]]))


def _blocks_to_namesake(sequence: Sequence, landmarks: _Landmarks, at: Ints) -> Ints:
    """For each of these kernels, how many blocks away the nearest one of its name in another block is."""
    projections = sequence.marks(Role.MATMUL).count(np.append(0, landmarks.at[:-1]), landmarks.at)
    new_blocks = np.where(changes(landmarks.is_mixer), 1, 2 * (projections > MATMULS_AROUND_BLOCK))  # one unnamed
    block = np.append(0, np.cumsum(new_blocks))[landmarks.at.searchsorted(at)]

    order = np.argsort(sequence.token[at], kind="stable")
    token, block = sequence.token[at][order], block[order]
    is_first = changes(token, block)
    never = len(sequence) + LONGEST_PATTERN
    apart = np.where(changes(token[is_first])[1:], never, np.diff(block[is_first]))
    nearest = np.minimum(np.append(never, apart), np.append(apart, never))
    distances = np.empty(len(at), np.int64)
    distances[order] = nearest[np.cumsum(is_first) - 1]
    return distances


def _with_unnamed_blocks(sequence: Sequence, landmarks: _Landmarks, breaks: Marks, openers: Marks) -> _Landmarks:
    """Adds the first projection of each block that has no landmark, such as an unknown kind of attention."""
    matmuls, norms = sequence.marks(Role.MATMUL), sequence.marks(Role.NORM)
    at, is_mixer = landmarks.at, landmarks.is_mixer
    low, high, opens, closes = landmarks.room(breaks, len(sequence))

    lacks_mixer = ~is_mixer & (opens | ~np.roll(is_mixer, 1)) & (matmuls.count(low, at) >= 2)
    its_norm, next_norm = openers.next(low[lacks_mixer]), openers.previous(at[lacks_mixer])
    mixers = matmuls.next(its_norm[matmuls.count(its_norm, next_norm) >= 2])

    lacks_mlp = sequence.has(at, Role.ATTENTION) & (closes | np.roll(is_mixer, -1))
    projection, high, closes = matmuls.next(at[lacks_mlp] + 1), high[lacks_mlp], closes[lacks_mlp]
    if len(norms):
        its_norm = openers.next(projection)
        next_norm = np.minimum(norms.next(its_norm + 1), high)
        is_there = (matmuls.count(its_norm, next_norm) >= 2) & (closes | (next_norm < high))
        mlps = matmuls.next(its_norm[is_there])
    else:
        mlps = matmuls.next(projection[matmuls.count(projection, high) >= MATMULS_AROUND_BLOCK + ~closes] + 1)

    at = np.concatenate([at, mixers, mlps])
    is_mixer = np.concatenate([is_mixer, np.ones(len(mixers), bool), np.zeros(len(mlps), bool)])
    order = np.argsort(at, kind="stable")
    return _Landmarks(at[order], is_mixer[order])
