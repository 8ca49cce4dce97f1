"""Communication tables that the SQLite export holds only indirectly."""

from __future__ import annotations

from collections.abc import Callable

from profnb.ascend.db import device
from profnb.ascend.db.attached import AttachedDb

READERS: dict[str, tuple[set[str], Callable[[AttachedDb], str | None]]] = {
    "comm_op": ({"COMMUNICATION_OP"}, device.comm_op),
}
