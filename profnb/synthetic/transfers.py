"""The tasks inside a communication op, in the order in which HCCL issues them."""

from typing import Any, NamedTuple

import numpy as np

from profnb.synthetic.job import Groups
from profnb.synthetic.schema import ENUM_INVALID, ENUM_NA, LINK_TYPE, NOT_APPLICABLE, RDMA_TYPE, TRANSPORT_TYPE

SIGNAL_BYTES = 4
TASK_NS = 100  # for handing something to the network card, or for finding a signal already there


class Hop(NamedTuple):
    """What each rank sends to the peer `distance` places on in its group."""

    distance: int
    size: int
    remote: np.ndarray
    dur_ns: np.ndarray


class Wire(NamedTuple):
    """The columns rdmaType to linkType. Ranks are numbered within the group."""

    rdma_type: Any
    src_rank: Any
    dst_rank: Any
    transport: int
    size: int = 0
    data_type: int = ENUM_INVALID
    link: int = ENUM_INVALID


class Subtask(NamedTuple):
    start: np.ndarray
    end: np.ndarray
    task_type: str  # the runtime's word
    kind: str  # HCCL's word
    plane: int
    wire: Wire
    ranks: Any = True  # those that run it


#: The kind, plane and wire of every subtask at profiler level 0.
UNRECORDED = "N/A", NOT_APPLICABLE, Wire(ENUM_NA, NOT_APPLICABLE, NOT_APPLICABLE, ENUM_NA, -1, ENUM_NA, ENUM_NA)


def subtasks(
    groups: Groups, hops: list[Hop], reduced: int | None, start: np.ndarray, sending: np.ndarray, end: np.ndarray
) -> list[Subtask]:
    """Each peer has a plane: signal, wait for the last rank, send. Plane 0 then waits for the slowest link.

    `reduced` is the element type of an op that adds up what it receives.
    """
    own = groups.position
    tasks = []
    for plane, hop in enumerate(hops, 1):
        peer = (own + hop.distance) % groups.size
        signal = Wire(ENUM_INVALID, own, peer, TRANSPORT_TYPE["SDMA"])
        tasks.append(Subtask(start, start + 700, "Write Value", "Notify_Record", plane, signal))
        tasks.append(_wait(start + 1500, sending - 500, plane, own, peer))
        if hop.size:
            kind, data_type = ("Memcpy", ENUM_INVALID) if reduced is None else ("Reduce_Inline", reduced)
            copy = signal._replace(size=hop.size, data_type=data_type, link=LINK_TYPE["HCCS"])
            tasks.append(Subtask(sending, sending + hop.dur_ns, "SDMA", kind, plane, copy, ~hop.remote))
            tasks += _between_hosts(groups, hop, plane, sending, is_exchange=groups.dimension != "pp")
    sent = sending + np.max([hop.dur_ns * bool(hop.size) for hop in hops], axis=0)
    return [*tasks, _wait(sent + 500, end, 0, own, own)]


def _wait(start: np.ndarray, end: np.ndarray, plane: int, own: Any, peer: Any) -> Subtask:
    wire = Wire(ENUM_INVALID, own, peer, TRANSPORT_TYPE["LOCAL"])
    return Subtask(start, end, "Notify Wait", "Notify_Wait", plane, wire)


def _between_hosts(groups: Groups, hop: Hop, plane: int, sending: np.ndarray, *, is_exchange: bool) -> list[Subtask]:
    """A round of HCCL's ring. A send only hands its data to the network card, so no task lasts as long as it does.

    The rank sends its data and a signal to the right, waits for the data from the left, and acknowledges that.
    Only then does it wait for the acknowledgement from the right.
    """
    own = groups.position
    right, left = (own + hop.distance) % groups.size, (own - hop.distance) % groups.size
    source = groups.peer(-hop.distance)

    def send(start: np.ndarray, rdma_type: str, peer: Any, size: int, ranks: Any) -> Subtask:
        wire = Wire(RDMA_TYPE[rdma_type], own, peer, TRANSPORT_TYPE["RDMA"], size, link=LINK_TYPE["ROCE"])
        return Subtask(start, start + TASK_NS, "Write Value", "RDMASend", plane, wire, ranks)

    tasks = [
        send(sending, "RDMA_SEND_PAYLOAD", right, hop.size, hop.remote),
        send(sending + TASK_NS, "RDMA_SEND_NOTIFY", right, SIGNAL_BYTES, hop.remote),
    ]
    free = sending + 2 * TASK_NS
    if is_exchange:
        arrived = np.maximum((sending + hop.dur_ns)[source], free + TASK_NS)
        tasks.append(_wait(free, arrived, plane, own, left)._replace(ranks=hop.remote | hop.remote[source]))
        tasks.append(send(arrived, "RDMA_SEND_NOTIFY", left, SIGNAL_BYTES, hop.remote[source]))
        free = arrived + TASK_NS
    acknowledged = np.maximum(sending + hop.dur_ns, free) + TASK_NS
    return [*tasks, _wait(free, acknowledged, plane, own, right)._replace(ranks=hop.remote)]
