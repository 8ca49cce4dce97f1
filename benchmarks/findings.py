"""How often a planted fault is the first finding, over seeded synthetic jobs of 2 to 8 ranks and 3 steps."""

import argparse
from itertools import islice, product
from pathlib import Path

from benchmarks import trials
from benchmarks.measure import table
from tests.support.planted import KINDS, trial


def miss(folder: Path, kind: str, seed: int) -> str:
    """What came first instead of the fault, if anything did."""
    rule, _, _, found = trial(folder / "run", kind, seed)
    first = next(iter(found["rule"]), "nothing")
    return "" if first == rule else f"seed {seed}: {first}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.findings", description=__doc__)
    parser.add_argument("--seeds", type=int, default=8, help="jobs for each kind of fault")
    seeds = parser.parse_args().seeds
    results = trials.run(miss, product(KINDS, range(seeds)))
    misses = {kind: list(filter(None, islice(results, seeds))) for kind in KINDS}
    rows = [[kind, f"{seeds - len(missed)} of {seeds}", ", ".join(missed)] for kind, missed in misses.items()]
    jobs = seeds * len(KINDS)
    rows.append(["All", f"{jobs - sum(map(len, misses.values()))} of {jobs}", ""])
    table(["Fault", "First finding", "Instead"], rows)


if __name__ == "__main__":
    main()
