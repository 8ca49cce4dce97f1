"""Collectives and point-to-point transfers. They end together, a transfer time after the last rank arrives."""

import json
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from profnb.formats.layout import communicator_hash
from profnb.synthetic.faults import SlowLink
from profnb.synthetic.job import Groups
from profnb.synthetic.machine import COMPUTE_STREAM, DEQUEUE, Machine
from profnb.synthetic.schema import DATA_TYPE
from profnb.synthetic.transfers import UNRECORDED, Hop, subtasks

HCCS_BYTES_PER_NS, ROCE_BYTES_PER_NS = 160, 24
HANDSHAKE_NS, CLOSING_NS, END_JITTER_NS = 8000, 3000, 3000
LARGEST_MESH = 8  # larger groups form a ring
WIDTH = {"BFP16": 2, "FP32": 4}
CALLS = {  # the framework op and the HCCL call of each kind
    "allReduce": ("c10d::allreduce_", "HcclAllreduce"),
    "allGather": ("c10d::_allgather_base_", "HcclAllGather"),
    "alltoall": ("c10d::alltoall_base_", "HcclAlltoAll"),
    "send": ("c10d::send", "HcclSend"),
    "receive": ("c10d::recv_", "HcclRecv"),
}


@dataclass
class Call:
    """One side of a transfer, launched and waiting for its peers."""

    kind: str
    groups: Groups
    count: int
    data_type: str
    ranks: Any
    link: int
    launched: np.ndarray
    start: np.ndarray


def group_tag(name: str) -> str:
    """The last three digits of the profiler's hash of a group name."""
    return f"{communicator_hash(name) % 1000:03d}"


