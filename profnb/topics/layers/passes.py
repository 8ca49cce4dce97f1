"""Runs of layers in one direction, with the embedding before them and the head after."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from profnb.formats.llm_names import Role
from profnb.topics.layers.blocks import Blocks, find_blocks
from profnb.topics.layers.sequence import Flags, Ints, Marks, Sequence


@dataclass(frozen=True)
class Passes:
    """One entry for each pass. Its parts are `lead` to `embedding` to `start` (the layers) to `end` to `tail`."""

    places: Ints  # where the kernels that the passes are made of stand in the rank's whole sequence
    blocks: Blocks
    lead: Ints
    embedding: Ints
    start: Ints
    end: Ints
    tail: Ints
    head: Ints  # the projection to the vocabulary, or -1
    layers: Ints
    has_whole_layer: Flags

    def __len__(self) -> int:
        return len(self.start)


def find_passes(whole: Sequence, places: Ints, is_cut: Flags, *, backward: bool = False) -> Passes:
    """The passes in the kernels at `places`. `is_cut` is true for those that cannot continue a pass."""
    sequence = whole if len(places) == len(whole) and not backward else whole.take(places)
    cuts = Marks.where(is_cut)
    blocks = find_blocks(sequence, cuts, backward=backward)
    first = np.flatnonzero(blocks.opens_pass)
    last = np.append(first[1:], len(blocks.start))[: len(first)] - 1
    start, end = blocks.start[first], blocks.end[last]
    previous_end, next_start = np.append(0, end)[:-1], np.append(start, len(sequence))[1:]

    lead = np.maximum(cuts.previous(start + 1), previous_end)
    tail = np.minimum(cuts.next(end), next_start)
    matmuls, outputs = sequence.marks(Role.MATMUL), sequence.marks(Role.OUTPUT)
    head_done = np.maximum(outputs.previous(start), matmuls.previous(start)) + 1
    lookup = sequence.marks(Role.EMBEDDING | Role.GATHER).previous(start + 1)
    earliest = np.maximum(lead, head_done)
    embedding = np.where(lookup >= earliest, np.minimum(lookup, sequence.marks(Role.EMBEDDING).next(earliest)), start)
    if backward:  # gradients are cast and added up after the kernel that makes them
        for _ in range(3):
            embedding = embedding - ((embedding > lead) & sequence.has(embedding - 1, Role.RESIDUAL))
        start = np.where(lookup >= embedding, start, embedding)
        blocks.start[first] = start

    shares_gap = cuts.count(previous_end, start + 1) == 0
    shares_gap[:1] = (lead[:1] == 0) & (head_done[:1] > 0)  # the capture began in a head
    lead[shares_gap] = sequence.first_long_pauses(earliest[shares_gap], embedding[shares_gap])
    tail[:-1] = np.minimum(tail[:-1], lead[1:])

    tail = np.minimum(tail, sequence.marks(Role.OPTIMIZER).next(end))
    head = matmuls.next(end)
    is_whole = blocks.is_mixer[:-1] & ~blocks.opens_pass[1:]
    has_whole_layer = np.bincount(blocks.pass_number[:-1][is_whole], minlength=len(first)) > 0
    layers = blocks.layer[last] + 1
    return Passes(
        places, blocks, lead, embedding, start, end, tail, np.where(head < tail, head, -1), layers, has_whole_layer
    )
