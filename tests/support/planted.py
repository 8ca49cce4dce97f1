"""Synthetic jobs with one planted fault, and the finding that should come first."""

import random

import profnb
from profnb import synthetic as s

MS = 1_000_000
#: {kind: (the rule, the fault for a scale of 0.7 to 1.5 and some ranks, whether those must be one)}
KINDS = {
    "late on the host": ("late rank", lambda x, on: s.LateRank(on[0], 10 * MS * x), True),
    "late on the device": ("late rank", lambda x, on: s.LateRank(on[0], 10 * MS * x, "device"), True),
    "loader stall": ("data loader", lambda x, on: s.LoaderStall(15 * MS * x, ranks=on), False),
    "garbage collection": ("garbage collection", lambda x, on: s.GcPause(15 * MS * x, ranks=on), False),
    "compilation": ("compilation", lambda x, on: s.OnlineCompilation(2 * MS * x, ranks=on), False),
    "synchronisation": ("synchronisation", lambda x, on: s.ExcessiveSync(250_000 * x, ranks=on), False),
    "allocator": ("allocation", lambda x, on: s.SlowAllocator(4 * MS * x, ranks=on), False),
    "blocking copy": ("copy", lambda x, on: s.BlockingCopy((300 << 20) * x, ranks=on), False),
    "tiny kernels": ("launch-bound host", lambda x, on: s.LaunchBound(400 * x), False),
    "AI CPU": ("AI CPU", lambda x, on: s.AiCpuKernel(15 * MS * x, ranks=on), False),
    "throttling": ("throttling", lambda x, on: s.Throttling(1800 - 400 * x, ranks=on), True),
    "slow link": ("slow link", lambda x, on: s.SlowLink(on[0], on[0] ^ 1, 10 * x), True),
    "expert imbalance": ("expert imbalance", lambda x, on: s.ExpertImbalance(on[0], 1 + x), True),
}


def trial(folder, kind, seed, sizes=(2, 4, 8)):
    """The rule that should be first, the ranks that the fault is on (None: all), the truth and the findings."""
    rule, fault, on_one = KINDS[kind]
    rng = random.Random(f"{kind} {seed}")
    ranks = max(rng.choice(sizes), 4 if kind in ("slow link", "expert imbalance") else 2)
    on = [rng.randrange(ranks)] if on_one or rng.random() < 0.5 else None
    truth = s.synthesize(
        folder,
        ranks=ranks,
        steps=3,
        seed=seed,
        faults=[fault(rng.uniform(0.7, 1.5), on)],
        ep=2 if kind == "expert imbalance" else 1,
        jitter=rng.uniform(0.01, 0.05),
        devices_per_host=4,
        clock_skew_ns=rng.choice([0, 90 * 10**9]),
    )
    return rule, on, truth, profnb.open(truth.path).findings()