class Network:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.wait_ns = self.transfer_ns = self.calls = machine.zero
        groups = machine.cluster.groups
        self._sequence = dict.fromkeys(groups, machine.cluster.sequence_shift)
        used = {dimension: each for dimension, each in groups.items() if each.size > 1}
        self._names = {dimension: np.array(each.names, object)[each.index] for dimension, each in used.items()}
        self._tags = {
            dimension: np.array([*map(group_tag, each.names)])[each.index] for dimension, each in used.items()
        }
        self._op_ids = count(1)
        self._random = machine.job.random("network")

    def collective(self, kind: str, dimension: str, elements: int, data_type: str = "BFP16") -> np.ndarray | None:
        """Starts a collective and returns its end, for `wait`. A group of one has nothing to do."""
        groups = self.machine.cluster.groups[dimension]
        if groups.size == 1:
            return None
        call = self._post(kind, groups, elements, data_type)
        per_peer = elements * WIDTH[data_type] * {"allReduce": 2, "allGather": groups.size}.get(kind, 1) // groups.size
        if groups.size <= LARGEST_MESH:
            hops = [self._hop(groups, distance, per_peer) for distance in range(1, groups.size)]
        else:
            hops = [self._hop(groups, 1, per_peer * (groups.size - 1))]
        longest = np.max([hop.dur_ns for hop in hops], axis=0)
        met, transfer = (values[groups.members].max(axis=1)[groups.index] for values in (call.start, longest))
        return self._complete(call, met, transfer, hops)

    def pass_on(self, senders: np.ndarray, distance: int, elements: int) -> None:
        """A send to a neighbouring pipeline stage, and the receive that this stage waits for."""
        machine, groups = self.machine, self.machine.cluster.groups["pp"]
        target, source = groups.peer(distance), groups.peer(-distance)
        with machine.only(senders):
            send = self._post("send", groups, elements, "BFP16")
            hop = self._hop(groups, distance, elements * WIDTH["BFP16"])
        with machine.only(senders[source]):
            receive = self._post("receive", groups, elements, "BFP16")
        met = np.maximum(send.start, receive.start[target])
        with machine.only(senders):
            self._complete(send, met, hop.dur_ns, [hop])
        with machine.only(senders[source]):
            incoming = Hop(-distance, 0, hop.remote[source], hop.dur_ns[source])
            self.wait(self._complete(receive, met[source], incoming.dur_ns, [incoming]))

    def wait(self, end: np.ndarray | None) -> None:
        """Holds the compute stream until a collective has ended."""
        if end is not None:
            self._event("wait_event", COMPUTE_STREAM, end)

    def _event(self, name: str, stream: int, until: np.ndarray | None = None) -> np.ndarray:
        machine = self.machine
        api, task_type = (
            ("aclrtRecordEvent", "EVENT_RECORD") if until is None else ("aclrtStreamWaitEvent", "EVENT_WAIT")
        )
        with machine.muted("subtasks" not in machine.job.details):
            link, ready = machine.submit(name, api, launch=False)
            start, end = machine.occupy(stream, ready, 20)
            if until is not None:
                end = machine.streams[stream] = machine.later(machine.streams[stream], until)
            machine.task(start, end, link, task_type, stream)
        return end

    def _post(self, kind: str, groups: Groups, elements: int, data_type: str) -> Call:
        machine = self.machine
        op, api = CALLS[kind]
        machine.spend(machine.vary(20_000))
        with machine.op(op, (str(elements), "float" if data_type == "FP32" else "c10::BFloat16")):
            self._event("wait_event", groups.stream, self._event("record_event", COMPUTE_STREAM))
            link, ready = machine.submit(api, f"hcom_{kind}_")
        start, _ = machine.occupy(groups.stream, ready, 0)
        return Call(kind, groups, elements, data_type, machine.active, link, machine.queue, start)

    def _hop(self, groups: Groups, distance: int, size: int) -> Hop:
        machine = self.machine
        peer = groups.peer(distance)
        remote = machine.cluster.host != machine.cluster.host[peer]
        dur_ns = machine.vary(1000 + size / np.where(remote, ROCE_BYTES_PER_NS, HCCS_BYTES_PER_NS))
        for fault in machine.planted(SlowLink):
            on_link = (np.arange(machine.job.ranks) == fault.src) & (peer == fault.dst)
            dur_ns = dur_ns + machine.charge(fault, dur_ns * (fault.factor - 1) * on_link)
        return Hop(distance, size, remote, dur_ns)

    def _complete(self, call: Call, met: np.ndarray, transfer: np.ndarray, hops: list[Hop]) -> np.ndarray:
        machine, dimension, stream = self.machine, call.groups.dimension, call.groups.stream
        lag = (self._random.random_sample(machine.job.ranks) * END_JITTER_NS * bool(machine.job.jitter)).astype(
            np.int64
        )
        end = met + HANDSHAKE_NS + transfer + CLOSING_NS + lag
        machine.streams[stream] = machine.later(machine.streams[stream], end)
        self.calls = self.calls + machine.active
        self.wait_ns = self.wait_ns + (met - call.start) * machine.active
        self.transfer_ns = self.transfer_ns + (end - met) * machine.active
        if machine.job.markers_only:
            self._record_marker(call, end)
        else:
            self._record_op(call, met, end, hops)
        self._sequence[dimension] = self._sequence[dimension] + machine.active
        return end

    def _record_marker(self, call: Call, end: np.ndarray) -> None:
        """The job-wide group uses the comma form of message, the others JSON."""
        machine, groups = self.machine, call.groups
        api, data_type = CALLS[call.kind][1], call.data_type.lower()
        fields = {"streamId": str(groups.stream), "count": str(call.count), "dataType": data_type}
        messages = [
            f"comm:{api},{name},{data_type},{call.count}"
            if groups.dimension == "default_group"
            else json.dumps(fields | {"groupName": name, "opName": api})
            for name in groups.names
        ]
        link = next(machine.marker_links)
        message = np.array(messages, object)[groups.index]
        machine.marker(call.launched - 4000, call.launched - 3000, message, "communication", link, DEQUEUE)
        machine.task(call.start, end, link, "MsTx", groups.stream)

    def _record_op(self, call: Call, met: np.ndarray, end: np.ndarray, hops: list[Hop]) -> None:
        machine, groups = self.machine, call.groups
        op_type, op_id, task_id = f"hcom_{call.kind}_", next(self._op_ids), machine.next_task_id(groups.stream)
        numbered = zip(self._tags[groups.dimension].tolist(), self._sequence[groups.dimension].tolist(), strict=True)
        name, group = [f"{op_type}_{tag}_{number}_1" for tag, number in numbered], self._names[groups.dimension]
        algorithm = "MESH-RING" if groups.size <= LARGEST_MESH else "RING-RING"
        what = (DATA_TYPE[call.data_type], algorithm, call.count, op_type if machine.job.level else "N/A")
        machine.record("COMMUNICATION_OP", name, call.start, end, call.link, group, op_id, 0, 0, *what)
        machine.task(call.start - 500, end + 500, call.link, "AI_CORE", groups.stream, task_id=task_id)  # the wrapper
        if "subtasks" not in machine.job.details:
            return
        reduced = DATA_TYPE[call.data_type] if call.kind == "allReduce" else None
        parts = subtasks(groups, hops, reduced, call.start, met + HANDSHAKE_NS, end)
        for context, part in enumerate(part for part in parts if np.any(machine.active & part.ranks)):
            kind, plane, wire = (part.kind, part.plane, part.wire) if machine.job.level else UNRECORDED
            with machine.only(part.ranks):
                place = (call.link, part.task_type, groups.stream)
                task = machine.task(part.start, part.end, *place, context=context, task_id=task_id)
                machine.record("COMMUNICATION_TASK_INFO", name, task, kind, plane, group, 0, *wire, op_id)
