"""What readers of text share: they copy a file's rows to Parquet once, and build every table from that copy."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow as pa

from profnb.formats.protocol import Workspace
from profnb.formats.source import Source
from profnb.formats.text_files import exact_path
from profnb.model.sqltext import integers, literal

T = TypeVar("T")


class once(Generic[T]):
    """A property that is worked out on first use.

    Before Python 3.12, `cached_property` has one lock for all instances, so ranks would be read one at a time.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self.compute.__name__] = self.compute(instance)
        return value


class Staging:
    """The sources that are read together, by rank. They have one `form`, so `first` tells what all of them hold.

    Every relation that it gives has `rank`.
    """

    def __init__(self, sources: dict[int, Source], workspace: Workspace) -> None:
        self.sources = sources
        self.workspace = workspace
        self.first = next(iter(sources.values()))
        self._files_key = _digest([(str(source.path), source.stamp) for source in sources.values()])
        self._ranks_key = _digest([self._files_key, *((rank, source.device) for rank, source in sources.items())])

    @property
    def own_device(self) -> str:
        """SQL for the device of each row's `rank`, where that is known."""
        return self.of_rank(source.device for source in self.sources.values())

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        return self.workspace.connection.execute(query).fetchall()

    def copy(self, name: str, write: Callable[[Path], object]) -> Path:
        """A Parquet file that `write` makes from the sources' files. Its column `member` is a place in `sources`.

        It names no rank or device, so the devices that share a file share its copy.
        """
        return self.workspace.scratch(f"{name}-{self._files_key}.parquet", write)

    def rows_of(self, copy: Path) -> str:
        return self.ranked(f"read_parquet({exact_path(copy)})")

    def ranked(self, rows: str) -> str:
        """A relation with `rank` in place of `member`."""
        ranks = integers(self.sources)
        rank = f"[{ranks}][member + 1]" if len(self.sources) > 1 else ranks
        return f"(SELECT {rank}::BIGINT AS rank, * EXCLUDE (member) FROM {rows})"

    def staged(self, name: str, query: Callable[[], str]) -> str:
        """The rows of a query, which is run once for these ranks."""

        def write(draft: Path) -> None:
            rows = query()
            self.workspace.connection.execute(f"COPY ({rows}) TO {literal(draft)} (FORMAT parquet, CODEC zstd)")

        return f"read_parquet({exact_path(self.workspace.scratch(f'{name}-{self._ranks_key}.parquet', write))})"

    def registered(self, name: str, rows: Iterable[Sequence[Any]], types: Mapping[str, pa.DataType]) -> str:
        """Rows made in Python. Each begins with its rank."""
        schema = pa.schema({"rank": pa.int64(), **types})
        columns = list(zip(*rows, strict=True)) or [()] * len(schema)
        arrays = [pa.array(column, field.type) for column, field in zip(columns, schema, strict=True)]
        self.workspace.connection.register(name, pa.table(arrays, schema=schema))
        return name

    def of_rank(self, numbers: Iterable[int | None]) -> str:
        """SQL for the number of each row's `rank`, given one for each of `sources`."""
        found = ["NULL" if number is None else str(number) for number in numbers]
        if len(set(found)) == 1:
            return f"({found[0]})::BIGINT"
        return f"([{', '.join(found)}]::BIGINT[])[list_position([{integers(self.sources)}], rank)]"


def _digest(values: list[Any]) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]
