"""Tables and parts that are computed from other model tables, whatever the capture's format."""

from profnb.store.derived import communication, diagnosis, kernels, steps, timeline

BUILDERS = {**kernels.BUILDERS, **steps.BUILDERS, **timeline.BUILDERS, **communication.BUILDERS, **diagnosis.BUILDERS}
