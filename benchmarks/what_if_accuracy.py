"""How close `what_if` comes to a second run: predicted from a faulty synthetic job alone, checked on a healthy one."""

import argparse
from itertools import islice, product
from statistics import mean

from benchmarks import trials
from benchmarks.measure import table
from tests.replay.pairs import KINDS, Result, trial

HEADER = ["Fault", "The fault costs", "Mean error", "Largest error", "Within the range", "Width of the range"]


def summary(name: str, results: list[Result]) -> list[str]:
    return [
        name,
        f"{mean(result.faulty / result.healthy - 1 for result in results):.1%}",
        f"{mean(result.error for result in results):.1%}",
        f"{max(result.error for result in results):.1%}",
        f"{sum(result.is_in_range for result in results)} of {len(results)}",
        f"{mean((result.high - result.low) / result.healthy for result in results):.1%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.what_if_accuracy", description=__doc__)
    parser.add_argument("--seeds", type=int, default=15, help="pairs for each kind of fault")
    seeds = parser.parse_args().seeds
    results = trials.run(trial, product(KINDS, range(seeds)))
    by_kind = {kind: list(islice(results, seeds)) for kind in KINDS}
    by_kind["All"] = [result for found in by_kind.values() for result in found]
    table(HEADER, (summary(name, found) for name, found in by_kind.items()))


if __name__ == "__main__":
    main()
