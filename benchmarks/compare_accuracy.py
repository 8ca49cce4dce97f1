"""How often `compare` is right on seeded synthetic jobs: `python -m benchmarks.compare_accuracy [PAIRS]`."""

import sys
import tempfile
from pathlib import Path

import profnb
from profnb.ascend.synthetic import SlowOperator, synthesize


def main(pairs: int) -> None:
    print("steps  noise: no regression in any row  +5 % MatMulV2: named  named alone")
    for steps in (3, 5, 30):
        quiet = named = alone = 0
        for pair in range(pairs):
            with tempfile.TemporaryDirectory() as folder:
                base, same, slower = (
                    profnb.open(
                        synthesize(
                            Path(folder) / str(i), steps=steps, seed=3 * pair + i, detail=False, faults=faults
                        ).path
                    )
                    for i, faults in enumerate([[], [], [SlowOperator("MatMulV2", 1.05)]])
                )
                quiet += not (same.compare(base)["verdict"] == "regression").any()
                found = slower.compare(base).query("depth == 2 and verdict == 'regression'")["name"].tolist()
                named += "MatMulV2" in found
                alone += found == ["MatMulV2"]
        print(f"{steps:5}  {quiet:>24} of {pairs:<3}  {named:>13} of {pairs:<3}  {alone:>4} of {pairs}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
