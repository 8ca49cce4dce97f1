"""What each kind of device calls its parts. Lanes, notes and advice use these words."""

from typing import NamedTuple


class Platform(NamedTuple):
    device: str
    runtime: str
    comm_library: str
    framework: str


PLATFORMS = {
    "ascend": Platform("NPU", "CANN", "HCCL", "torch_npu"),
    "cuda": Platform("GPU", "CUDA", "NCCL", "torch.cuda"),
    "rocm": Platform("GPU", "HIP", "RCCL", "torch.cuda"),
}
