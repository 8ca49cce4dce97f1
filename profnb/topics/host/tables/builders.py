"""What links device work and idle time to the host."""

from profnb.store.job import Builder
from profnb.topics.host.tables.idle import idle, idle_total, stall
from profnb.topics.host.tables.origins import attribution

BUILDERS: dict[str, Builder] = {"attribution": attribution, "stall": stall, "idle": idle, "idle_total": idle_total}
