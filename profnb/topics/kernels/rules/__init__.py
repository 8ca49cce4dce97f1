"""Rules of `findings` about kernels. Most look at the rank that computes longest, and mend all ranks alike."""

from profnb.topics.kernels.rules import efficiency, fusing

RULES = [*efficiency.RULES, *fusing.RULES]
