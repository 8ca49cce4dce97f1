"""The events of a GPU trace that several tables are made from."""

from __future__ import annotations

from profnb.formats.chrome.trace import Trace
from profnb.formats.host_ranges import enclosing_ops
from profnb.formats.kineto.categories import CALLS, DEVICE_ANNOTATIONS, SYNCS, WORK, among
from profnb.formats.staging import once
from profnb.formats.text_numbers import integer, optional_id

DEVICE_ARGS = {
    "device_id": "device",
    "stream_id": "stream",
    "correlation": "correlation",
    "external": "External id",
    "old_external": "external id",
    "graph": "graph id",
}
EXTERNAL_ID = f"nullif({integer('coalesce(external, old_external)')}, 0)"


class GpuTrace(Trace):
    @once
    def all_devices(self) -> str:
        """The events on every GPU, with `device, stream, connection_id, external_id, graph_id`."""
        return self.staging.staged("devices", self._all_devices)

    def _all_devices(self) -> str:
        return f"""
            SELECT rank, event_id, cat, name, args, start_ns, if(ph = 'X', dur_ns, NULL) AS dur_ns,
                coalesce({integer("device_id")}, pid) AS device,
                if(stream_id IS NULL, tid, {optional_id("stream_id")}) AS stream,
                {optional_id("correlation")} AS connection_id, {EXTERNAL_ID} AS external_id,
                nullif({optional_id("graph")}, 0) AS graph_id
            FROM {self.with_args(among(WORK, SYNCS, DEVICE_ANNOTATIONS), DEVICE_ARGS)}"""

    @once
    def is_own_device(self) -> str:
        """A condition on `device`. Where opening did not tell the rank's GPU, it is the busiest one."""
        devices = {rank: source.device for rank, source in self.staging.sources.items()}
        if None in devices.values():
            busiest = f"SELECT rank, mode(device) FROM {self.all_devices} WHERE {among(WORK)} GROUP BY rank"
            devices |= {rank: device for rank, device in self.staging.fetch(busiest) if devices[rank] is None}
        return f"coalesce(device = {self.staging.of_rank(devices.values())}, true)"

    def on_device(self, condition: str, args: dict[str, str] | None = None) -> str:
        """Those of `all_devices` on the rank's own GPU that meet a condition, with some arguments as text columns."""
        cells = "".join(f""", args ->> '$."{key}"' AS {name}""" for name, key in (args or {}).items())
        return f"(SELECT * {cells} FROM {self.all_devices} WHERE {self.is_own_device} AND ({condition}))"

    def ops_around(self, calls: str, is_op: str, name: str) -> str:
        """A relation `name` of `rank, connection_id, host_op_id`: of some ops, the one that each call was made in."""
        ops = f"(SELECT *, event_id AS host_op_id FROM {self.slices(is_op)})"
        return enclosing_ops(calls, ops, self.staging.workspace, name)

    @once
    def calls(self) -> str:
        """The calls of the runtime and the driver, with `connection_id`."""
        return self.staging.staged("calls", self._calls)

    def _calls(self) -> str:
        return f"""
            SELECT rank, event_id, cat, name, pid, tid, start_ns, dur_ns, {optional_id("correlation")} AS connection_id,
                {EXTERNAL_ID} AS external_id
            FROM {self.slices(among(CALLS), DEVICE_ARGS)}"""
