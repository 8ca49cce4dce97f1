"""Host threads, task queue and device streams of all ranks.

Every clock is an array with a time for each rank, in ns since the capture began. Clocks are replaced, never
changed in place, because recorded rows hold on to them. An action applies to the ranks in `active`.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

import numpy as np

from profnb.synthetic.faults import Fault
from profnb.synthetic.job import Cluster, Job
from profnb.synthetic.recording import Recording
from profnb.synthetic.schema import API_TYPE, HOST_ONLY, MEMCPY_OPERATION, MSTX_EVENT_TYPE, NOT_APPLICABLE

MAIN, DEQUEUE, AUTOGRAD = 0, 3549, 8571  # thread ids, relative to the pid
COMPUTE_STREAM = 2
PCIE_BYTES_PER_NS = 20

F = TypeVar("F", bound=Fault)
Ns = int | np.ndarray


class Machine:
    def __init__(self, job: Job, cluster: Cluster, recording: Recording) -> None:
        self.job, self.cluster, self.recording = job, cluster, recording
        self.zero = np.zeros(job.ranks, np.int64)
        self.active: Any = True  # or a bool for each rank
        self.step = job.first_step
        self.thread = MAIN
        self.host = 1_000_000 + job.random("start").randint(0, 100_000, job.ranks).astype(np.int64)
        self.queue = self.zero
        self.streams: dict[int, np.ndarray] = defaultdict(lambda: self.zero)
        self.inserted = {fault: np.zeros((job.steps, job.ranks), np.int64) for fault in job.faults}
        self.links, self.marker_links = count(900), count(HOST_ONLY + 1)
        self._op_ids, self._global_task_ids, self._chain_ids = count(), count(), count()
        self._task_ids: dict[int, Iterator[int]] = defaultdict(lambda: count(1))
        self._random = job.random("durations")
        self._noisy, self._muted = True, False
        self._stack: list[str] = []
        self._chains: dict[tuple, int] = {}

    def record(self, table: str, *cells: Any) -> None:
        if not self._muted:
            self.recording.add(table, self.active, cells)

    @contextmanager
    def muted(self, muted: bool = True) -> Iterator[None]:
        """Time passes, but nothing is recorded."""
        outer, self._muted = self._muted, muted
        yield
        self._muted = outer

    @contextmanager
    def only(self, ranks: np.ndarray | bool) -> Iterator[None]:
        outer = self.active
        self.active = outer & ranks
        yield
        self.active = outer

    def later(self, clock: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The clock, moved on to `time` on active ranks where that lies ahead."""
        return np.maximum(clock, time) if self.active is True else np.maximum(clock, time * self.active)

    def vary(self, ns: Any) -> np.ndarray:
        """A duration with noise."""
        if not self._noisy:
            return (self.zero + ns).astype(np.int64)
        factor = np.maximum(self._random.normal(1, self.job.jitter, self.job.ranks), 0.2)
        return (ns * factor).astype(np.int64)

    def spend(self, ns: Ns) -> None:
        self.host = self.host + ns * self.active

    # Faults

    def planted(self, kind: type[F]) -> Iterator[F]:
        """Each fault of a kind that strikes now. While the caller handles it, only its ranks are active.

        Nothing that a fault adds draws noise, so the rest of the job equals the healthy one of that seed.
        """
        for fault in self.job.faults:
            if isinstance(fault, kind) and (fault.steps is None or self.step in fault.steps):
                noisy, self._noisy = self._noisy, False
                with self.only(True if fault.ranks is None else np.isin(np.arange(self.job.ranks), list(fault.ranks))):
                    yield fault
                self._noisy = noisy

    def charge(self, fault: Fault, ns: Any) -> np.ndarray:
        """Notes time that a fault inserts on the active ranks, and returns it."""
        inserted = (self.zero + ns).astype(np.int64) * self.active
        self.inserted[fault][self.step - self.job.first_step] += inserted
        return inserted

    # Host

    @contextmanager
    def op(
        self,
        name: str,
        arguments: tuple[str | None, str | None] = (None, None),
        link: int | None = None,
        sequence: int = -1,
        shown: bool = True,
    ) -> Iterator[None]:
        """A framework op. As in real files, shapes go to inputDtypes and types to inputShapes."""
        start = self.host
        self.spend(4000)
        yield
        self.spend(2500)
        if not shown:
            return
        forward_thread = int(self.thread == AUTOGRAD and sequence >= 0)
        cells = (self._connect(link), name, sequence, forward_thread, *arguments, self._call_chain(), API_TYPE["op"])
        self.record("PYTORCH_API", start, self.host, self.thread, *cells)

    @contextmanager
    def frame(self, source: str, module: str | None = None) -> Iterator[None]:
        """A Python call. `source` goes into call chains; the traced row has the module's name if there is one."""
        start = self.host
        self._stack.append(source)
        self.spend(3000)
        yield
        self.spend(1500)
        self._stack.pop()
        if "stacks" in self.job.details:
            self._plain_row(start, self.host, self.thread, f"nn.Module: {module}" if module else source, "trace")

    @contextmanager
    def line(self, source: str) -> Iterator[None]:
        """Moves the innermost Python call to another line."""
        outer, self._stack[-1] = self._stack[-1], source
        yield
        self._stack[-1] = outer

    def acl(self, name: str, ns: Ns, until: np.ndarray | None = None) -> None:
        """A runtime call on the calling thread, which may block until some time."""
        start = self.host
        if until is not None:
            self.host = self.later(self.host, until)
        self.spend(ns)
        self.record("CANN_API", start, self.host, API_TYPE["acl"], self.thread, next(self.links), name)

    def synchronize(self) -> None:
        self.acl("aclrtSynchronizeStreamWithTimeout", 12_000, np.maximum(self.streams[COMPUTE_STREAM], self.queue))

    def read_scalar(self) -> None:
        with self.op("aten::item", (None, "float")), self.op("aten::_local_scalar_dense", (None, "float")):
            self.synchronize()
            self.acl("aclrtMemcpy", 25_000)

    def _plain_row(
        self, start: np.ndarray, end: np.ndarray, thread: int, name: str, kind: str, link: int | None = None
    ) -> None:
        self.record("PYTORCH_API", start, end, thread, self._connect(link), name, *[None] * 5, API_TYPE[kind])

    def _connect(self, link: int | None) -> int | None:
        if link is None:
            return None
        op_id = next(self._op_ids)
        self.record("CONNECTION_IDS", op_id, link)
        return op_id

    def _call_chain(self) -> int | None:
        if self.thread != MAIN or "stacks" not in self.job.details or not self._stack:
            return None
        stack = tuple(self._stack)
        if stack not in self._chains:
            self._chains[stack] = next(self._chain_ids)
            for depth, source in enumerate(reversed(stack)):
                self.recording.add("PYTORCH_CALLCHAINS", True, (self._chains[stack], source, depth))
        return self._chains[stack]

    # Task queue

    def submit(
        self, name: str, api: str | None = None, *, launch: bool = True, compile_ns: np.ndarray | None = None
    ) -> tuple[int, np.ndarray]:
        """Hands a call to the dequeue thread. Returns its task's connection and the earliest start of that task."""
        api_link, pair = next(self.links), next(self.links)
        link = next(self.links) if launch else api_link
        with self.op(name, link=link if launch else None):
            start = self.host
            self.spend(3000)
            self._plain_row(start, self.host, self.thread, "Enqueue", "queue", pair)
        taken = np.maximum(self.queue, self.host + 1500)
        compiled = taken + 3000 if compile_ns is None else taken + 3000 + compile_ns
        launched = compiled + self.vary(9000)
        self.queue = self.later(self.queue, launched + 2500)
        self._plain_row(taken, self.queue, DEQUEUE, f"Dequeue@{name}", "queue", pair)
        called: Any = api or name
        if compile_ns is not None:
            called = np.where(compile_ns > 0, "aclopCompileAndExecute", called)
            with self.only(compile_ns > 0):
                self.record("CANN_API", taken + 2000, compiled, API_TYPE["acl"], DEQUEUE, next(self.links), "opCompile")
        self.record("CANN_API", taken + 1000, launched + 1500, API_TYPE["acl"], DEQUEUE, api_link, called)
        if launch:
            self.record("CANN_API", compiled, launched, API_TYPE["node"], DEQUEUE, link, "launch")
        return link, launched + 4000

    # Device

    def occupy(self, stream: int, ready: np.ndarray, ns: Ns) -> tuple[np.ndarray, np.ndarray]:
        """The start and end of a task that waits for its launch and for its stream."""
        start = np.maximum(self.streams[stream] + 1200, ready)
        end = start + ns
        self.streams[stream] = self.later(self.streams[stream], end)
        return start, end

    def task(
        self,
        start: np.ndarray,
        end: np.ndarray,
        link: int,
        task_type: Any,
        stream: int,
        *,
        context: int = NOT_APPLICABLE,
        task_id: int | None = None,
    ) -> int:
        """Records a TASK row and returns its globalTaskId."""
        global_id = next(self._global_task_ids)
        ids = (context, stream, self.next_task_id(stream) if task_id is None else task_id, NOT_APPLICABLE)
        self.record("TASK", start, end, self.cluster.device, link, global_id, self.cluster.pid, task_type, *ids)
        return global_id

    def next_task_id(self, stream: int) -> int:
        return next(self._task_ids[stream]) % 65536

    def copy(self, size: int, operation: str, *, blocking: bool) -> int:
        """Copies bytes between host and device, and returns how long the transfer takes."""
        dur_ns = 2000 + size // PCIE_BYTES_PER_NS
        with self.op("aten::to"), self.op("aten::copy_", (f"{size};\r\n{size}", "unsigned char;\r\nunsigned char")):
            link, ready = self.submit("acl_memcpy_" + operation.replace(" ", "_"), "aclrtMemcpyAsync", launch=False)
            task = self.task(*self.occupy(COMPUTE_STREAM, ready, dur_ns), link, "MEMCPY_ASYNC", COMPUTE_STREAM)
            self.record("MEMCPY_INFO", task, size, MEMCPY_OPERATION[operation])
            if blocking:
                self.synchronize()
        return dur_ns

    # MSTX

    def marker(self, start: np.ndarray, end: np.ndarray, message: Any, domain: str, link: int, thread: int) -> None:
        kind = (MSTX_EVENT_TYPE["start/end"], NOT_APPLICABLE, NOT_APPLICABLE)
        self.record("MSTX_EVENTS", start, end, *kind, message, thread, thread, domain, link)

    @contextmanager
    def marked(self, message: str, domain: str, *, on_device: bool = False, shown: bool = True) -> Iterator[None]:
        """An MSTX range. Its device task spans what the range puts on the compute stream."""
        self.spend(1000)
        start = self.host
        device_start = np.maximum(self.streams[COMPUTE_STREAM], start + 5000)
        self.spend(1000)
        yield
        self.spend(1000)
        link = next(self.marker_links) if on_device else HOST_ONLY
        if shown:
            self.marker(start, self.host, message, domain, link, self.thread)
            if on_device:
                self.task(
                    device_start, np.maximum(self.streams[COMPUTE_STREAM], self.host), link, "MsTx", COMPUTE_STREAM
                )
        self.spend(1000)
