"""Reports, exported notebooks, traces and tables."""
