"""How often `compare` is right on seeded synthetic jobs. A trial has a baseline, an equal run and a slower one."""

import argparse
from itertools import islice
from pathlib import Path

import profnb
from benchmarks import trials
from benchmarks.measure import table
from profnb.synthetic import SlowOperator, synthesize

STEPS = (3, 5, 30)
SLOWER = SlowOperator("MatMulV2", 1.05)
HEADER = ["Steps", "Noise alone: no row is a regression", "MatMulV2 5 % slower: named", "No other operator named"]


def outcomes(folder: Path, steps: int, number: int) -> tuple[bool, bool, bool]:
    base, same, slower = (
        profnb.open(synthesize(folder / str(i), steps=steps, seed=3 * number + i, detail=False, faults=faults).path)
        for i, faults in enumerate([[], [], [SLOWER]])
    )
    quiet = not (same.compare(base)["verdict"] == "regression").any()
    named = set(slower.compare(base).query("depth == 2 and verdict == 'regression' and part == 'compute'")["name"])
    return quiet, SLOWER.op_type in named, named <= {SLOWER.op_type}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare_accuracy", description=__doc__)
    parser.add_argument("--trials", type=int, default=40, help="for each number of steps")
    count = parser.parse_args().trials
    results = trials.run(outcomes, ((STEPS[number // count], number) for number in range(count * len(STEPS))))
    columns = {steps: list(zip(*islice(results, count), strict=True)) for steps in STEPS}
    table(HEADER, ([str(steps), *(f"{sum(right)} of {count}" for right in found)] for steps, found in columns.items()))


if __name__ == "__main__":
    main()
