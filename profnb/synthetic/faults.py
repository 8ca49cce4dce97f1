"""Faults that can be planted in a synthetic job.

`ranks` and `steps` say where a fault strikes; None means everywhere. Steps are step ids, not positions.
"""

from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral, Real

from profnb.errors import ProfnbError

MS = 1_000_000


@dataclass(frozen=True)
class Fault:
    """What all faults share."""

    _: KW_ONLY
    ranks: Collection[int] | None = None
    steps: Collection[int] | None = None

    def __post_init__(self) -> None:
        if hasattr(self, "rank"):
            if self.ranks not in (None, (self.rank,)):
                raise ProfnbError(f"{type(self).__name__} takes rank, not ranks. Plant one for each rank.")
            object.__setattr__(self, "ranks", self.rank)
        for name in ("ranks", "steps"):
            chosen = getattr(self, name)
            if chosen is not None:
                object.__setattr__(self, name, tuple(chosen) if isinstance(chosen, Iterable) else (chosen,))
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type in (int, float):
                if not (isinstance(value, Real) and 0 <= float(value) < 1e15):
                    raise ProfnbError(f"{type(self).__name__}: {field.name} must be a number from 0, not {value!r}.")
                if field.type is int and not isinstance(value, Integral):
                    object.__setattr__(self, field.name, round(value))
                if field.name in ("factor", "mhz") and not value:
                    raise ProfnbError(f"{type(self).__name__}: {field.name} must be above 0.")


@dataclass(frozen=True)
class SlowOperator(Fault):
    """Every kernel of a type takes `factor` times as long."""

    op_type: str = "MatMulV2"
    factor: float = 1.3


@dataclass(frozen=True)
class ExtraOperator(Fault):
    """One more vector kernel in each step."""

    op_type: str = "TransData"
    dur_ns: int = MS


@dataclass(frozen=True)
class MissingOperator(Fault):
    """Kernels of a type are left out."""

    op_type: str = "Cast"


@dataclass(frozen=True)
class LateRank(Fault):
    """A rank loses `delay_ns` early in each step: in `aten::tril` on the host, or in its first attention kernel."""

    rank: int
    delay_ns: int = 10 * MS
    where: str = "host"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.where not in ("host", "device"):
            raise ProfnbError(f"LateRank: where must be 'host' or 'device', not {self.where!r}.")


@dataclass(frozen=True)
class LoaderStall(Fault):
    """The data loader takes `delay_ns` longer to deliver a step's batch."""

    delay_ns: int = 30 * MS


@dataclass(frozen=True)
class GcPause(Fault):
    """Python collects garbage once a step."""

    delay_ns: int = 25 * MS


@dataclass(frozen=True)
class OnlineCompilation(Fault):
    """A step's first `calls` kernels are each compiled for `delay_ns`, in `aclopCompileAndExecute`."""

    delay_ns: int = 3 * MS
    calls: int = 24


@dataclass(frozen=True)
class ExcessiveSync(Fault):
    """After every kernel the host waits for the stream in `aten::item`, then needs `delay_ns` to go on."""

    delay_ns: int = 250_000


@dataclass(frozen=True)
class SlowAllocator(Fault):
    """A step's first `calls` kernels each wait `delay_ns` for `aclrtFree` and `aclMallocMemInner`."""

    delay_ns: int = 8 * MS
    calls: int = 4


@dataclass(frozen=True)
class AiCpuKernel(Fault):
    """An `IndexPut` kernel runs on the AI CPU once a step."""

    dur_ns: int = 20 * MS


@dataclass(frozen=True)
class BlockingCopy(Fault):
    """Once a step the host copies `size` bytes from the device and waits for them."""

    size: int = 384 << 20


@dataclass(frozen=True)
class LaunchBound(Fault):
    """Each step starts with many tiny `Mul` kernels, which end faster than the host can launch them."""

    kernels: int = 400


@dataclass(frozen=True)
class SlowLink(Fault):
    """Transfers from global rank `src` to global rank `dst` take `factor` times as long."""

    src: int = 0
    dst: int = 1
    factor: float = 10.0


@dataclass(frozen=True)
class Throttling(Fault):
    """The AI cores run at `mhz` instead of 1800, and kernels slow down in proportion."""

    mhz: int = 1200


@dataclass(frozen=True)
class MemoryLeak(Fault):
    """Each step keeps `size` bytes, allocated by `aten::clone`, for good."""

    size: int = 256 << 20


@dataclass(frozen=True)
class ExpertImbalance(Fault):
    """A rank's experts get `factor` times the usual tokens. Needs `ep` above 1."""

    rank: int
    factor: float = 2.0
