"""The synthetic samples and the notebooks that ship with profnb."""

from __future__ import annotations

from pathlib import Path

from profnb.errors import ProfnbError

PACKAGE = Path(__file__).parent
#: A wheel holds them inside the package; in a checkout they lie beside it.
BUNDLED = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parent


def sample(name: str = "baseline") -> Path:
    """The path of a bundled synthetic sample."""
    known = {path.name: path for path in sorted((BUNDLED / "data_samples").iterdir()) if path.is_dir()}
    if name not in known:
        raise ProfnbError(f"There is no sample {name!r}. The samples are: {', '.join(known)}.")
    return known[name]
