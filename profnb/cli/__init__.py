"""The `profnb` command."""
