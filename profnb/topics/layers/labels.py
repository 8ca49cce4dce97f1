"""The microbatch, direction, layer and block of each kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from profnb.formats.llm_names import Role
from profnb.model.layers import BLOCKS, DIRECTIONS
from profnb.topics.layers.passes import Passes
from profnb.topics.layers.sequence import Flags, Ints, Marks, changes, spread
from profnb.topics.layers.structure import Structure

NONE = -1
FORWARD, RECOMPUTE, BACKWARD = (DIRECTIONS.index(name) for name in ("forward", "recompute", "backward"))
ATTENTION, MLP, MOE, EMBEDDING, HEAD, OPTIMIZER, OTHER = (
    BLOCKS.index(name) for name in ("attention", "mlp", "moe", "embedding", "head", "optimizer", "other")
)


@dataclass(frozen=True)
class Labels:
    """One entry for each kernel. `direction` and `block` index `DIRECTIONS` and `BLOCKS`; -1 is none."""

    microbatch: NDArray[np.int32]
    direction: NDArray[np.int8]
    layer: NDArray[np.int32]
    block: NDArray[np.int8]
    draft: Flags

    @classmethod
    def empty(cls, length: int) -> Labels:
        wide, narrow = np.full(length, NONE, np.int32), np.full(length, NONE, np.int8)
        return cls(wide, narrow, wide.copy(), narrow.copy(), np.zeros(length, bool))


def label(structure: Structure) -> Labels:
    """All are none for a model without layers."""
    labels = Labels.empty(len(structure.sequence))
    if not structure.has_layers:
        return labels
    labels.block[:] = OTHER
    _label_forward(labels, structure)
    if structure.trains:
        _label_backward(labels, structure)
        _label_recomputation(labels, structure)
    _label_optimizer(labels, structure)
    return labels


def _label_forward(labels: Labels, structure: Structure) -> None:
    passes, is_main, is_draft = structure.forward, structure.is_main, structure.is_draft
    steps = structure.step[passes.places[passes.start]]
    # A pass that the capture began in lacks its first layers.
    missed = structure.is_cut_off & (np.cumsum(is_main & ~structure.is_cut_off) == 0)
    first_layer = np.where(missed, structure.depth - passes.layers, 0)
    is_kept = is_main | is_draft | structure.is_recomputation
    _paint(labels, passes, is_kept, FORWARD, _count_in_step(is_main, steps), first_layer)

    drafted = passes.places[spread(passes.lead[is_draft], passes.tail[is_draft])[0]]
    labels.draft[drafted] = True
    labels.layer[drafted] = NONE


def _label_backward(labels: Labels, structure: Structure) -> None:
    passes = structure.backward
    is_kept = passes.has_whole_layer
    steps = structure.step[passes.places[passes.start]]
    microbatch = _count_in_step(is_kept[::-1], steps[::-1])[::-1]
    # The last pass, which comes first here, has not reached layer 0 if the capture ended in it.
    first_layer = np.zeros(len(passes), np.int64)
    if len(passes) and passes.embedding[0] == passes.start[0]:
        first_layer[0] = max(0, structure.depth - passes.layers[0])
    _paint(labels, passes, is_kept, BACKWARD, microbatch, first_layer)


def _label_recomputation(labels: Labels, structure: Structure) -> None:
    """Recomputed layers end with the one whose backward kernels come next."""
    passes, chosen = structure.forward, structure.is_recomputation
    in_backward_layer = Marks.where((labels.direction == BACKWARD) & (labels.layer != NONE))
    if not len(in_backward_layer):
        return
    served = np.minimum(in_backward_layer.next(passes.places[passes.start[chosen]]), in_backward_layer.places[-1])
    inner, which = spread(passes.start[chosen], passes.end[chosen])
    at = passes.places[inner]
    first_layer = labels.layer[served] - passes.layers[chosen] + 1
    labels.layer[at] = np.maximum(0, labels.layer[at] + first_layer[which])
    labels.microbatch[at] = labels.microbatch[served][which]
    labels.direction[at] = RECOMPUTE

    # So are lone forward kernels, such as a norm, in the middle of a backward pass.
    lone = np.flatnonzero(~structure.is_backward & (labels.block == OTHER))
    before, after = in_backward_layer.previous(lone), in_backward_layer.next(lone)
    inside = (before >= 0) & (after < len(labels.layer))
    lone, before, after = lone[inside], before[inside], after[inside]
    same_pass = (labels.microbatch[before] == labels.microbatch[after]) & (labels.layer[before] >= labels.layer[after])
    same_pass &= Marks.where(labels.direction == FORWARD).count(before, after) == 0
    lone, after = lone[same_pass], after[same_pass]
    for column in (labels.layer, labels.block, labels.microbatch):
        column[lone] = column[after]
    labels.direction[lone] = RECOMPUTE


def _label_optimizer(labels: Labels, structure: Structure) -> None:
    """What runs after a backward pass and its gradients' communication, if an update is among it."""
    starts = np.flatnonzero(changes(labels.block, structure.step, structure.is_backward))
    ends = np.append(starts[1:], len(labels.block))
    updates = (labels.block[starts] == OTHER) & (structure.sequence.marks(Role.OPTIMIZER).count(starts, ends) > 0)
    computes = Marks.where((structure.sequence.role & (Role.RESIDUAL | Role.TRANSFER)) == 0)
    labels.block[spread(computes.next(starts[updates]), ends[updates])[0]] = OPTIMIZER


def _count_in_step(is_counted: Flags, steps: Ints) -> Ints:
    """For each pass, the number of the last counted pass in its step."""
    so_far = np.cumsum(is_counted)
    opens_step = changes(steps)
    before_step: Ints = (so_far - is_counted)[opens_step][np.cumsum(opens_step) - 1]
    return np.maximum(0, so_far - before_step - 1)


def _paint(labels: Labels, passes: Passes, is_kept: Flags, direction: int, microbatch: Ints, first_layer: Ints) -> None:
    blocks = passes.blocks
    kept, of_pass = is_kept[blocks.pass_number], blocks.pass_number
    kinds = np.where(blocks.is_mixer, ATTENTION, np.where(blocks.is_moe, MOE, MLP))
    inner, which = spread(blocks.start[kept], blocks.end[kept])
    at = passes.places[inner]
    labels.block[at] = kinds[kept].astype(np.int8)[which]
    labels.layer[at] = (blocks.layer + first_layer[of_pass])[kept].astype(np.int32)[which]

    has_head = is_kept & (passes.head >= 0)
    labels.block[passes.places[spread(passes.embedding[is_kept], passes.start[is_kept])[0]]] = EMBEDDING
    labels.block[passes.places[spread(passes.end[has_head], passes.tail[has_head])[0]]] = HEAD

    inner, which = spread(passes.embedding[is_kept], np.where(has_head, passes.tail, passes.end)[is_kept])
    at = passes.places[inner]
    labels.direction[at] = direction
    labels.microbatch[at] = microbatch[is_kept].astype(np.int32)[which]
