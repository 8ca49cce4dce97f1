"""Answers kept in memory and in the cache, so that a question is computed once per profile."""

from __future__ import annotations

import functools
import inspect
import json
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from profnb.store.cache import digest, is_intact
from profnb.store.memory import MEMORY
from profnb.store.store import Store

F = TypeVar("F", bound=Callable[..., pd.DataFrame])


def remembered(analysis: F) -> F:
    """Keep the frames of `analysis(store, ...)`. Its arguments are plain values or stores; `attrs` must be JSON."""
    signature = inspect.signature(analysis)

    @functools.wraps(analysis)
    def wrapper(store: Store, *args: Any, **kwargs: Any) -> pd.DataFrame:
        call = signature.bind(store, *args, **kwargs)
        call.apply_defaults()
        path = store.folder / f"{digest(analysis.__module__, analysis.__qualname__, _plain(call.arguments))}.arrow"
        if (frame := MEMORY.get(path)) is not None:
            return frame.copy()
        if not is_intact(path) or (frame := _read(path)) is None:
            damage = Store.damage_count
            frame = analysis(store, *args, **kwargs)
            if Store.damage_count != damage:  # it no longer answers the question that `path` stands for
                return frame
            with suppress(OSError):  # the answer is right without the cache
                store.settings.cache.publish(path, lambda draft: _write(frame, draft))
        MEMORY.put(path, frame, store.settings)
        return frame.copy()

    return cast(F, wrapper)


def _plain(value: Any) -> Any:
    """The whole of an argument, in a form whose `repr` leaves nothing out."""
    value = getattr(value, "_store", value)
    if isinstance(value, Store):
        value.check_unchanged()
        return value.key
    if isinstance(value, Mapping | pd.Series | pd.DataFrame):
        return type(value).__name__, [(_plain(key), _plain(item)) for key, item in value.items()]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str):
        if iter(value) is value:  # looking at an iterator would use it up
            return uuid.uuid4()
        return [_plain(item) for item in value]
    return value


def _write(frame: pd.DataFrame, path: Path) -> None:

    table = pa.Table.from_pandas(frame)
    table = table.replace_schema_metadata({**table.schema.metadata, b"attrs": json.dumps(frame.attrs)})
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema, options=options) as writer:
        writer.write_table(table)


def _read(path: Path) -> pd.DataFrame | None:

    try:
        with pa.OSFile(str(path)) as file:
            table = pa.ipc.open_file(file).read_all()
    except (OSError, pa.ArrowException):
        return None
    frame = table.to_pandas()
    frame.attrs = json.loads(table.schema.metadata[b"attrs"])
    return frame
