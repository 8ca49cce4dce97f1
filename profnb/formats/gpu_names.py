"""What the name of a GPU kernel tells: its type, and whether it is a collective of NCCL or RCCL."""

from __future__ import annotations

import re
from collections.abc import Iterator

from profnb.formats.protocol import Workspace

#: Entry points that many kernels share. The kernel is their first template argument that is a name.
WRAPPERS = re.compile(r"device_kernel|Kernel\d?|kentry|enable_sm\w+|cutlass_kernel_wrapper")
RETURN_TYPE = re.compile(r"void |(?:typename )?[\w:]*(?:enable_if|conditional)\w*<.*?>(?:::type)? (?=[A-Za-z_])")
QUALIFIED_NAME = re.compile(r"\b(?:\w+::)*([A-Za-z_]\w*)")
MANGLED_LENGTH = re.compile(r"(?<!L[a-z])(?<![\dS])[1-9]\d{0,2}(?=[A-Za-z_])")  # `Li8E` is the number 8
#: AMD's matrix multiplications list hundreds of tuning options after the layout of their operands.
TENSILE_LAYOUT = re.compile(r"(?:Custom_)?Cijk_A[a-z]+_B[a-z]+")
#: NCCL's names for its operations, by a word that a kernel or framework op has. The first that matches counts.
COLLECTIVES = {
    "allreduce": "AllReduce",
    "reducescatter": "ReduceScatter",
    "allgather": "AllGather",
    "alltoall": "AllToAll",
    "broadcast": "Broadcast",
    "barrier": "AllReduce",
    "reduce": "Reduce",
    "gather": "Gather",
    "scatter": "Scatter",
    "sendrecv": "SendRecv",
    "send": "Send",
    "recv": "Recv",
}
UNKNOWN_COLLECTIVE = "Collective"
COLLECTIVE_KERNEL = re.compile(r"^(void |_Z\d+)?([nr]ccl|msccl)")


def kernel_type(name: str) -> str:
    """The kernel's function, without return type, namespaces, template arguments and parameters."""
    if layout := TENSILE_LAYOUT.match(name):
        return layout[0]
    functions = _mangled_functions(name) if name.startswith("_Z") else _functions(name)
    return next((function for function in functions if not WRAPPERS.fullmatch(function)), name)


def _functions(name: str) -> Iterator[str]:
    """The function, and then the names among its template arguments."""
    name = name.replace("(anonymous namespace)::", "")
    if returned := RETURN_TYPE.match(name):
        name = name[returned.end() :]
    function = re.split(r"[<(]", name, maxsplit=1)[0]
    if bare := function.rpartition("::")[2].strip():
        yield bare
    if name.startswith("<", len(function)):
        yield from (match[1] for match in QUALIFIED_NAME.finditer(name, len(function)))


def _mangled_functions(name: str) -> Iterator[str]:
    """Likewise for C++ symbols, in which each part of a name follows its length: `_ZN5aiter4normI...`."""
    while length := MANGLED_LENGTH.search(name):
        end = length.end() + int(length[0])
        part, name = name[length.end() : end], name[end:]
        if not name[:1].isdigit():  # or the part was a namespace
            yield part


def kernel_types(names: str, workspace: Workspace) -> str:
    """A relation of `name` and `op_type`, for the distinct values of the query `names`, which selects `name`."""
    import pyarrow as pa

    rows = workspace.connection.execute(f"SELECT DISTINCT name FROM ({names}) WHERE name NOT NULL").fetchall()
    distinct = [name for (name,) in rows]
    types = {"name": pa.array(distinct, pa.string()), "op_type": pa.array(map(kernel_type, distinct), pa.string())}
    workspace.connection.register("gpu_kernel_types", pa.table(types))
    return "gpu_kernel_types"


def is_collective(name: str) -> str:
    """SQL: whether a kernel belongs to NCCL or RCCL."""
    return f"coalesce(regexp_matches({name}, '{COLLECTIVE_KERNEL.pattern}'), false)"


def collective_type(*texts: str) -> str:
    """SQL: NCCL's name for the operation that the first telling text names.

    Give the launching op before the kernel: NCCL runs an all-to-all as `SendRecv`, and RCCL runs all as `Generic`.
    """
    choices = []
    for text in texts:
        words = f"lower(replace({text}, '_', ''))"
        cases = " ".join(f"WHEN contains({words}, '{word}') THEN '{kind}'" for word, kind in COLLECTIVES.items())
        choices.append(f"CASE {cases} END")
    return f"coalesce({', '.join(choices)}, '{UNKNOWN_COLLECTIVE}')"


def collective_name(op_type: str, group: str, order: str, rank: str = "0") -> str:
    """SQL: a name that the same op has on each rank, from its type, its group and a counter in this `order`."""
    counter = f"row_number() OVER (PARTITION BY {rank}, {group}, {op_type} ORDER BY {order}) - 1"
    return f"concat({op_type}, '__', coalesce({group}, '0'), '_', {counter}, '_1')"
