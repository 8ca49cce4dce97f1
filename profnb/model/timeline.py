"""Lanes and what is drawn on them."""

from profnb.model.schema import Table

TABLES: list[Table] = []
