"""The lanes of an Ascend trace. Each is a process with a name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from profnb.formats.ascend_text.trace_contents import DEVICE_BITS, HARDWARE
from profnb.formats.chrome.trace import Trace
from profnb.formats.staging import once
from profnb.model.sqltext import integers

RANK_SHIFT = 44  # above any pid


class Lane(NamedTuple):
    rank: int
    pid: int
    name: str
    label: str  # `CPU`, or `NPU` and perhaps a number


class AscendTrace(Trace):
    @once
    def lanes(self) -> list[Lane]:
        rows = self.staging.fetch(f"""
            SELECT rank, pid, coalesce(min(label) FILTER (name = 'process_name'), ''),
                coalesce(min(label) FILTER (name = 'process_labels'), '')
            FROM {self.labels} WHERE pid NOT NULL GROUP BY rank, pid ORDER BY rank, pid""")
        return [Lane(*row) for row in rows]

    @once
    def _devices(self) -> dict[int, int]:
        """The device of each rank whose trace has several. Where opening did not tell it, it is the busiest."""
        found = defaultdict(set)
        for lane in self.named(HARDWARE, any_device=True):
            found[lane.rank].add(lane.pid & DEVICE_BITS)
        devices = {}
        for rank, its in found.items():
            source = self.staging.sources[rank]
            if source.device is not None and (source.shared or (len(its) > 1 and source.device in its)):
                devices[rank] = source.device
            elif len(its) > 1:
                events = self.slices(f"rank = {rank} AND {self.is_in(HARDWARE, any_device=True)}")
                ((devices[rank],),) = self.staging.fetch(f"SELECT coalesce(mode(pid & {DEVICE_BITS}), 0) FROM {events}")
        return devices

    def is_own(self, lane: Lane) -> bool:
        """Whether a lane of a device is one of its rank's device."""
        return lane.rank not in self._devices or lane.pid & DEVICE_BITS == self._devices[lane.rank]

    def named(self, *names: str, any_device: bool = False) -> list[Lane]:
        return [lane for lane in self.lanes if lane.name in names and (any_device or self.is_own(lane))]

    def is_in(self, *names: str, any_device: bool = False) -> str:
        """SQL: whether an event is in a lane of one of these names."""
        return self.is_among(self.named(*names, any_device=any_device))

    def is_among(self, lanes: Iterable[Lane]) -> str:
        lanes = list(lanes)
        if not lanes:
            return "false"
        if len(self.staging.sources) == 1:
            return f"pid IN ({integers(lane.pid for lane in lanes)})"
        keys = (lane.pid ^ (lane.rank << RANK_SHIFT) for lane in lanes)
        return f"xor(pid, rank << {RANK_SHIFT}) IN ({integers(keys)})"
