"""Functions on a store as methods, with their own signatures and docstrings."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import pandas as pd

from profnb.errors import ProfnbWarning
from profnb.frames import with_units
from profnb.store import Store

P = ParamSpec("P")
R = TypeVar("R")


def bind(function: Callable[Concatenate[Store, P], R]) -> Callable[Concatenate[Any, P], R]:
    """A method that calls a function or a view's class with the owner's store, and warns of what is left out."""

    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result = function(self._store, *args, **kwargs)
        for text in getattr(result, "attrs", {}).get("warnings", ()):
            warnings.warn(text, ProfnbWarning, stacklevel=2)
        return with_units(result) if isinstance(result, pd.DataFrame) else result

    functools.update_wrapper(method, function, updated=())
    method.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    if inspect.isclass(function):
        method.__doc__ = "\n\n".join(
            inspect.cleandoc(doc) for doc in (function.__doc__, function.__init__.__doc__) if doc
        )
    return method


class Namespace:
    """`run.plot` and `run.view`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __repr__(self) -> str:
        return f"<{', '.join(name + '()' for name in dir(self) if not name.startswith('_'))}>"
