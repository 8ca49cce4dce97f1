"""What each pass of a rank is: the model's forward or backward pass, a recomputation, a draft, or cut off."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from profnb.formats.llm_names import Role
from profnb.topics.layers.blocks import with_unfused_attention
from profnb.topics.layers.direction import backward_by_names
from profnb.topics.layers.passes import Passes, find_passes
from profnb.topics.layers.sequence import Flags, Ints, Marks, Sequence, changes

#: Forward attention kernels for each backward one, where all is recomputed; less than 2, as captures are cut off.
DOUBLED = 1.75


@dataclass(frozen=True)
class Directions:
    """For each kernel, what autograd's ops say."""

    is_backward: Flags
    is_recomputed: Flags


class Structure:
    """The passes of one rank. `step` is each kernel's step, and no pass goes across a change of it."""

    def __init__(self, sequence: Sequence, step: Ints, recorded: Directions | None = None) -> None:
        sequence = with_unfused_attention(sequence)
        self.sequence, self.step, self.recorded = sequence, step, recorded
        self.step_starts = Marks.where(changes(step))
        self.is_backward = recorded.is_backward if recorded else backward_by_names(sequence, self.step_starts)
        self.trains = bool(self.is_backward.any())

        places = np.flatnonzero(~self.is_backward)
        is_cut = changes(step[places], places - np.arange(len(places)))
        if recorded:
            is_cut |= changes(recorded.is_recomputed[places])
        self.forward = find_passes(sequence, places, is_cut)

    @property
    def has_layers(self) -> bool:
        return bool(self.forward.has_whole_layer.any())

    @cached_property
    def depth(self) -> int:
        """The model's number of layers on this rank: that of the passes that hold the most layers in all."""
        layers = self.forward.layers[self.forward.has_whole_layer]
        layers = layers[2 * layers > layers.max()]
        totals = np.bincount(layers, weights=layers)
        return len(totals) - 1 - int(np.argmax(totals[::-1]))

    @cached_property
    def is_recomputation(self) -> Flags:
        """For each forward pass: whether it only feeds the backward kernels that follow."""
        passes = self.forward
        if self.recorded and self.recorded.is_recomputed.any():
            return self.recorded.is_recomputed[passes.places[passes.start]]
        following = passes.places[passes.tail - 1] + 1
        feeds_backward = np.append(self.is_backward, False)[following] & (passes.head < 0)
        is_short = (passes.layers < self.depth) | ~passes.has_whole_layer
        # Where a stage is recomputed in one piece, only the count shows it.
        attention = self.sequence.marks(Role.ATTENTION).places
        forward_count, backward_count = (~self.is_backward[attention]).sum(), self.is_backward[attention].sum()
        is_doubled = forward_count >= DOUBLED * backward_count > 0
        return feeds_backward & (is_short | (is_doubled and not (feeds_backward & is_short).any()))

    @cached_property
    def is_cut_off(self) -> Flags:
        """For each forward pass: whether the capture began or ended inside it."""
        passes = self.forward
        is_short = (passes.layers < self.depth) & ~self.is_recomputation
        is_small = 2 * passes.layers <= self.depth
        is_cut_off = np.zeros(len(passes), bool)
        # A small last pass is a draft if it has a head, unless other steps have fewer drafts.
        full = np.flatnonzero(~is_short & ~self.is_recomputation)
        is_one_too_many = len(full) > 1 and len(passes) - full[-1] > np.diff(full).max()
        is_cut_off[-1] = is_short[-1] and (not is_small[-1] or passes.head[-1] < 0 or is_one_too_many)
        is_cut_off[0] = is_short[0] and (is_small[0] or passes.embedding[0] == passes.start[0])
        return is_cut_off

    @cached_property
    def is_draft(self) -> Flags:
        """For each forward pass: whether it is a few layers after the head, as in speculative decoding."""
        passes = self.forward
        follows_head = np.cumsum(passes.head >= 0) - (passes.head >= 0) > 0
        is_small = (2 * passes.layers <= self.depth) & passes.has_whole_layer
        return is_small & follows_head & ~self.is_recomputation & ~self.is_cut_off

    @cached_property
    def is_main(self) -> Flags:
        """For each forward pass: whether it runs the model itself, for the first time."""
        return ~self.is_recomputation & ~self.is_draft & (self.forward.has_whole_layer | self.is_cut_off)

    @cached_property
    def backward(self) -> Passes:
        """In reverse, so the last one comes first. Recomputation does not interrupt them."""
        places = np.flatnonzero(self.is_backward)[::-1]
        main_starts = self.forward.places[self.forward.start[self.is_main]]
        is_cut = changes(self.step[places], main_starts.searchsorted(places))
        return find_passes(self.sequence, places, is_cut, backward=True)
