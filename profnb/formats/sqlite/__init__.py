"""What the formats that are SQLite files share: reading them safely, exactly and quickly."""
