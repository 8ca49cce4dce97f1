"""The builders of all derived tables, which `profnb.open` hands to the store."""

from profnb.store.settings import Builders
from profnb.topics.communication import tables as communication
from profnb.topics.host.tables import builders as host
from profnb.topics.kernels.pipes import kernel_pipes
from profnb.topics.layers import tables as layers
from profnb.topics.layout.ranks import ranks
from profnb.topics.operators import tables as operators
from profnb.topics.steps import tables as steps
from profnb.topics.timeline.tables import builders as timeline

BUILDERS = Builders(
    shared={
        **operators.BUILDERS,
        **steps.BUILDERS,
        **layers.BUILDERS,
        **communication.BUILDERS,
        **host.BUILDERS,
        "kernel_pipes": kernel_pipes,
    },
    per_rank=timeline.BUILDERS,
    whole={"ranks": ranks},
)
