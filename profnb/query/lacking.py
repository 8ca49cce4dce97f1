"""What a profile lacks, and how to get it."""

from __future__ import annotations

from profnb.formats.lacking import remedy
from profnb.store import Store


def how_to_get(store: Store, table: str) -> str:
    """The option that records a table, or the file that holds it, for the first rank without it."""
    sources = [rank.source for rank in store.registry]
    lacking = next((source for source in sources if table not in source.tables), sources[0])
    return remedy(lacking, table) or "an Ascend profiler; this kind of capture never has it"
