"""Where in a transformer each piece of device work belongs."""

from profnb.model.schema import BOOL, DURATION, INT, START, TEXT, Column, Table

DIRECTIONS = ("forward", "recompute", "backward")
BLOCKS = ("attention", "mlp", "moe", "embedding", "head", "optimizer", "other")

PLACE_IN_MODEL = [
    Column("microbatch", INT, "Counts the passes of one direction within a step, from 0"),
    Column("direction", TEXT, "`forward`, `recompute` or `backward`; NULL outside the passes"),
    Column("layer", INT, "Counts the rank's layers from 0 in forward order; NULL outside them"),
    Column("block", TEXT, f"One of {', '.join(f'`{block}`' for block in BLOCKS)}; NULL if the model has no layers"),
    Column("draft", BOOL, "Part of a draft pass after the head (speculative decoding), whose `layer` is NULL"),
]

TABLES = [
    Table(
        "layer_span",
        "consecutive kernels and communication ops in one block of one layer",
        [
            Column("span_id", INT, "Counts the rank's spans in order of start"),
            Column("step", INT, "The step of its work"),
            *PLACE_IN_MODEL,
            START,
            DURATION,
            Column("count", INT, "Its kernels"),
            Column("kernel_ns", INT, "Their summed duration"),
            Column("comm_ns", INT, "The summed duration of its communication ops"),
            Column("tokens", INT, "Rows of its first matmul; only in a forward pass's first block and head"),
            Column("in_graph", BOOL, "That matmul ran in a replayed graph"),
            Column("attends_to", TEXT, "`prefill`, `decode` or `mixed`, where its attention kernels' names say so"),
        ],
    )
]
