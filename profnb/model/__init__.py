"""The tables that every capture is read into."""

from profnb.model import communication, device, diagnosis, host, kernels, layers, ranks, steps, summaries, timeline
from profnb.model.schema import Column, Table

AREAS = (ranks, device, kernels, steps, layers, host, timeline, communication, summaries, diagnosis)
TABLES = {table.name: table for area in AREAS for table in area.TABLES}

__all__ = ["TABLES", "Column", "Table"]
