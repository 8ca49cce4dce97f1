"""The recipes of the bundled samples."""

from pathlib import Path
from typing import Any

from profnb.synthetic import synthesize
from profnb.synthetic.faults import MS, ExtraOperator, LateRank, LoaderStall, MissingOperator, SlowOperator
from profnb.synthetic.job import Job
from profnb.synthetic.serving import ServingTruth, SlowLayer, synthesize_serving
from profnb.synthetic.truth import Truth

DAY_NS = 86_400 * 10**9

SAMPLES: dict[str, dict[str, Any]] = {
    "baseline": {"steps": 5, "seed": 1, "first_step": 10},
    "regressed": {
        "steps": 5,
        "seed": 2,
        "first_step": 50,
        "start_ns": Job.start_ns + DAY_NS,
        "faults": [SlowOperator("MatMulV2", 1.2), ExtraOperator("TransData", 1 * MS), MissingOperator("Cast")],
    },
    "late_rank": {
        "ranks": 8,
        "devices_per_host": 4,
        "steps": 3,
        "layers": 1,
        "seed": 3,
        "clock_skew_ns": [0, 83_250 * MS],
        "detail": ["subtasks"],
        "faults": [LateRank(5, 12 * MS)],
    },
    "pipeline": {
        "ranks": 4,
        "tp": 1,
        "pp": 2,
        "steps": 2,
        "layers": 3,
        "seed": 6,
        "detail": False,
        "faults": [SlowOperator("MatMulV2", 1.5, ranks=[2, 3])],
    },
    "markers_only": {"steps": 3, "layers": 1, "seed": 4, "markers_only": True, "detail": False},
    "loader_stall": {
        "ranks": 1,
        "steps": 12,
        "layers": 1,
        "seed": 5,
        "steps_per_epoch": 4,
        "checkpoint_steps": [4],
        "detail": ["stacks"],
        "faults": [LoaderStall(250 * MS, steps=[9])],
    },
}
SERVING: dict[str, Any] = {
    "ranks": 4,
    "steps": 10,
    "layers": 4,
    "dense_layers": 1,
    "seed": 1,
    "faults": [LateRank(2, 400_000, "device"), SlowLayer(2, 1.5, ranks=[1])],
}


def write_samples(dest: Path) -> dict[str, Truth | ServingTruth]:
    """Writes each sample into a folder of its name."""
    truths: dict[str, Truth | ServingTruth] = {name: synthesize(dest / name, **SAMPLES[name]) for name in SAMPLES}
    return truths | {"serving": synthesize_serving(dest / "serving", **SERVING)}
