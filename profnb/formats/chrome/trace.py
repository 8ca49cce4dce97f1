"""The events of the sources' traces, as relations with `rank`."""

from __future__ import annotations

from functools import partial

from profnb.formats.chrome import parse
from profnb.formats.staging import Staging, once
from profnb.formats.text_numbers import LATEST_NS
from profnb.model.sqltext import literal

ROLE = "trace"


class Trace:
    def __init__(self, staging: Staging, name: str = "events", only: tuple[bytes, ...] = ()) -> None:
        """With `only`, it is an excerpt: the events that hold one of these texts. Its `name` keeps its copies apart."""
        self.staging = staging
        self.name = name
        self.only = only

    @once
    def events(self) -> str:
        """`event_id, ph, name, cat, pid, tid, id, start_ns, dur_ns`, and `args` or, for a framework op, `op_args`."""
        sources = self.staging.sources.values()
        paths = [source.paths(ROLE) for source in sources]
        copy = self.staging.copy(self.name, partial(parse.copy_events, paths, self.only, self.staging.workspace))
        base = self.staging.of_rank(parse.bases_ns(copy))
        earliest = self.staging.of_rank(int(source.has_unix_clock) for source in sources)  # 0 is no Unix time
        return f"""(
            SELECT * EXCLUDE (ts, dur),
                CASE WHEN ts BETWEEN {earliest} AND {LATEST_NS} - {base} THEN ts + {base} END AS start_ns,
                CASE WHEN start_ns NOT NULL THEN if(ph = 'X', dur, 0) END AS dur_ns
            FROM {self.staging.rows_of(copy)})"""

    @once
    def labels(self) -> str:
        """The names of processes and threads: `name` says which, `label` is the text."""
        return self.staging.staged(f"{self.name}-labels", self._labels)

    def _labels(self) -> str:
        return f"""
            SELECT rank, name, pid, tid, min(args ->> ['name', 'labels'])::VARCHAR[] AS texts,
                replace(coalesce(texts[1], texts[2]), chr(0), '') AS label
            FROM {self.events} WHERE ph = 'M' GROUP BY rank, name, pid, tid"""

    def slices(self, condition: str, args: dict[str, str] | None = None, column: str = "args") -> str:
        """The complete events that meet a condition, with some arguments as text columns (column: key)."""
        return self.with_args(f"ph = 'X' AND ({condition})", args or {}, column)

    def with_args(self, condition: str, args: dict[str, str], column: str = "args") -> str:
        if not args:
            return f"(FROM {self.events} WHERE {condition})"
        keys = ", ".join(literal(f'$."{key}"') for key in args.values())
        cells = ", ".join(f"picked[{place}] AS {name}" for place, name in enumerate(args, 1))
        return f"""(SELECT *, {cells} FROM (
            SELECT *, json_extract_string({column}, [{keys}]) AS picked FROM {self.events} WHERE {condition}))"""
