"""Device tables of the SQLite export, as model tables."""

from __future__ import annotations

from profnb.formats import names
from profnb.formats.ascend_db.rows import Db
from profnb.model.sqltext import integers

INFO = "COMPUTE_TASK_INFO"


def _shapes(column: str) -> str:
    return f"""nullif(trim({column}, '"'), 'N/A')"""


def kernel(db: Db, *, counted: bool = False) -> str:
    """If `counted`, `kernel_cost`. Each column read from TASK, the largest table, costs; so does inferring cores."""
    # Copied, so that the join builds on it and not on TASK.
    info = db.copied(f"FROM {db.rows(INFO, 'globalTaskId name opType taskType inputShapes', unique='globalTaskId')}")
    strings, where = db.strings, None
    if len(db.members) > 1:  # most tasks are no kernels, and most strings no kernel's
        used = f"SELECT DISTINCT rank, unnest([name, opType, taskType, inputShapes]) AS id FROM {info}"
        strings = db.copied(f"FROM {strings} SEMI JOIN ({used}) USING (rank, id)")
        if db.has(INFO, "globalTaskId") and db.has("TASK", "globalTaskId"):
            where = dict.fromkeys(db.members, f"+globalTaskId IN (SELECT globalTaskId FROM {INFO})")
    lacks_cores = f"FROM {info} i ANTI JOIN {strings} s ON {db.same('s.id', 'i.taskType')} LIMIT 1"
    spec, kind, core = "times globalTaskId", "t.rank, i.name, opType, i.taskType, inputShapes, dur_ns", "NULL"
    if db.workspace.connection.execute(lacks_cores).fetchall():
        spec, kind = f"{spec} taskType$ contextId?", f"{kind}, t.taskType AS ran_as, contextId"
        core = names.core_from("ran_as", "contextId", "n.value")
    own = "count(*) AS calls"
    if not counted:
        spec += " rowid streamId connectionId?"
        own = """t.rowid AS task_id, streamId AS stream, connectionId AS connection_id, start_ns,
            t.globalTaskId AS global_task_id"""
    return f"""
        SELECT k.* REPLACE (n.value AS name), coalesce(o.value, {names.op_type_from("n.value")}) AS op_type,
            coalesce(c.value, {core}) AS core, o.id IS NULL OR c.id IS NULL AS inferred, s.value AS input_shapes
        FROM (SELECT {kind}, {own} FROM {db.rows("TASK", spec, where=where)} t
            JOIN {info} i ON {db.same("t.globalTaskId", "i.globalTaskId")} {"GROUP BY ALL" * counted}) k
        LEFT JOIN {strings} n ON {db.same("n.id", "k.name")}
        LEFT JOIN {strings} o ON {db.same("o.id", "k.opType")}
        LEFT JOIN {strings} c ON {db.same("c.id", "k.taskType")}
        LEFT JOIN (SELECT rank, id, {_shapes("value")} AS value FROM {strings}) s
            ON {db.same("s.id", "k.inputShapes")}"""


def kernel_detail(db: Db) -> str:
    # Where blockNum or gridDim is filled in, blockDim is the id of a SIMT block's text, not a core count.
    simt = db.has(INFO, "blockNum") and db.has(INFO, "gridDim")
    info = db.rows(
        INFO,
        """globalTaskId blockNum|blockDim|block_dim mixBlockNum|mixBlockDim inputDataTypes$ inputFormats$
        outputShapes$ outputDataTypes$ outputFormats$ attrInfo$ opState$ gridDim$ blockDim$""",
        unique="globalTaskId",
    )
    return f"""
        SELECT k.rank, task_id, nullif(blockNum, 0) AS block_num, mixBlockNum AS mix_block_num,
            inputDataTypes AS input_types, inputFormats AS input_formats, {_shapes("outputShapes")} AS output_shapes,
            outputDataTypes AS output_types, outputFormats AS output_formats, attrInfo AS attributes,
            opState AS op_state, gridDim AS simt_grid,
            if({simt} OR gridDim IS NOT NULL, blockDim, NULL) AS simt_block
        FROM kernel k JOIN {info} i ON {db.same("i.globalTaskId", "k.global_task_id")}"""


