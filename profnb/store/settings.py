"""What every job of a profile runs with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from profnb.store import engine
from profnb.store.cache import Cache
from profnb.store.packs import Pack


@dataclass(frozen=True)
class Builders:
    """The functions that build derived tables (`idle`) and parts (`kernel.launch`), by name."""

    shared: Mapping[str, Callable[..., Any]]  # get a `Job`, which may have several small ranks
    per_rank: Mapping[str, Callable[..., Any]]  # get a `RankJob`, and run only for the ranks that are asked for
    whole: Mapping[str, Callable[..., Any]]  # get the `Store`, and give a frame about all ranks

    def of(self, name: str) -> Callable[..., Any] | None:
        return self.shared.get(name) or self.per_rank.get(name)


@dataclass(frozen=True)
class Settings:
    cache: Cache
    builders: Builders
    memory_limit: int | None = None
    step: Any = None  # what marks a step, as given to `profnb.open`
    comm_kernels: str = ""  # the user's pattern for kernels that only communicate
    fused_kernels: str = ""  # and for those that also compute
    first_pack: Pack | None = None  # of a profile with several ranks; found steps are numbered like its first rank's
    excerpt: tuple[int, ...] = ()  # the only steps that are asked about, if the store is an `Excerpt`
    serial: bool = False  # other ranks keep every core busy, and DuckDB's own threads would only get in their way

    @property
    def engine(self) -> engine.Options:
        return engine.Options(self.cache.root, self.memory_limit, self.serial)

    @property
    def kernel_patterns(self) -> tuple[str, str]:
        return self.comm_kernels, self.fused_kernels
