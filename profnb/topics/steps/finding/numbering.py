"""The same number for a step on all ranks, although they began to record at different steps."""

from __future__ import annotations

import numpy as np

from profnb.topics.layers.sequence import Ints

#: How many steps apart two ranks may have begun, where their clocks do not say.
MOST_STEPS_APART = 16
COMPARED_STEPS = 256
FEWEST_COMPARED = 4
CLOSE = 0.05  # of a step
#: The steps' rhythm overrules the clocks only if it fits this much better.
CLEARLY_BETTER = 3


def first_number(ends_ns: Ints, reference_ns: Ints) -> int:
    """The number that the reference rank gives to this rank's first step. The arguments are the steps' ends.

    Ranks that work together end a step at a fixed distance in time, however far their clocks are apart.
    """
    if not len(ends_ns) or not len(reference_ns):
        return 0
    by_clock = 0
    if ends_ns[0] <= reference_ns[-1] and reference_ns[0] <= ends_ns[-1]:
        if ends_ns[0] >= reference_ns[0]:
            by_clock = int(np.argmin(np.abs(reference_ns - ends_ns[0])))
        else:
            by_clock = -int(np.argmin(np.abs(ends_ns - reference_ns[0])))
        # As many steps on both are the same steps, unless the clocks agree closely on others.
        apart_ns = abs(ends_ns[max(0, -by_clock)] - reference_ns[max(0, by_clock)])
        if len(ends_ns) == len(reference_ns) > 1 and apart_ns > CLOSE * np.median(np.diff(ends_ns)):
            by_clock = 0

    def misfit(number: int) -> float:
        own, other = ends_ns[max(0, -number) :], reference_ns[max(0, number) :]
        count = min(len(own), len(other), COMPARED_STEPS)
        if count < max(FEWEST_COMPARED, min(len(ends_ns), len(reference_ns), COMPARED_STEPS) // 2):
            return np.inf
        return float(np.abs(np.diff(own[:count] - other[:count])).mean())

    best = min(range(by_clock - MOST_STEPS_APART, by_clock + MOST_STEPS_APART + 1), key=misfit)
    return best if misfit(best) * CLEARLY_BETTER < misfit(by_clock) < np.inf else by_clock
