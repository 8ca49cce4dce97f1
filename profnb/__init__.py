"""Explore Huawei Ascend NPU profiles in JupyterLab."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from profnb.errors import ProfnbError, ProfnbWarning
from profnb.samples import sample

if TYPE_CHECKING:
    from profnb import epochs, synthetic
    from profnb.frames import in_unit
    from profnb.profile import Profile, open
    from profnb.runs import Runs, open_many
    from profnb.runs.reporting import report
    from profnb.share.conversion import mstx2commop
    from profnb.share.notebooks import export
    from profnb.share.tables import save_table
    from profnb.ui.frame_view import FrameView as table

#: Names that load on first use, so that `import profnb` and `profnb --help` stay quick.
_LAZY = {
    "open": "profnb.profile:open",
    "Profile": "profnb.profile:Profile",
    "open_many": "profnb.runs:open_many",
    "Runs": "profnb.runs:Runs",
    "in_unit": "profnb.frames:in_unit",
    "table": "profnb.ui.frame_view:FrameView",
    "epochs": "profnb.epochs",
    "synthetic": "profnb.synthetic",
    "mstx2commop": "profnb.share.conversion:mstx2commop",
    "report": "profnb.runs.reporting:report",
    "export": "profnb.share.notebooks:export",
    "save_table": "profnb.share.tables:save_table",
    "load_ipython_extension": "profnb.share.magic:load_ipython_extension",
}

__all__ = [
    "Profile",
    "ProfnbError",
    "ProfnbWarning",
    "Runs",
    "epochs",
    "export",
    "in_unit",
    "mstx2commop",
    "open",
    "open_many",
    "report",
    "sample",
    "save_table",
    "synthetic",
    "table",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'profnb' has no attribute {name!r}")
    module, _, attribute = _LAZY[name].partition(":")
    loaded = importlib.import_module(module)
    return getattr(loaded, attribute) if attribute else loaded


def __dir__() -> list[str]:
    return sorted({*__all__, *_LAZY})


if "IPython" in sys.modules:
    importlib.import_module("profnb.share.magic").load_if_running()
