"""Who the ranks are."""

from profnb.model.schema import INT, TEXT, Column, Table

DIMENSIONS = {"tp": "tensor", "pp": "pipeline", "dp": "data", "ep": "expert", "cp": "context"}

TABLES = [
    Table(
        "ranks",
        "a rank, as in `run.ranks`",
        [
            Column("cluster", TEXT, "The folder that holds its rank folder"),
            Column("host", TEXT, "The host's name"),
            Column("host_id", TEXT, "The profiler's id for the host"),
            Column("device", INT, "The device's number on its host"),
            Column("recorded_rank", INT, "The rank that the capture records"),
            Column("chip", TEXT, "The kind of device"),
            Column("level", TEXT, "The profiler level"),
            Column("file", TEXT, "The file that is read"),
            *(Column(name, INT, f"Its position in {kind} parallelism") for name, kind in DIMENSIONS.items()),
        ],
    )
]
