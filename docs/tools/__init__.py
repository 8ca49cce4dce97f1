"""What keeps the manual true: `make docs` writes the reference pages and the examples' output."""
