"""The steps of a rank of which only the profiler's sums are at hand."""


def summed_steps(totals: str | None, ops: str, began: str) -> str:
    """SQL for `step`, from a query like `step_summary`, a relation like `comm_summary`, and when profiling began.

    The sums give a step's length, but not its start. It is taken to follow the steps before it from the start of
    profiling, as far as it still holds all its ops.
    """
    lengths = "SELECT 0 AS rank, 0 AS step, 0 AS length_ns WHERE false"
    if totals:
        lengths = f"""SELECT rank, step, max(compute_ns + exposed_comm_ns + free_ns + coalesce(preparing_ns, 0))
            AS length_ns FROM ({totals}) GROUP BY ALL"""
    spans = f"""SELECT rank, step, min(start_ns) AS first_ns, max(start_ns + elapsed_ns) AS last_ns
        FROM {ops} WHERE step + start_ns + elapsed_ns NOT NULL GROUP BY ALL"""
    return f"""
        SELECT rank, step, dur_ns, greatest(last_ns - dur_ns, least(first_ns, {began} + before_ns)) AS start_ns
        FROM (SELECT *, (sum(dur_ns) OVER (PARTITION BY rank ORDER BY step) - dur_ns)::BIGINT AS before_ns
            FROM (SELECT *, greatest(length_ns, last_ns - first_ns) AS dur_ns
                FROM ({spans}) LEFT JOIN ({lengths}) USING (rank, step)))
        ORDER BY rank, step"""
