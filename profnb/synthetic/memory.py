"""The framework's caching allocator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from profnb.synthetic.machine import Machine

BLOCK, SEGMENT = 512, 512 << 20
STREAM_POINTER = 897_461_056


@dataclass(eq=False)
class Tensor:
    op: str
    size: int
    ranks: Any
    born: np.ndarray
    totals: tuple


class Allocator:
    def __init__(self, machine: Machine, resident: int) -> None:
        """`resident` bytes, the weights and optimizer state, were allocated before the capture."""
        self._machine = machine
        self._allocated = machine.zero + resident
        self._reserved = machine.zero + (resident * 2 // SEGMENT + 1) * SEGMENT
        self._alive: dict[Tensor, None] = {}

    def allocate(self, op: str, size: int) -> Tensor:
        size = -(-size // BLOCK) * BLOCK
        totals = self._change(size)
        tensor = Tensor(op, size, self._machine.active, self._machine.host, totals)
        self._alive[tensor] = None
        return tensor

    def release(self, tensor: Tensor) -> None:
        with self._machine.only(tensor.ranks):
            totals = self._change(-tensor.size)
            now = self._machine.host
            self._record(tensor, (now, now, now - tensor.born, now - tensor.born), totals)
        del self._alive[tensor]

    def finish(self) -> None:
        for tensor in self._alive:
            with self._machine.only(tensor.ranks):
                self._record(tensor, (None,) * 4, (None,) * 3)

    def _change(self, size: int) -> tuple:
        machine = self._machine
        machine.spend(700)
        self._allocated = self._allocated + size * machine.active
        self._reserved = np.maximum(self._reserved, -(-self._allocated // SEGMENT) * SEGMENT)
        totals = (self._allocated, self._reserved, self._allocated)
        for component in ("PTA", "PTA+GE"):
            machine.record("MEMORY_RECORD", component, machine.host, *totals, STREAM_POINTER, machine.cluster.device)
        return totals

    def _record(self, tensor: Tensor, release_times: tuple, release_totals: tuple) -> None:
        cells = (tensor.op, tensor.size, tensor.born, *release_times, *tensor.totals, *release_totals)
        self._machine.record("OP_MEMORY", *cells, STREAM_POINTER, self._machine.cluster.device)
