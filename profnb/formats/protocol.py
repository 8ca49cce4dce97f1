"""What a capture format offers. Each format is one package, with one line in `formats.known`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from profnb.formats import layout
from profnb.formats.source import Problem, Source

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection


class Workspace(Protocol):
    """What the store lends a reader."""

    interrupted: bool  # for long work outside `connection` to check

    @property
    def connection(self) -> DuckDBPyConnection: ...

    def rows(self, query: str, /, **params: Any) -> list[tuple[Any, ...]]:
        """Run a query, which may name the rank's model tables.

        Name the columns: `*` also builds those that the store derives, such as `step`, which may need this table.
        """

    def arrow(self, query: str, /, **params: Any) -> pa.Table:
        """Likewise, as an Arrow table."""

    def stretches(self) -> list[tuple[int, int]] | None:
        """The starts and ends of the only times that are asked about; None for the whole capture.

        The reader may then leave out the tasks and calls that start at other times, and what describes them.
        """

    def scratch(self, name: str, write: Callable[[Path], object]) -> Path:
        """A cached file that depends on the source's files alone; `write` makes it if it is absent."""


class Reader(Protocol):
    """Turns one source, or several of one `form`, into model tables. Subclass it to get the defaults."""

    def select(self, part: str) -> str | None:
        """SQL for a recorded table (`kernel`) or part (`kernel.detail`); None if there is nothing.

        It may name other model tables. Columns left out are NULL. A row whose times are unusable
        has a NULL `dur_ns`: it is counted and hidden. A reader of several ranks adds `rank`.
        """

    def shortcut(self, name: str) -> str | None:
        """SQL with `rank` for a few rows of a large table, if the format has a quicker way than reading it whole.

        The names are the tables `kernel_cost`, `api_cost`, `frequency` and `transfer`, and:
        `comm_launch`: the rows of `launch` that communication ops need.
        `kernel_times`: `start_ns, dur_ns` of all kernels.
        `work`: `step, name, op_type, is_comm, start_ns, dur_ns` of all kernels and ops.
        """
        return None

    def named(self, table: str, pattern: str) -> str | None:
        """Likewise for `rank, name, start_ns, dur_ns` of the rows whose name matches a regular expression."""
        return None

    def may_name(self, pattern: str) -> bool:
        """False if it is quick to tell that no kernel's name or type matches a regular expression."""
        return True

    def vendor_views(self, names: Iterable[str]) -> dict[str, str] | None:
        """For `raw_sql`: SQL for those of the file's own tables that are named. None if it is no database."""
        return None

    def recover(self, error: Exception) -> bool:
        """Prepare for another try after a failed read. False if there is no point."""
        return False

    def close(self) -> None:
        """Release the files."""


class Format(Protocol):
    """Finds the captures of one kind and opens them. Subclass it to get the defaults."""

    name: str  # the `format` of its sources
    suffixes: tuple[str, ...]  # how its files' names end, in lower case and without `.gz`
    is_sqlite: bool = False  # its reader needs DuckDB's SQLite extension
    reads_excerpts: bool = False  # its reader saves time by `Workspace.stretches`

    def sources_in(self, files: Sequence[Path], problems: list[Problem]) -> list[Source]:
        """The captures of this format among one folder's files, known by their names.

        `files` have one of `suffixes`, and are in no source or problem of a format earlier in the list.
        """

    def sources_of(self, file: Path, problems: list[Problem]) -> list[Source] | None:
        """The captures in one file, known by its content. None if it is not of this format."""

    def reader(self, sources: dict[int, Source], workspace: Workspace) -> Reader:
        """`sources` is by rank. If there are several, they have one `form`."""

    def metadata(self, source: Source) -> dict[str, Any]:
        """What the framework noted about the job, under the keys of `profiler_metadata.json`."""
        return layout.read_json(source.folder / layout.METADATA_FILE)
