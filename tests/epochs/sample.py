"""The recipe of the synthetic sample `dataset`: python -m tests.epochs.sample FOLDER.

A trainer catches up with two producers. Its last three epochs are those of the sample profile `loader_stall`, and
the stall in step 9 is the wait for one late slice.
"""

import json
import random
import sys
from pathlib import Path

import profnb
from tests.epochs.feed import CONFIG, write_slice

S, MS = 10**9, 10**6
NOW = 1_767_603_600  # 2026-01-05 17:00 +08:00, when the profile begins
EPOCHS = range(NOW - 4800, NOW - 600, 600)
LATE = ("app", NOW - 900)

HEADER = "# Synthetic. events.jsonl is the log of the trainer that the sample profile loader_stall shows.\n"


def write_slices(folder, rng):
    """Returns the contents of each epoch's files."""

    def line():
        features = " ".join(f"{rng.randrange(10**6)}:{slot}" for slot in (1, 2, 3))
        return f"u{rng.randrange(10**5):05} 1 {int(rng.random() < 0.2)} {features}\n"

    contents = {}
    for root, count in (("web", 2), ("app", 1)):
        for start in range(EPOCHS[0], NOW, 300):
            if (root, start) != ("app", NOW - 300):
                files = {f"part-{n}": "".join(line() for _ in range(rng.randint(8, 20))) for n in range(count)}
                write_slice(folder / root, start, files, done=(root, start) != ("app", NOW - 600))
                contents.setdefault(start // 600 * 600, []).extend(files.values())
    return contents


def write_sample(folder):
    rng, run = random.Random(5), profnb.open(profnb.sample("loader_stall"))
    contents = write_slices(folder, rng)
    calls = run.sql("SELECT start_ns, dur_ns FROM host_op WHERE name LIKE 'enumerate(DataLoader)%' ORDER BY 1")
    end = int(run.sql("SELECT max(start_ns + dur_ns) AS ns FROM step")["ns"][0])
    asked = [int(calls["start_ns"][call]) + 20_000 for call in (0, 4, 8)]
    asked = [asked[0] - 193 * MS * n for n in range(len(EPOCHS) - 3, 0, -1)] + asked
    events, ready = [], 0

    def log(time_ns, epoch, event, **details):
        who = {"run": "5a3f09c1", "rank": 0, "world_size": 1, "source": "clicks", "epoch": epoch, "event": event}
        events.append({"format": "profnb.epochs", "version": 1, "time_ns": time_ns, **who, **details})

    for n, epoch in enumerate(EPOCHS):
        share = {"files": len(contents[epoch]), "bytes": sum(map(len, contents[epoch]))}
        read = {**share, "records": "".join(contents[epoch]).count("\n"), "skipped": 0}
        slices = [(root, start) for root in ("web", "app") for start in (epoch, epoch + 300)]
        arrived = {each: (each[1] + 300) * S + rng.randint(4000, 9000) * MS for each in slices}
        detected = asked[max(n - 2, 0)] + MS + n * 1000
        if LATE in arrived:
            arrived[LATE], detected = asked[n] + 218 * MS, asked[n] + 220 * MS
        loading = max(detected, ready) + 50_000
        ready = asked[n] + 250 * MS if LATE in arrived else loading + rng.randint(26, 34) * MS
        log(asked[n], epoch, "requested")
        if n >= 3:
            log(detected - 1000, EPOCHS[n - 3], "dropped")
        log(detected, epoch, "detected", **share, done_ns=list(arrived.values()))
        log(loading, epoch, "downloading", **share)
        log(ready, epoch, "ready", **read)
        log(max(asked[n], ready) + 30_000, epoch, "fetched", **read)
    log(end + MS, EPOCHS[-1], "finished")
    log(end + 2 * MS, EPOCHS[-1], "closed")
    events.sort(key=lambda event: event["time_ns"])
    (folder / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    (folder / "feed.yaml").write_text(HEADER + CONFIG.replace("900       # E", "600"))


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]))
