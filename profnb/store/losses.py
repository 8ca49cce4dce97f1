"""Rows that are left out for their times, and the record of them that lies beside a cached table."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from profnb.formats.source import UNIX_CLOCK_NS
from profnb.store.registry import Rank

SUFFIX = ".losses"
#: A row may lie this far outside the capture's span, which some formats tell only roughly.
SLACK_NS = 10 * 10**9
#: It may also lie this many times the spread of a table's rows away from them.
SPREADS = 10


class Loss(NamedTuple):
    """`rows` of a table's `total` on a rank are left out."""

    rank: int
    table: str
    rows: int
    total: int


def read(folder: Path, names: Sequence[str]) -> list[Loss]:
    """The losses that are recorded in these files of a cache entry."""
    found: list[Loss] = []
    for name in names:
        with suppress(OSError):  # it may be evicted meanwhile
            found += [Loss(*row) for row in json.loads((folder / name).read_bytes())]
    return found


class Extent(NamedTuple):
    """The times of some rows."""

    first_ns: int | None
    last_ns: int | None
    longest_ns: int | None
    unusable: int

    @staticmethod
    def of(statistics: dict[str, dict[str, Any]]) -> Extent:
        """Of a Parquet file, from the statistics that COPY returns."""

        def number(column: str, what: str) -> int | None:
            value = statistics.get(f'"{column}"', {}).get(what)
            return None if value is None else int(value)

        first, last = ("first_ns", "last_ns") if '"first_ns"' in statistics else ("start_ns", "start_ns")
        unusable = number("dur_ns", "null_count") or 0
        return Extent(number(first, "min"), number(last, "max"), number("dur_ns", "max"), unusable)

    @staticmethod
    def of_rows(rows: pa.Table) -> Extent:
        starts, durations = rows["start_ns"], rows["dur_ns"]
        first, last, longest = (value.as_py() for value in (pc.min(starts), pc.max(starts), pc.max(durations)))
        return Extent(first, last, longest, unusable=max(starts.null_count, durations.null_count))

    def lies_within(self, ranks: Sequence[Rank]) -> bool:
        """Whether all rows surely lie within the captures of these ranks."""
        starts = [rank.source.start_ns for rank in ranks if rank.source.start_ns]
        ends = [rank.source.end_ns for rank in ranks if rank.source.end_ns]
        begin = min(starts, default=self.first_ns or 0)
        end = max(ends, default=begin)
        if end > UNIX_CLOCK_NS > begin:  # the span itself rests on a faulty row
            begin = end
        if (self.longest_ns or 0) > end - begin + SLACK_NS:
            return False
        if self.first_ns is None or self.last_ns is None:
            return True
        return begin - SLACK_NS <= self.first_ns and self.last_ns <= end + SLACK_NS


def fenced(rows: str, ranks: Sequence[Rank]) -> str:
    """SQL for the rows, with `dur_ns` NULL where they lie outside the capture. They keep the time that lies inside.

    The capture is its recorded span together with the bulk of the rows, so that a wrong span loses none of those.
    """
    spans = ", ".join(f"({rank.rank}, {_span(rank)})" for rank in ranks)
    return f"""
        WITH bulk AS (
            SELECT rank, quantile_disc(start_ns, 0.1) AS low, quantile_disc(start_ns, 0.9) AS high,
                quantile_disc(dur_ns, 0.5) AS usual_ns
            FROM {rows} JOIN (SELECT rank, max(start_ns) > {UNIX_CLOCK_NS} AS is_unix FROM {rows} GROUP BY rank)
                USING (rank)
            WHERE dur_ns NOT NULL AND (start_ns > {UNIX_CLOCK_NS}) = is_unix GROUP BY rank),
        fence AS (
            SELECT rank, {SLACK_NS} + {SPREADS} * ((high - low)::HUGEINT + usual_ns) AS slack,
                least(low, if((span_start > {UNIX_CLOCK_NS}) = (low > {UNIX_CLOCK_NS}), span_start, low)) - slack
                    AS earliest,
                greatest(high, span_end) + slack AS latest
            FROM bulk JOIN (VALUES {spans}) spans(rank, span_start, span_end) USING (rank))
        SELECT r.* EXCLUDE (place) REPLACE (
            if(start_ns < earliest OR start_ns::HUGEINT + dur_ns > latest, NULL, dur_ns) AS dur_ns,
            CASE WHEN coalesce(start_ns BETWEEN earliest AND latest, true) THEN start_ns
                WHEN start_ns::HUGEINT + dur_ns BETWEEN earliest AND latest THEN start_ns + dur_ns END AS start_ns)
        FROM (SELECT *, row_number() OVER () AS place FROM {rows}) r LEFT JOIN fence USING (rank) ORDER BY place"""


def _span(rank: Rank) -> str:
    return ", ".join(f"{time or 'NULL'}::BIGINT" for time in (rank.source.start_ns, rank.source.end_ns))
