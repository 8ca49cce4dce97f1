"""How often a planted fault is the first finding, over seeded synthetic jobs.

python -m benchmarks.findings [--seeds 10]
"""

import argparse
import os
import tempfile

from tests.support.planted import KINDS, trial


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="jobs for each kind of fault")
    seeds, total = parser.parse_args().seeds, 0
    print("| Fault | First finding |\n|---|---|")
    for kind in KINDS:
        misses = []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["PROFNB_CACHE"] = f"{folder}/cache"
                rule, _, _, found = trial(f"{folder}/run", kind, seed)
            if found["rule"][0] != rule:
                misses.append(f"seed {seed}: {found['rule'][0]}")
        total += seeds - len(misses)
        print(f"| {kind} | {seeds - len(misses)} of {seeds}", *misses, "|", flush=True)
    print(f"| All | {total} of {seeds * len(KINDS)} |")


if __name__ == "__main__":
    main()
