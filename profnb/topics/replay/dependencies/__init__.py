"""Finding what waits for what within one step, across all ranks."""