def task(db: Db) -> str:
    tasks = db.rows("TASK", "rowid times taskType$ streamId connectionId? globalTaskId taskId contextId? modelId?")
    return f"""
        SELECT t.rank, t.rowid AS task_id, t.taskType AS task_type, s.name AS schedule_name, streamId AS stream,
            start_ns, dur_ns, connectionId AS connection_id, t.globalTaskId AS global_task_id,
            taskId AS stream_task_id, contextId AS context_id, modelId AS model_id
        FROM {tasks} t
        LEFT JOIN {db.rows("COMMUNICATION_SCHEDULE_TASK_INFO", "globalTaskId name$", unique="globalTaskId")} s
            ON {db.same("t.globalTaskId", "s.globalTaskId")}"""


def _join_tasks(db: Db, rows: str, within: str, *, reuse_last: bool) -> str:
    """Rows beside their task's columns. Under graph replay the n-th row of an id describes its n-th execution."""
    same_task = db.same("t.global_task_id", "i.globalTaskId")
    if not db.replaying:
        return f"{rows} i JOIN task t ON {same_task}"
    numbered = f"(SELECT *, row_number() OVER (PARTITION BY rank, {within} ORDER BY rowid) AS n FROM {rows}) i"
    runs = """(SELECT *, row_number() OVER (PARTITION BY rank, global_task_id ORDER BY start_ns, task_id) AS n
        FROM task) t"""
    if reuse_last:
        return f"{runs} ASOF JOIN {numbered} ON {same_task} AND t.n >= i.n"
    return f"{runs} JOIN {numbered} ON {same_task} AND t.n = if(i.rank IN ({integers(db.replaying)}), i.n, 1)"


def comm_task(db: Db) -> str:
    info = db.rows(
        "COMMUNICATION_TASK_INFO",
        """rowid globalTaskId opId taskType$ groupName$ planeId? srcRank? dstRank? transportType@HCCL_TRANSPORT_TYPE
        linkType@HCCL_LINK_TYPE rdmaType@HCCL_RDMA_TYPE dataType@HCCL_DATA_TYPE size notifyId?""",
        unique="" if db.replaying else "globalTaskId",
    )
    return f"""
        SELECT t.rank, task_id, opId AS op_id, i.taskType AS task_type, groupName AS group_name, planeId AS plane,
            srcRank AS src_rank, dstRank AS dst_rank, transportType AS transport, linkType AS link,
            rdmaType AS rdma_type, dataType AS data_type, if(size >= 0, size, NULL) AS bytes,
            nullif(notifyId, 9223372036854775807) AS notify_id, stream, start_ns, dur_ns
        FROM {_join_tasks(db, info, "globalTaskId", reuse_last=True)}"""


def memcpy(db: Db) -> str:
    spec = "rowid globalTaskId size memcpyOperation@MEMCPY_OPERATION"
    info = db.rows("MEMCPY_INFO", spec, unique="" if db.replaying else "globalTaskId")
    return f"""SELECT t.rank, task_id, memcpyOperation AS direction, size AS bytes
        FROM {_join_tasks(db, info, "globalTaskId", reuse_last=True)}"""


def pmu(db: Db) -> str:
    info = db.rows("TASK_PMU_INFO", f"{'rowid' if db.replaying else ''} globalTaskId name$ value:real")
    return f"""SELECT t.rank, task_id, i.name AS metric, value
        FROM {_join_tasks(db, info, "globalTaskId, name", reuse_last=False)} WHERE i.name IS NOT NULL"""


def comm_op(db: Db) -> str:
    ops = db.rows(
        "COMMUNICATION_OP",
        """opId|rowid times opName$ opType$ groupName$ dataType@HCCL_DATA_TYPE count algType$ relay retry rankSize?
        connectionId?""",
    )
    on_this_device = "true"
    if db.source.shared and not db.has("COMMUNICATION_OP", "deviceId"):
        on_this_device = """coalesce(opId IN (SELECT op_id FROM comm_task), false)
            OR coalesce(connectionId IN (SELECT connection_id FROM task), false)"""
    return f"""
        SELECT rank, opId AS op_id, opName AS name, coalesce(opType, {names.comm_type_from("opName")}) AS op_type,
            opType IS NULL AS inferred, groupName AS group_name, dataType AS data_type, count, algType AS algorithm,
            relay <> 0 AS relay, retry <> 0 AS retry, rankSize AS group_size, start_ns, dur_ns,
            connectionId AS connection_id
        FROM {ops} WHERE {on_this_device}"""
