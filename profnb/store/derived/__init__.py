"""Tables and parts that are computed from other model tables, whatever the capture's format."""

from profnb.store.derived import communication, costs, diagnosis, steps, timeline

#: Built for a whole pack of ranks.
BUILDERS = {**costs.BUILDERS, **steps.BUILDERS, **communication.BUILDERS, **diagnosis.BUILDERS}
#: Built for one rank at a time, as they are asked for.
RANK_BUILDERS = timeline.BUILDERS
