"""Where a synthetic capture may be written."""

import os
from pathlib import Path

from profnb.errors import ProfnbError


def new_folder(dest: str | os.PathLike[str]) -> Path:
    path = Path(dest).expanduser()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ProfnbError(f"{path} exists and is not an empty folder. Give a new folder; nothing is overwritten.")
    return path
