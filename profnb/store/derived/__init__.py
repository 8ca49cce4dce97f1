"""Tables and parts that are computed from other model tables, whatever the capture's format."""

from profnb.store.derived import communication, costs, diagnosis, steps, timeline

BUILDERS = {**costs.BUILDERS, **steps.BUILDERS, **timeline.BUILDERS, **communication.BUILDERS, **diagnosis.BUILDERS}
