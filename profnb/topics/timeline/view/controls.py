"""The timeline's controls that differ from other views'."""

from __future__ import annotations

from profnb.topics.timeline.words import worded
from profnb.ui.blocks import Choice
from profnb.ui.page import AnyView

ARROW_LABELS = {
    "": "Of the selection",
    "async_npu": "Op → device",
    "HostToDevice": "Launch → device",
    "async_task_queue": "Enqueue → dequeue",
    "fwdbwd": "Forward → backward",
    "MsTx": "{markers}",
    "HostToTask": "Call → task",
}


class ArrowChoice(Choice):
    def __init__(self, platform: str) -> None:
        labels = {kind: worded(label, platform) for kind, label in ARROW_LABELS.items()}
        super().__init__("arrows", "Arrows", labels, "list")

    def summary(self, view: AnyView) -> str:
        return ""  # they are drawn only with a kernel
