"""SQL that turns the text of a number into an exact integer."""

from profnb.formats.names import NOT_APPLICABLE

LATEST_NS = 9 * 10**18  # adding a duration to a later time could overflow


def duration_ns(micros: str) -> str:
    """NULL unless the text is a number of microseconds from 0 to 27 hours."""
    value = f"TRY_CAST({micros} AS DECIMAL(14, 3))"
    return f"(CASE WHEN {value} >= 0 THEN TRY({value} * 1000)::BIGINT END)"


def time_ns(micros: str) -> str:
    """Unix microseconds have 19 digits. DuckDB casts so wide a decimal slowly, so only rare spellings take that way."""
    fraction = duration_ns(f"'0.' || split_part({micros}, '.', 2) || '0'")
    return rf"""(CASE
        WHEN instr({micros}, '.') = strlen({micros}) - 3 AND NOT contains({micros}, 'e') AND NOT contains({micros}, 'E')
            AND strlen({micros}) > 3 THEN TRY_CAST(replace({micros}, '.', '') AS BIGINT)
        WHEN regexp_full_match({micros}, '\d+(\.\d*)?')
            THEN TRY(split_part({micros}, '.', 1)::BIGINT * 1000 + {fraction})
        WHEN regexp_full_match({micros}, '\d+(\.\d*)?[eE][-+]?\d\d?')
            THEN TRY(({micros}::DECIMAL(22, 3) * 1000)::BIGINT) END)"""


def integer(text: str) -> str:
    return f"TRY_CAST({text} AS BIGINT)"


def optional_id(text: str) -> str:
    """An id whose sentinels are NULL."""
    return f"(CASE WHEN {integer(text)} BETWEEN 0 AND {2**53} THEN nullif({integer(text)}, {NOT_APPLICABLE}) END)"


def real(text: str) -> str:
    return f"(CASE WHEN isfinite(TRY_CAST({text} AS DOUBLE)) THEN TRY_CAST({text} AS DOUBLE) END)"
