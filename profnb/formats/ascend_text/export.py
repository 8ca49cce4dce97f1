"""The files of one text export, each copied to Parquet when it is first needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from profnb.errors import ProfnbError
from profnb.formats import text_files as files
from profnb.formats import text_numbers as numbers
from profnb.formats.ascend_text import kernel_list, side_files
from profnb.formats.chrome import batches as chrome
from profnb.formats.chrome.probe import DEVICE_BITS, TraceProbe
from profnb.formats.protocol import Workspace
from profnb.formats.source import Source
from profnb.model.sqltext import integers, literal

UNIX_CLOCK_NS = 10**17


class Export:
    def __init__(self, source: Source, workspace: Workspace) -> None:
        self.source = source
        self.workspace = workspace
        self.trace_files = self.paths("trace") + self.paths("kineto")

    def paths(self, role: str) -> list[Path]:
        return [path for path, its in zip(self.source.files, self.source.roles, strict=True) if its == role]

    def fetch(self, query: str) -> list[tuple]:
        return self.workspace.connection.execute(query).fetchall()

    def staged(self, name: str, query: Callable[[], str]) -> str:
        """A relation of a query's rows, which is run once for these files."""

        def write(draft: Path) -> None:
            self.workspace.connection.execute(f"COPY ({query()}) TO {literal(draft)} (FORMAT parquet, CODEC zstd)")

        return f"read_parquet({files.exact_path(self.workspace.scratch(f'{name}.parquet', write))})"

    def _staged_csv(self, name: str, path: Path, query: Callable[[], str]) -> str:
        import duckdb

        try:
            return self.staged(name, query)
        except (duckdb.InvalidInputException, duckdb.IOException) as error:
            lines = [line for line in str(error).splitlines() if line and not line.startswith("Original Line")]
            if isinstance(error, duckdb.IOException) and "gzip" not in lines[0].lower():
                raise
            raise ProfnbError(
                f"{path} cannot be read as CSV ({' '.join(line[:120] for line in lines[:2])}). "
                "Save it as 'CSV UTF-8', with lines under 2 MB, or copy it again."
            ) from error

    def side_file(self, role: str) -> str:
        (path,) = self.paths(role)
        return self._staged_csv(role, path, lambda: side_files.rows(path, role))

    @cached_property
    def sheets(self) -> list[kernel_list.Sheet]:
        return [kernel_list.open_sheet(path) for path in self.paths("kernels")]

    @cached_property
    def list_has_times(self) -> bool:
        return not any(map(kernel_list.why_no_times, self.sheets))

    def over_slices(self, name: str, query: Callable[[kernel_list.Sheet], str]) -> str:
        """A query's rows for each slice of the list of kernels; `line` counts on through them."""
        parts, before = [], 0
        for number, sheet in enumerate(self.sheets):
            part = self._staged_csv(f"{name}{number}", sheet.path, partial(query, sheet))
            parts.append(f"SELECT * REPLACE (line + {before} AS line) FROM {part}")
            before += self.fetch(f"SELECT count(*) FROM {part}")[0][0] if sheet is not self.sheets[-1] else 0
        return f"({' UNION ALL BY NAME '.join(parts)})"

    @cached_property
    def listed(self) -> str:
        """This device's rows of the list of kernels."""
        rows = self.over_slices("kernels", partial(kernel_list.rows, has_times=self.list_has_times))
        seen = {device for sheet in self.sheets for device in kernel_list.devices(sheet)}
        others = self.fetch(f"""SELECT device FROM {rows}
            WHERE dur_ns NOT NULL AND device NOT IN ({integers(seen or [-1])}) LIMIT 1""")
        if seen and others:
            raise ProfnbError(
                f"{self.sheets[0].path} has a few rows of device {others[0][0]} among those of device {min(seen)}. "
                "Save each device's rows in a file of its own."
            )
        mine = f"WHERE device = {self.source.device}" if self.source.shared else ""
        # The kernel that carries out a collective has a row beside the collective's own.
        carries = f"stream NOT NULL AND coalesce(regexp_full_match(name, '{kernel_list.CARRIERS}'), false)"
        has_ops = bool(self.fetch(f"SELECT 1 FROM {rows} WHERE is_comm AND NOT ({carries}) LIMIT 1"))
        return f"(SELECT *, {has_ops} AND {carries} AS is_carrier FROM {rows} {mine})"

    @cached_property
    def events(self) -> str:
        """The trace's events, with `event_id`, `start_ns` and `dur_ns`."""
        import pyarrow.parquet as pq

        cut = [path for path in self.trace_files if TraceProbe(path).is_cut]
        path = self.workspace.scratch(
            "events.parquet", lambda draft: chrome.stage(self.trace_files, cut, self.workspace, draft)
        )
        base = int(pq.read_metadata(path).metadata[b"base_ns"])
        earliest = int((self.source.start_ns or 0) > UNIX_CLOCK_NS)
        return f"""(
            SELECT * EXCLUDE (ts, dur, file_row_number), file_row_number + 1 AS event_id,
                CASE WHEN ts BETWEEN {earliest} AND {numbers.LATEST_NS - base} THEN ts + {base} END AS start_ns,
                CASE WHEN start_ns NOT NULL THEN if(ph = 'X', dur, 0) END AS dur_ns
            FROM read_parquet({files.exact_path(path)}, file_row_number = true))"""

    @cached_property
    def labels(self) -> str:
        """The names of processes and threads: `name` says which, `label` is the text."""
        return self.staged(
            "labels",
            lambda: (
                f"""SELECT name, pid, tid, min(args ->> ['name', 'labels'])::VARCHAR[] AS texts,
                replace(coalesce(texts[1], texts[2]), chr(0), '') AS label
                FROM {self.events} WHERE ph = 'M' GROUP BY name, pid, tid"""
            ),
        )

    @cached_property
    def processes(self) -> list[tuple[int, str, str]]:
        """Each lane's pid, name and label."""
        return self.fetch(f"""SELECT pid, coalesce(min(label) FILTER (name = 'process_name'), ''),
            coalesce(min(label) FILTER (name = 'process_labels'), '')
            FROM {self.labels} WHERE pid NOT NULL GROUP BY 1""")

    def lanes(self, *names: str, any_device: bool = False) -> str:
        """A condition on `pid`: this device's lanes of these names."""
        pids = [pid for pid, name, _ in self.processes if name in names]
        if self.source.shared and not any_device:
            pids = [pid for pid in pids if pid & DEVICE_BITS == self.source.device]
        return f"pid IN ({integers(pids)})"

    def slices(self, condition: str, args: dict[str, str] | None = None, column: str = "args") -> str:
        """The complete events that meet a condition, with some arguments as text columns (column: key)."""
        return self.with_args(f"ph = 'X' AND ({condition})", args or {}, column)

    def with_args(self, condition: str, args: dict[str, str], column: str = "args") -> str:
        keys = ", ".join(literal(f'$."{key}"') for key in args.values())
        cells = "".join(f", picked[{place}] AS {name}" for place, name in enumerate(args, 1))
        picked = f", json_extract_string({column}, [{keys}]) AS picked" if args else ""
        return f"(SELECT * {cells} FROM (SELECT * {picked} FROM {self.events} WHERE {condition}))"
