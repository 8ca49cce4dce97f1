"""What the names of host ops and Python frames say about the user's code."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

MODULE = "nn.Module: "
AUTOGRAD = ("autograd::engine::evaluate_function", "torch.distributed.ddp.reducer::")
CHECKPOINT = re.compile(r"(Checkpoint|Recompute)\w*Backward")
RECOMPUTING = re.compile(rf"^{MODULE}|torch/utils/checkpoint\.py\(\d+\): recompute_fn")
OPERATOR = re.compile(r"(?!profiler::)\w+::\w+(\.\w+)?")
FRAME = re.compile(r"(?P<file>.*)\((?P<line>\d+)\): (?P<function>.*)", re.DOTALL)
INSTALLED = re.compile(r".*/(site|dist)-packages/")
LIBRARY = re.compile(
    r"""(^|/)(torch|torch_npu)/ | /lib(64)?/python[\d.]+/ | ^<(string|frozen|built-in)
    | ^(multiprocessing|asyncio|concurrent|importlib|IPython|ipykernel|tornado|traitlets)/
    | ^(threading|contextlib|runpy|functools|queue|ipykernel_launcher)\.py$""",
    re.VERBOSE,
)


def operators(ops: Sequence[str]) -> tuple[str | None, str | None]:
    """The outermost and innermost operator among nested host ops; without one, the innermost op."""
    named = [name for name in ops if OPERATOR.fullmatch(name)] or list(ops[-1:])
    return (named[0], named[-1]) if named else (None, None)


def phase(ops: Sequence[str], in_module: bool, calls: Sequence[str] = ()) -> str | None:
    """`calls` are the Python frames around the ops, which alone show a checkpoint that is not reentrant."""
    if nodes := [name for name in ops if name.startswith(AUTOGRAD)]:
        is_recomputed = CHECKPOINT.search(nodes[-1]) or any(map(RECOMPUTING.search, calls))
        return "recompute" if is_recomputed else "backward"
    if any(name.startswith("Optimizer.") for name in ops):
        return "optimizer"
    return "forward" if in_module else "other" if ops else None


def modules(calls: Sequence[str]) -> list[str]:
    return [name.removeprefix(MODULE) for name in calls if name.startswith(MODULE)]


def user_lines(frames: Sequence[str]) -> list[str]:
    return [line for line in map(_user_line, frames) if line]


def starts_backward(frames: Sequence[str]) -> bool:
    return any("torch/autograd/__init__.py" in frame for frame in frames)


@functools.lru_cache(maxsize=65536)
def _user_line(frame: str) -> str | None:
    """A frame outside PyTorch and Python itself, without the folders that differ between checkouts and machines."""
    if not (parts := FRAME.fullmatch(frame.strip())):
        return None
    file = INSTALLED.sub("", parts["file"])
    if LIBRARY.search(file):
        return None
    return f"{file.rsplit('/', 1)[-1] if file.startswith('/') else file}({parts['line']}): {parts['function']}"
