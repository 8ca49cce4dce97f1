"""Reports, exported notebooks, traces and tables. Each loads on first use."""

import importlib
from typing import Any

_MODULES = {
    "export": "notebooks",
    "report": "reports",
    "save_table": "tables",
    "trace": "traces",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
