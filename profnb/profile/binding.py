"""Binding views as methods without loading any widget library first."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

from profnb.store import Store


class Namespace:
    """`run.plot` and `run.view`."""

    def __init__(self, profile: Store) -> None:
        self._profile = profile

    def __repr__(self) -> str:
        return f"<{', '.join(name + '()' for name in dir(self) if not name.startswith('_'))}>"


class Lazy:
    """A method that calls `module:name` with the profile first. The module is imported on first use."""

    def __init__(self, target: str) -> None:
        self.module, self.name = target.split(":")

    def __get__(self, owner: Any, _: object = None) -> Any:
        if owner is None:
            return self
        function = getattr(importlib.import_module(self.module), self.name)
        bound = partial(function, owner._profile if isinstance(owner, Namespace) else owner)
        bound.__doc__ = function.__doc__
        return bound
