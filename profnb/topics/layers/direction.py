"""Which kernels belong to backward passes, from their names alone."""

from __future__ import annotations

import numpy as np

from profnb.formats.llm_names import Role
from profnb.topics.layers.sequence import Flags, Marks, Sequence, changes

#: Kernels of these roles have gradient kernels of another name. A matmul's gradient is a matmul.
ONE_WAY = Role.NORM | Role.ATTENTION | Role.ACTIVATION


def backward_by_names(sequence: Sequence, step_starts: Marks) -> Flags:
    """True from the start of each backward pass to that of the next forward pass or step."""
    turns = np.zeros(len(sequence) + 1, np.int8)
    if not len(sequence.marks(Role.GRADIENT)):
        return turns[:-1] > 0
    telling = sequence.marks(ONE_WAY | Role.GRADIENT).places
    is_gradient = sequence.has(telling, Role.GRADIENT)
    turns[0] = is_gradient[0]
    for index in np.flatnonzero(changes(is_gradient))[1:].tolist():
        before, after = int(telling[index - 1]), int(telling[index])
        if is_gradient[index]:
            turns[_backward_start(sequence, before, after)] += 1
        else:
            turns[_forward_start(sequence, step_starts, before, after)] -= 1
    return np.cumsum(turns[:-1], dtype=np.int8) > 0


def _backward_start(sequence: Sequence, last_forward: int, first_gradient: int) -> int:
    """One projection finishes the forward pass. Then comes the loss, if any, until its gradient is seeded."""
    matmuls = sequence.marks(Role.MATMUL)
    projection = int(matmuls.next(last_forward))
    if projection > first_gradient:
        return last_forward + 1
    if sequence.role[last_forward] & Role.ACTIVATION and matmuls.count(projection, first_gradient) == 2:
        return projection  # a recomputation stops before its last projection, and these two are its gradient
    latest = min(int(matmuls.next(projection + 1)), first_gradient)
    return min(int(sequence.marks(Role.SEED | Role.TRANSFER).next(projection)), latest)


def _forward_start(sequence: Sequence, step_starts: Marks, last_gradient: int, first_forward: int) -> int:
    if (step_start := int(step_starts.previous(first_forward + 1))) > last_gradient:
        return step_start
    last_update = int(sequence.marks(Role.OPTIMIZER).previous(first_forward))
    start = first_forward
    if not sequence.role[first_forward] & Role.NORM:
        projection = int(sequence.marks(Role.MATMUL).previous(first_forward))
        start = projection if last_update > last_gradient and projection > last_update else start
    lookup = int(sequence.marks(Role.EMBEDDING | Role.GATHER).previous(start))
    if lookup > max(last_gradient, last_update):
        start = lookup
    if last_update < last_gradient:
        return start
    return int(sequence.first_long_pauses(np.array([last_update + 1]), np.array([start]))[0])
