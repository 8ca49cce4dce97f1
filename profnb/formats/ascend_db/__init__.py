"""The SQLite export."""
