"""Communication groups and per-step totals."""

from profnb.model.schema import Table

TABLES: list[Table] = []
