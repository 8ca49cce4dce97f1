"""Steps of a capture for which the profiler recorded none."""
