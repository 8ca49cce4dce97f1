"""The total of torch_npu's allocators, which it does not record once kernels' workspaces have one of their own."""

WORKSPACE = "WORKSPACE"
TOTAL = f"PTA+GE+{WORKSPACE}"
TOTALS = (TOTAL, "PTA+GE")  # the first of these that a rank has covers all its tensors
CURVES = ("allocated_bytes", "reserved_bytes", "active_bytes")


def with_total(samples: str) -> str:
    """SQL for `memory`: these samples, which have `rank`, and where some are of workspaces, their sum with `PTA+GE`.

    Before the first sample of `PTA+GE` the sum is not known.
    """

    def latest(curve: str, component: str) -> str:
        return f"last_value(if(component = '{component}', {curve}, NULL) IGNORE NULLS) OVER so_far"

    sums = [f"{latest(curve, 'PTA+GE')} + coalesce({latest(curve, WORKSPACE)}, 0) AS {curve}" for curve in CURVES]
    return f"""
        WITH samples AS MATERIALIZED ({samples})
        FROM samples UNION ALL BY NAME
        SELECT * FROM (
            SELECT rank, '{TOTAL}' AS component, ts_ns, {", ".join(sums)}
            FROM (SELECT *, row_number() OVER () AS place FROM samples WHERE component IN ('PTA+GE', '{WORKSPACE}')
                AND rank IN (SELECT rank FROM samples WHERE component = '{WORKSPACE}'))
            WINDOW so_far AS (PARTITION BY rank ORDER BY ts_ns, place) ORDER BY rank, ts_ns, place)
        WHERE allocated_bytes NOT NULL"""
