"""DuckDB, the cache, and running work rank by rank."""

from profnb.store.job import RankJob
from profnb.store.remember import remembered
from profnb.store.selection import Selection
from profnb.store.store import Store

__all__ = ["RankJob", "Selection", "Store", "remembered"]
