"""What a look into a Chrome trace tells about it, without parsing it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Set
from functools import cached_property
from pathlib import Path

from profnb.formats import layout
from profnb.formats import text_files as files
from profnb.formats.chrome import batches as chrome

KINETO_HEADER = re.compile(rb'"(?:schemaVersion|deviceProperties|distributedInfo)"')
GPU_EVENT = re.compile(rb'"cat": ?"(?:[kK]ernel|cuda_runtime|gpu_memcpy)"')
HARDWARE = b'"Ascend Hardware"'
HARDWARE_EVENT = re.compile(rb"\{[^{}]*\{[^{}]*" + HARDWARE + rb"[^{}]*\}[^{}]*")
DEVICE_BITS = 31  # msprof packs the process id, the lane's place and the device into a lane's pid
#: Each model table, and text of which one piece is in any trace that fills it.
SIGNS = {
    "task": (HARDWARE,),
    "kernel": (b'"AI_', b'"MIX_', b'"KERNEL_', b'"DSA_SQE"'),
    "comm_op": (b'"HCCL"', b' Communication"'),
    "comm_task": (b'"Plane ',),
    "api_call": (b'"CANN"', b'"AscendCL'),
    "host_op": (b'"cpu_op"', b'"python_function"', b'"Python"', b'"MindSpore"'),
    "host_link": (b'"async_npu"', b'"async_task_queue"', b'"fwdbwd"'),
    "stack_frame": (b'"Call stack"',),
    "step": (b'"ProfilerStep#',),
    "mstx": (b'"event_type"',),
    "host_event": (b'"Python GC"',),
    "reading": (b'"C"',),
}
FRAMEWORK_TABLES = {"host_op", "host_link", "stack_frame", "step"}  # which msprof does not record
KINETO_SIGNS = {
    "task": (b'"kernel"', b'"Kernel"', b'"gpu_mem'),
    "kernel": (b'"kernel"', b'"Kernel"'),
    "comm_op": (b"ncclKernel", b"ncclDevKernel", b"rccl"),
    "memcpy": (b'"gpu_memcpy"', b'"Memcpy"'),
    "api_call": (b'"cuda_runtime"', b'"cuda_driver"', b'"Runtime"'),
    "host_op": (b'"cpu_op"', b'"Operator"', b'"user_annotation"', b'"python_function"'),
    "host_link": (b'xternal id"',),
    "stack_frame": (b'"Call stack"',),
    "step": (b'"ProfilerStep#',),
    "memory": (b'"[memory]"',),
    "allocation": (b'"[memory]"',),
}


def _places(sign: bytes, text: bytes) -> Iterator[int]:
    """Several times as fast as `re.finditer`."""
    at = -1
    while (at := text.find(sign, at + 1)) >= 0:
        yield at


class TraceProbe:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.look = files.look(path)
        self.start = chrome.events_start(path, self.look.windows[0])
        self.head = self.look.windows[0][: self.start + files.WINDOW_BYTES]
        last = self.look.windows[-1]
        self.tail = last[max(len(last) - files.WINDOW_BYTES, self.start if self.look.is_whole else 0) :]
        self._hardware = [(window, at) for window in self.look.windows for at in _places(HARDWARE, window)]
        # Most signs stand where the device's events begin, or at an end of the file, so those are searched first.
        device = [window[at : at + 3 * files.WINDOW_BYTES] for window, at in self._hardware[:1]]
        self._texts = [*device, self.head, self.tail, *self.look.windows]

    def holds(self, sign: bytes) -> bool:
        return any(sign in text for text in self._texts)

    @cached_property
    def is_kineto(self) -> bool:
        has_header = KINETO_HEADER.search(self.head[: self.start])
        return not self._hardware and bool(has_header or any(map(GPU_EVENT.search, self.look.windows)))

    @cached_property
    def is_cut(self) -> bool:
        """Whether the file is seen to end before its events do."""
        closed = rb"(\A|\})\s*,?\s*\]\s*"
        if b"traceEvents" in self.head[: self.start]:
            return self.look.has_end and not re.search(closed + rb"[,}]", self.tail)
        return self.look.has_end and not re.search(closed + rb"\Z", self.tail[-1000:])

    def tables(self, switched_off: Set[str] = frozenset()) -> set[str]:
        """Those that it may fill. What a large trace lacks shows only when it is read, unless it was not recorded."""
        signs = KINETO_SIGNS if self.is_kineto else SIGNS
        unlikely = switched_off | FRAMEWORK_TABLES if self.path.name.startswith("msprof_") else switched_off
        found = {
            table
            for table, texts in signs.items()
            if not (self.look.is_whole or table in unlikely) or any(map(self.holds, texts))
        }
        return found | ({"launch"} if found & {"api_call", "host_link"} else set())

    def devices(self) -> set[int]:
        if self.is_kineto:
            seen = [int(n) for window in self.look.windows for n in re.findall(rb'"device": ?(\d{1,4})\b', window)]
            return {max(set(seen), key=seen.count)} if seen else set()
        pids = set()
        for window, at in self._hardware:
            event = HARDWARE_EVENT.search(window, max(at - 200, 0), at + len(HARDWARE) + 200)
            if event and (pid := re.search(rb'"pid": ?(\d{4,12})\b', event[0])):
                pids.add(int(pid[1]))
        return {pid & DEVICE_BITS for pid in pids}

    def fact(self, pattern: bytes) -> str | None:
        match = re.search(pattern, self.head) or re.search(pattern, self.tail)
        return match[1].decode(errors="replace") if match else None

    @property
    def rank(self) -> int | None:
        return layout.whole_number(self.fact(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d+)'))

    @property
    def chip(self) -> str | None:
        return self.fact(rb'"deviceProperties"\s*:\s*\[\s*\{[^{}]*?"name"\s*:\s*"([^"]{1,80})"')

    def times_ns(self) -> list[int]:
        """Some of its times, to the microsecond: those near the ends of each window."""
        base = chrome.base_ns([self.head, self.tail])
        parts = [self.head, self.tail, *self.look.windows[1:]]
        micros = [int(time) for part in parts for time in re.findall(rb'"ts": ?"?(\d{1,16})(?:\.\d*)?[",\s}]', part)]
        times = [base + time * 1000 for time in micros if time and base + time * 1000 < 2**63]
        is_anchored = base or self.look.has_end or min(micros, default=0) > 10**15
        return times if is_anchored else []
