"""Tasks, and what other tables say about them: transfers, copies and hardware metrics."""

from __future__ import annotations

from profnb.formats.ascend_db.fields import CONNECTION, GLOBAL_TASK, Group, Known, times
from profnb.formats.sqlite.fields import ROW_NUMBER, EnumId, Field, Integer, Real, StringId
from profnb.formats.sqlite.rows import Db
from profnb.model.sqltext import integers

NO_NOTIFY_ID = 2**63 - 1
COMM_INFO = "COMMUNICATION_TASK_INFO"
TRANSFER: dict[str, Field] = {
    "op_id": Integer("opId"),
    "task_type": StringId("taskType"),
    "group_name": Group("groupName"),
    "src_rank": Known("srcRank"),
    "dst_rank": Known("dstRank"),
    "transport": EnumId("transportType", "ENUM_HCCL_TRANSPORT_TYPE"),
    "link": EnumId("linkType", "ENUM_HCCL_LINK_TYPE"),
    "rdma_type": EnumId("rdmaType", "ENUM_HCCL_RDMA_TYPE"),
    "bytes": Known("size"),
}


def task(db: Db) -> str:
    fields = {
        "task_id": ROW_NUMBER,
        "task_type": StringId("taskType"),
        "stream": Integer("streamId"),
        **times(db),
        "connection_id": CONNECTION,
        "global_task_id": GLOBAL_TASK,
        "stream_task_id": Integer("taskId"),
        "context_id": Known("contextId"),
        "model_id": Known("modelId"),
    }
    schedules = db.rows(
        "COMMUNICATION_SCHEDULE_TASK_INFO",
        {"global_task_id": GLOBAL_TASK, "name": StringId("name")},
        unique="globalTaskId",
    )
    return f"""SELECT t.*, s.name AS schedule_name
        FROM {db.rows("TASK", fields)} t LEFT JOIN {schedules} s ON {db.same("t.global_task_id", "s.global_task_id")}"""


def _replaying_ranks(db: Db) -> list[int]:
    """The ranks on which a task ran more than once."""
    query = "SELECT DISTINCT rank FROM task GROUP BY rank, global_task_id HAVING count(*) > 1"
    return [rank for (rank,) in db.answer(query)]


def _numbered(db: Db, table: str, fields: dict[str, Field], within: str) -> tuple[str, str]:
    """The tasks `t` and a table's rows `i`. Under graph replay the n-th row of an id describes its n-th execution."""
    rows = db.rows(table, {"global_task_id": GLOBAL_TASK, "place": ROW_NUMBER, **fields})
    runs = "row_number() OVER (PARTITION BY rank, global_task_id ORDER BY start_ns, task_id)"
    repeats = f"row_number() OVER (PARTITION BY rank, {within} ORDER BY place)"
    tasks = f"(SELECT rank, task_id, global_task_id, stream, start_ns, dur_ns, {runs} AS n FROM task) t"
    return tasks, f"(SELECT *, {repeats} AS n FROM {rows}) i"


def _beside_tasks(db: Db, table: str, fields: dict[str, Field]) -> str:
    """A join of the tasks `t` and their rows `i`. The last row of an id also describes its later executions."""
    same_task = db.same("t.global_task_id", "i.global_task_id")
    if not _replaying_ranks(db):
        rows = db.rows(table, {"global_task_id": GLOBAL_TASK, **fields}, unique="globalTaskId")
        return f"{rows} i JOIN task t ON {same_task}"
    tasks, rows = _numbered(db, table, fields, "global_task_id")
    return f"{tasks} ASOF JOIN {rows} ON {same_task} AND t.n >= i.n"


def comm_task(db: Db) -> str:
    fields: dict[str, Field] = {
        **TRANSFER,
        "plane": Known("planeId"),
        "data_type": EnumId("dataType", "ENUM_HCCL_DATA_TYPE"),
        "notify": Known("notifyId"),
    }
    return f"""SELECT i.*, nullif(notify, {NO_NOTIFY_ID}) AS notify_id, task_id, stream, start_ns, dur_ns
        FROM {_beside_tasks(db, COMM_INFO, fields)}"""


def transfer(db: Db) -> str | None:
    """Most of an op's tasks only signal, and are skipped. None if a transfer ran more than once."""
    if not db.has(COMM_INFO, "size"):
        return None
    fields = {"global_task_id": GLOBAL_TASK, **TRANSFER}
    described = f"(FROM {db.rows(COMM_INFO, fields, where=dict.fromkeys(db.members, 'size > 0'))} WHERE bytes > 0) i"
    same_task = db.same("t.global_task_id", "i.global_task_id")
    ids = db.copied(f"SELECT rank, global_task_id FROM {described}")
    tasks = db.rows("TASK", {"global_task_id": GLOBAL_TASK, **times(db)})
    timed = db.copied(f"SELECT t.* FROM {tasks} t JOIN {ids} i ON {same_task}")
    if db.answer(f"SELECT 1 FROM {timed} GROUP BY rank, global_task_id HAVING count(*) > 1 LIMIT 1"):
        return None
    return f"SELECT i.*, start_ns, dur_ns FROM {described} JOIN {timed} t ON {same_task}"


def memcpy(db: Db) -> str:
    fields: dict[str, Field] = {
        "direction": EnumId("memcpyOperation", "ENUM_MEMCPY_OPERATION"),
        "bytes": Integer("size"),
    }
    return f"SELECT t.rank, task_id, direction, bytes FROM {_beside_tasks(db, 'MEMCPY_INFO', fields)}"


def pmu(db: Db) -> str:
    """Unlike a transfer's size, a metric holds for one execution only."""
    fields: dict[str, Field] = {"metric": StringId("name"), "value": Real("value")}
    same_task = db.same("t.global_task_id", "i.global_task_id")
    if replaying := _replaying_ranks(db):
        tasks, rows = _numbered(db, "TASK_PMU_INFO", fields, "global_task_id, metric")
        joined = f"{tasks} JOIN {rows} ON {same_task} AND t.n = if(i.rank IN ({integers(replaying)}), i.n, 1)"
    else:
        rows = db.rows("TASK_PMU_INFO", {"global_task_id": GLOBAL_TASK, **fields})
        joined = f"{rows} i JOIN task t ON {same_task}"
    return f"SELECT t.rank, task_id, metric, value FROM {joined} WHERE metric NOT NULL"


def ccu(db: Db) -> str:
    return f"FROM {db.rows('CCU', {'event_id': ROW_NUMBER, 'name': StringId('name'), **times(db)})}"
