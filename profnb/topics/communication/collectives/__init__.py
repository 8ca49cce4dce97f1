"""Finding each collective on every rank, and the rank to blame for it. These modules load numpy."""
