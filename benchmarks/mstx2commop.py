"""Time mstx2commop and `comm_op` on synthetic markers: `python -m benchmarks.mstx2commop [MARKERS ...]`."""

import json
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import profnb

START_NS, FIRST_LINK, GROUPS = 1_767_603_600_000_000_000, 4_000_000_001, 8
SCHEMA = """
    CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
    CREATE TABLE ENUM_HCCL_DATA_TYPE (id INTEGER PRIMARY KEY, name TEXT);
    CREATE TABLE MSTX_EVENTS (startNs INTEGER, endNs INTEGER, eventType INTEGER, message INTEGER, connectionId INTEGER);
    CREATE TABLE TASK (startNs INTEGER, endNs INTEGER, deviceId INTEGER, connectionId INTEGER, streamId INTEGER);
    INSERT INTO ENUM_HCCL_DATA_TYPE VALUES (3, 'FP16')"""


def write(path: Path, markers: int, distinct: int) -> None:
    """Both forms of message, with that many distinct texts. A quarter of the markers pair by stream."""

    def text(i: int) -> str:
        group = f"group_name_{i % GROUPS}"
        fields = {"streamId": "9", "count": str(i), "dataType": "fp16", "groupName": group, "opName": "HcclAllGather"}
        return f"comm:HcclAllreduce,{group},fp16,{i}" if i % 2 else json.dumps(fields)

    events = [(i % distinct, START_NS + 1000 * i, FIRST_LINK + i if i % 4 else -1) for i in range(markers)]
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(SCHEMA)
        db.executemany("INSERT INTO STRING_IDS VALUES (?, ?)", ((i, text(i)) for i in range(distinct)))
        db.executemany("INSERT INTO MSTX_EVENTS VALUES (?, ?, 2, ?, ?)", ((t, t, m, c) for m, t, c in events))
        db.executemany("INSERT INTO TASK VALUES (?, ?, 0, ?, 9)", ((t + 100, t + 900, c) for _, t, c in events))


def timed(count_ops: Callable[[], int], expected: int) -> str:
    wall, cpu = time.perf_counter(), time.process_time()
    if (found := count_ops()) != expected:
        raise SystemExit(f"{found:,} ops from {expected:,} markers")
    return f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s CPU)"


def measure(folder: Path, markers: int, distinct: int) -> str:
    write(path := folder / f"ascend_pytorch_profiler_{markers + distinct}.db", markers, distinct)
    convert = timed(lambda: profnb.mstx2commop(path, folder / "out")["ops"].sum(), markers)
    read = timed(lambda: profnb.open(path).sql("SELECT count(*) AS ops FROM comm_op")["ops"][0], markers)
    return f"| {markers:,} | {distinct:,} | {convert} | {read} |"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["PROFNB_CACHE"] = os.path.join(name, "cache")
        measure(Path(name), 8, 4)  # loads the libraries
        print("| Markers | Distinct messages | mstx2commop | comm_op, empty cache |\n|---|---|---|---|")
        for count in [int(argument) for argument in sys.argv[1:]] or [20_000, 200_000]:
            for texts in (64, count):
                print(measure(Path(name), count, texts), flush=True)
