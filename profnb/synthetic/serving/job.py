"""The options of a synthetic serving job, and the requests that each of its steps works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from profnb.errors import ProfnbError
from profnb.synthetic.faults import Fault, LateRank, SlowOperator

ATTENTIONS = ("grouped", "latent", "hybrid")


@dataclass(frozen=True)
class SlowLayer(Fault):
    """Every compute kernel of one layer takes `factor` times as long."""

    layer: int = 0
    factor: float = 1.5


@dataclass(frozen=True)
class ServingJob:
    """The options of `synthesize_serving`.

    Attributes:
        ranks, steps, layers: the size. Steps are numbered from 0.
        moe: whether layers have experts, spread over all ranks. Otherwise they are dense and tensor parallel.
        dense_layers: how many of the first layers have no experts.
        draft_layers: passes of one layer after the head, as in speculative decoding.
        attention: `grouped`, `latent` (several projections and norms) or `hybrid` (three linear layers in four).
        starts_mid_step: the capture also holds the end of the step before step 0.
        seed, jitter: noise, as the relative deviation of each duration.
        faults: `LateRank` (its first attention of each step takes longer), `SlowOperator` and `SlowLayer`.
        start_ns: when the capture starts.
    """

    ranks: int = 4
    steps: int = 12
    layers: int = 6
    moe: bool = True
    dense_layers: int = 0
    draft_layers: int = 0
    attention: str = "grouped"
    starts_mid_step: bool = False
    seed: int = 0
    jitter: float = 0.02
    faults: Sequence[Fault] = ()
    start_ns: int = 1_767_603_600_000_000_000

    def __post_init__(self) -> None:
        least = {"ranks": 1, "steps": 1, "layers": 2, "dense_layers": 0, "draft_layers": 0, "seed": 0, "start_ns": 0}
        for name, smallest in least.items():
            if not isinstance(getattr(self, name), Integral) or getattr(self, name) < smallest:
                raise ProfnbError(f"{name} must be a whole number from {smallest}, not {getattr(self, name)!r}.")
        if not (isinstance(self.jitter, Real) and 0 <= self.jitter <= 0.5):
            raise ProfnbError(f"jitter must be from 0 to 0.5, not {self.jitter!r}.")
        if self.attention not in ATTENTIONS:
            raise ProfnbError(f"attention must be one of {', '.join(ATTENTIONS)}, not {self.attention!r}.")
        for fault in self.faults:
            self._check(fault)

    def _check(self, fault: Fault) -> None:
        if not isinstance(fault, LateRank | SlowOperator | SlowLayer):
            raise ProfnbError(f"A serving job takes the faults LateRank, SlowOperator and SlowLayer, not {fault!r}.")
        named = {"ranks": fault.ranks, "steps": fault.steps, "layers": [getattr(fault, "layer", 0)]}
        for size, numbers in named.items():
            if not set(numbers or ()) <= set(range(getattr(self, size))):
                raise ProfnbError(f"{fault}: the job has the {size} 0 to {getattr(self, size) - 1}.")


@dataclass(frozen=True)
class Batch:
    """What one step works on."""

    kind: str
    requests: int
    tokens: int


def schedule(job: ServingJob, random: np.random.Generator) -> list[Batch]:
    """Requests arrive and finish. New ones are prefilled alone, or beside the running ones."""
    batches: list[Batch] = []
    running = 12 if job.starts_mid_step else 0
    per_request = 1 + job.draft_layers
    for _ in range(job.steps + job.starts_mid_step):
        has_decoded = bool(batches) and batches[-1].kind == "decode"
        if running and not (has_decoded and random.random() < 0.3):
            batches.append(Batch("decode", running, running * per_request))
            running -= int(running > 8 and random.random() < 0.1)
            continue
        new = int(random.integers(1, 4)) if running else 12
        prompts = int(random.integers(100, 400, new).sum())
        if running and random.random() < 0.6:
            batches.append(Batch("mixed", running + new, running * per_request + prompts))
        else:
            batches.append(Batch("prefill", new, prompts))
        running += new
    return batches
