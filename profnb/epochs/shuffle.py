"""Which worker gets which file or record, and in what order."""

from __future__ import annotations

import hashlib
import heapq
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from profnb.epochs import lines as line_arrays
from profnb.epochs.folder import Folder
from profnb.epochs.settings import choice, seconds

KEYS = ("RANDOM", "NUMERIC", "HASH")
SHARDINGS = ("directory", "size")
_LEADING_DIGITS = re.compile(rb"([0-9]{0,4000})[^\n]*\n")
_ID = re.compile(rb"([^ \n]*)[^\n]*\n")


@dataclass
class LocalShuffler:
    """Permutes a worker's records of an epoch. The order depends on the seed, the source, the epoch and the rank."""


@dataclass
class GlobalShuffler:
    """Gives each record to worker key(id) mod W, in listing order.

    Args:
        key: RANDOM (seeded), NUMERIC (the id's leading digits, else 0) or HASH (CRC-32 of the id).
        exchange: a folder that all workers share. With it each reads only its own files and passes the other workers
            their records; without it each reads every file and keeps its share. The result is the same.
        patience: seconds to wait for a worker's package before reading that worker's files instead.
    """

    key: str = "RANDOM"
    exchange: str | os.PathLike | Folder | None = None
    patience: float = 120

    def __post_init__(self) -> None:
        self.key = choice("key", self.key, KEYS)
        self.patience = seconds("patience", self.patience)
        if self.exchange is not None and not isinstance(self.exchange, Folder):
            self.exchange = Folder(self.exchange)

    def owners(self, lines: pa.Array, world_size: int, rng: np.random.Generator) -> np.ndarray:
        """The rank that each line goes to."""
        if self.key == "RANDOM":
            return (rng.random(len(lines)) * world_size).astype(np.int64)
        content = line_arrays.joined(lines)
        if self.key == "HASH":
            return np.fromiter(map(zlib.crc32, _ID.findall(content)), np.int64) % world_size
        return np.array([int(digits or 0) % world_size for digits in _LEADING_DIGITS.findall(content)], np.int64)


def fingerprint(*parts: object) -> str:
    """A digest that is the same in every process and on every platform."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def seeded(*parts: object) -> np.random.Generator:
    return np.random.default_rng(int(fingerprint(*parts), 16))


def readers(positions: Sequence[int], sizes: Sequence[int], world_size: int, sharding: str) -> list[int]:
    """The rank that reads each file of an epoch, from the file's position in its directory or from its size."""
    if sharding == "directory":
        return [position % world_size for position in positions]
    ranks = [0] * len(sizes)
    loads = [(0, rank) for rank in range(min(world_size, len(sizes)))]
    for file in sorted(range(len(sizes)), key=lambda file: -sizes[file]):
        lightest_load, rank = loads[0]
        ranks[file] = rank
        heapq.heapreplace(loads, (lightest_load + sizes[file], rank))
    return ranks
