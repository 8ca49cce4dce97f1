"""DuckDB, the cache, and running work rank by rank."""

from profnb.store.job import Job, RankJob
from profnb.store.remember import remembered
from profnb.store.selection import Selection
from profnb.store.store import Store

__all__ = ["Job", "RankJob", "Selection", "Store", "remembered"]
