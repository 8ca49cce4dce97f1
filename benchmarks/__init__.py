"""Timings of profnb, beside msprof-analyze where that has the same analysis. Run `python -m benchmarks`."""
