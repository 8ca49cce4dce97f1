"""Quantities as people read them."""

TIME_UNITS = (("s", 10**9), ("ms", 10**6), ("µs", 10**3), ("ns", 1))
SIZE_UNITS = (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1))


def unit_for(value: float, units: tuple[tuple[str, int], ...] = TIME_UNITS) -> tuple[str, int]:
    """The largest unit that the value reaches, and its size."""
    return next((unit for unit in units if abs(value) >= unit[1]), units[-1])


def _scaled(value: float, units: tuple[tuple[str, int], ...], signed: bool) -> str:
    name, size = unit_for(value, units)
    return f"{value / size:{'+' if signed and value else ''},.{2 if size > 1 else 0}f} {name}"


def duration(ns: float, *, signed: bool = False) -> str:
    return _scaled(ns, TIME_UNITS, signed)


def size(count: float, *, signed: bool = False) -> str:
    return _scaled(count, SIZE_UNITS, signed)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
