"""What links device work to its causes."""

from profnb.model.schema import Table

TABLES: list[Table] = []
