"""How long replay takes: a step of 16 to 1,024 ranks, and a slider of the what-if view on a real capture."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import profnb
from benchmarks.measure import table
from profnb.topics.replay.replay import Replay
from profnb.topics.replay.view import WhatIfView
from profnb.topics.replay.what_if import described

KERNELS, OP_EVERY, GROUP_SIZE = 2400, 80, 8
ORIGIN_US = 1_760_000_000_000_000
HEADER = ["Ranks", "Kernels and ops", "Reading and building", "One replay", "With its range, first", "again"]


def write_job(folder: Path, ranks: int) -> None:
    """Kernel lists of one synthetic step: collectives within groups of eight ranks, and one of all at the end."""
    random = np.random.RandomState(0)
    rounds = KERNELS // OP_EVERY
    durations = random.randint(90, 110, (rounds, ranks, OP_EVERY))
    gaps = np.where(random.random_sample(durations.shape) < 0.2, 60, 1)
    starts, lengths = (np.zeros((ranks, rounds, OP_EVERY + 1), np.int64) for _ in range(2))
    now = np.zeros(ranks, np.int64)
    for turn in range(rounds):
        ends = now[:, None] + (durations[turn] + gaps[turn]).cumsum(axis=1)
        size = ranks if turn == rounds - 1 else GROUP_SIZE
        now = np.repeat(ends[:, -1].reshape(-1, size).max(axis=1), size) + 300
        starts[:, turn] = np.column_stack([ends - durations[turn], ends[:, -1]])
        lengths[:, turn] = np.column_stack([durations[turn], now - ends[:, -1]])
    types = ([f"Op{index % 20}" for index in range(OP_EVERY)] + ["hcom_allReduce_"]) * rounds
    for rank in range(ranks):
        rows = pd.DataFrame({"Step Id": 1, "Stream ID": "2", "Name": types, "Type": types})
        is_op = rows["Type"] == "hcom_allReduce_"
        groups = [101 + rank // GROUP_SIZE] * (rounds - 1) + [100]
        rows.loc[is_op, "Name"] = [f"hcom_allReduce__{group}_{turn}_1" for turn, group in enumerate(groups)]
        rows.loc[is_op, "Stream ID"] = "N/A"
        rows["Accelerator Core"] = np.where(is_op, "COMMUNICATION", "AI_CORE")
        for column, times in {"Start Time(us)": ORIGIN_US + starts[rank], "Duration(us)": lengths[rank]}.items():
            rows[column] = [f"{time}.000" for time in times.ravel()]  # as the profiler writes them
        output = folder / f"rank{rank}_ascend_pt" / "ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True)
        rows.to_csv(output / "kernel_details.csv", index=False)
        (output.parent / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": rank}))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def job_row(folder: Path, ranks: int) -> list[str]:
    write_job(folder, ranks)
    store = profnb.open(folder)._store
    building = seconds(lambda: Replay.of(store))
    replay = Replay.of(store)
    change = described(replay, ops={"Op1": 0.5}, idle=0.5)
    replay.gain(change)
    times = [seconds(lambda: work(change)) for work in (replay.gain, replay.predict, replay.predict)]  # noqa: B023
    return [f"{ranks:,}", f"{len(replay.work):,}", *(f"{each:.2f} s" for each in (building, *times))]


def slider_ms(capture: Path) -> float:
    """The median time from a new factor to the redrawn view, with its chart."""
    view = WhatIfView(profnb.open(capture)._store)
    view.settle()
    moves = [{"ops": {"all": percent / 100}} for percent in range(5, 100, 10)]
    return 1000 * float(np.median([seconds(lambda: setattr(view, "factors", move)) for move in moves]))  # noqa: B023


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="*", default=[16, 128, 1024], help="multiples of 8")
    parser.add_argument("--capture", type=Path, help="a real capture for the slider, such as qwen3")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PROFNB_CACHE"] = f"{folder}/cache"
        table(HEADER, (job_row(Path(folder, str(ranks)), ranks) for ranks in options.ranks))
        if options.capture:
            table(["Capture", "A slider"], [[options.capture.name, f"{slider_ms(options.capture):.0f} ms"]])


if __name__ == "__main__":
    main()
