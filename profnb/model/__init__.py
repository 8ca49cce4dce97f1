"""The tables that every capture is read into."""

from profnb.model import communication, device, diagnosis, host, timeline
from profnb.model.schema import Column, Table

TABLES = {table.name: table for area in (device, host, timeline, communication, diagnosis) for table in area.TABLES}

__all__ = ["TABLES", "Column", "Table"]
