"""Ascend profiler output: finding captures and reading their formats into the model."""
