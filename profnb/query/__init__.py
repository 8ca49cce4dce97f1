"""What all analyses share: the choice of ranks and steps, the baseline, paging and intervals."""
