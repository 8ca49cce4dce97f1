"""Answers kept in memory and in the cache, so that a question is computed once per profile."""

from __future__ import annotations

import functools
import inspect
import json
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from profnb.store.cache import digest, is_sound
from profnb.store.store import Store

if TYPE_CHECKING:
    import pandas as pd

F = TypeVar("F", bound=Callable[..., "pd.DataFrame"])
MEMORY_ROWS = 2_000_000

_recent: OrderedDict[Path, pd.DataFrame] = OrderedDict()
_lock = threading.Lock()


def remembered(analysis: F) -> F:
    """Keep the frames of `analysis(store, ...)`. Its arguments are plain values or stores; `attrs` must be JSON."""
    signature = inspect.signature(analysis)

    @functools.wraps(analysis)
    def wrapper(store: Store, *args: Any, **kwargs: Any) -> pd.DataFrame:
        call = signature.bind(store, *args, **kwargs)
        call.apply_defaults()
        question = digest(analysis.__module__, analysis.__qualname__, _plain(call.arguments))
        path = store.folder / f"{question}.arrow"
        frame = _recent.get(path)
        if frame is None and is_sound(path):
            frame = _read(path)
        if frame is None:
            frame = analysis(store, *args, **kwargs)
            with suppress(OSError):  # the answer is right without the cache
                store.settings.cache.publish(path, lambda draft: _write(frame, draft))
        with _lock:
            _recent[path] = frame
            _recent.move_to_end(path)
            while _recent and sum(len(kept) + 1000 for kept in _recent.values()) > MEMORY_ROWS:
                _recent.popitem(last=False)
        return frame.copy()

    return cast(F, wrapper)


def _plain(value: Any) -> Any:
    if isinstance(value, Store):
        value.check_unchanged()
        return value.key
    if isinstance(value, Mapping):
        return [(key, _plain(item)) for key, item in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str):
        if iter(value) is value:  # looking at an iterator would use it up
            return uuid.uuid4()
        return [_plain(item) for item in value]
    return value


def _write(frame: pd.DataFrame, path: Path) -> None:
    import pyarrow as pa

    table = pa.Table.from_pandas(frame)
    table = table.replace_schema_metadata({**table.schema.metadata, b"attrs": json.dumps(frame.attrs)})
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema, options=options) as writer:
        writer.write_table(table)


def _read(path: Path) -> pd.DataFrame | None:
    import pyarrow as pa

    try:
        with pa.OSFile(str(path)) as file:
            table = pa.ipc.open_file(file).read_all()
    except (OSError, pa.ArrowException):
        return None
    frame = table.to_pandas()
    frame.attrs = json.loads(table.schema.metadata[b"attrs"])
    return frame
