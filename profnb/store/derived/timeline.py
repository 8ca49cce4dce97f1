"""Lanes and what is drawn on them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from profnb.store.job import Builder

BUILDERS: dict[str, Builder] = {}
