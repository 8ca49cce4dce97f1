"""DuckDB, the cache, and running work rank by rank."""

from profnb.store.job import Job, RankJob, stacked
from profnb.store.remember import remembered
from profnb.store.selection import Selection
from profnb.store.store import Store, store_of

__all__ = ["Job", "RankJob", "Selection", "Store", "remembered", "stacked", "store_of"]
