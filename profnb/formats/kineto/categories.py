"""Kineto's categories of events, in lower case. The later ones of each kind are those before PyTorch 1.13."""

from collections.abc import Sequence

from profnb.model.sqltext import literal

KERNELS = ("kernel",)
COPIES = ("gpu_memcpy", "memcpy")
WORK = (*KERNELS, *COPIES, "gpu_memset", "memset")
CALLS = ("cuda_runtime", "cuda_driver", "runtime")
OPS = ("cpu_op", "user_annotation", "operator")
PYTHON = ("python_function",)
ANNOTATIONS = ("user_annotation",)
DEVICE_ANNOTATIONS = ("gpu_user_annotation",)
SYNCS = ("cuda_sync",)


def among(*categories: Sequence[str]) -> str:
    """SQL: whether an event has one of these."""
    return f"cat IN ({', '.join(literal(name) for names in categories for name in names)})"
