"""Kernels: the rows of TASK that COMPUTE_TASK_INFO describes."""

from __future__ import annotations

from profnb.formats import names
from profnb.formats.ascend_db.fields import CONNECTION, COUNTED, GLOBAL_TASK, Known, Shapes, times, unquoted
from profnb.formats.sqlite.fields import ROW_NUMBER, Field, Integer, StringId
from profnb.formats.sqlite.rows import Conditions, Db
from profnb.model.sqltext import literal

INFO = "COMPUTE_TASK_INFO"
STRING_IDS: dict[str, Field] = {
    "name_id": Integer("name"),
    "type_id": Integer("opType"),
    "core_id": Integer("taskType"),
    "shapes_id": Integer("inputShapes"),
}
KERNEL_TASK_TYPES = ", ".join(literal(task_type) for task_type in names.CORES if task_type.startswith("KERNEL_"))


def kernel(db: Db) -> str:
    if not db.is_filled(INFO):
        return _unnamed_kernels(db)
    own: dict[str, Field] = {"task_id": ROW_NUMBER, "stream": Integer("streamId"), "connection_id": CONNECTION}
    if db.has_string("MODEL_EXECUTE"):  # a graph ran
        own["model_id"] = Known("modelId")
    return _with_texts(db, f"FROM {_described_tasks(db, own)}")


def kernel_cost(db: Db) -> str | None:
    """Counted before any text is looked up."""
    if not db.is_filled(INFO):
        return None
    tasks = _described_tasks(db, {})
    return _with_texts(db, f"SELECT * EXCLUDE (start_ns, global_task_id), {COUNTED} FROM {tasks} GROUP BY ALL")


def kernel_times(db: Db) -> str | None:
    if not db.is_filled(INFO):
        return None
    described = db.sized(f"FROM {db.rows(INFO, {'global_task_id': GLOBAL_TASK})}")
    return f"""SELECT rank, start_ns, dur_ns FROM {_tasks(db, {})} t
        SEMI JOIN {described} i ON {db.same("t.global_task_id", "i.global_task_id")}"""


def _info(db: Db) -> str:
    return db.sized(f"FROM {db.rows(INFO, {'global_task_id': GLOBAL_TASK, **STRING_IDS}, unique='globalTaskId')}")


def _strings(db: Db) -> str:
    return db.strings_in(_info(db), STRING_IDS)


def _lacks_cores(db: Db) -> bool:
    without_core = f"FROM {_info(db)} i ANTI JOIN {_strings(db)} s ON {db.same('s.id', 'i.core_id')}"
    return bool(db.answer(f"{without_core} LIMIT 1"))


def _tasks(db: Db, fields: dict[str, Field]) -> str:
    """The rows of TASK that may be kernels, with their times and these fields."""
    where: Conditions | None = None
    if len(db.members) > 1 and db.has(INFO, "globalTaskId") and db.has("TASK", "globalTaskId"):
        where = dict.fromkeys(db.members, f"+globalTaskId IN (SELECT globalTaskId FROM {INFO})")  # most are no kernels
    return db.rows("TASK", {**fields, **times(db), "global_task_id": GLOBAL_TASK}, where=where)


def _described_tasks(db: Db, fields: dict[str, Field]) -> str:
    """Each column read from TASK, the largest table, costs; so those that tell the core are read only if need be."""
    if _lacks_cores(db):
        fields = {**fields, "task_type": StringId("taskType"), "context_id": Known("contextId")}
    return f"""(SELECT t.*, {", ".join(STRING_IDS)} FROM {_tasks(db, fields)} t
        JOIN {_info(db)} i ON {db.same("t.global_task_id", "i.global_task_id")})"""


def _with_texts(db: Db, kernels: str) -> str:
    strings = _strings(db)
    inferred_core = names.core_from("task_type", "context_id", "n.value") if _lacks_cores(db) else "NULL"
    cores = f"(SELECT rank, id, {names.core_named('value')} AS value FROM {strings})"
    shapes = f"(SELECT rank, id, {unquoted('value')} AS value FROM {strings})"
    return f"""
        SELECT k.*, n.value AS name, coalesce(o.value, {names.op_type_from("n.value")}) AS op_type,
            coalesce(c.value, {inferred_core}) AS core, o.id IS NULL OR c.id IS NULL AS inferred,
            s.value AS input_shapes
        FROM ({kernels}) k
        LEFT JOIN {strings} n ON {db.same("n.id", "k.name_id")}
        LEFT JOIN {strings} o ON {db.same("o.id", "k.type_id")}
        LEFT JOIN {cores} c ON {db.same("c.id", "k.core_id")}
        LEFT JOIN {shapes} s ON {db.same("s.id", "k.shapes_id")}"""


def undescribed_tasks(db: Db) -> str:
    """The rows of `task` that ran a kernel of which the file says nothing more.

    A mixed kernel and a collective each have one more row of such a type, which only wraps their own.
    """
    described = " UNION ALL ".join(
        f"FROM {db.rows(table, {'global_task_id': GLOBAL_TASK})}"
        for table in (INFO, "COMMUNICATION_TASK_INFO", "COMMUNICATION_SCHEDULE_TASK_INFO")
    )
    tasks = """SELECT rank, task_id, task_type, stream, start_ns, dur_ns, connection_id, global_task_id, stream_task_id,
        context_id, model_id FROM task"""
    ops = db.rows("COMMUNICATION_OP", {"connection_id": CONNECTION})
    return f"""(
        FROM ({tasks} WHERE task_type IN ({KERNEL_TASK_TYPES})) t
        ANTI JOIN ({described}) d ON {db.same("d.global_task_id", "t.global_task_id")}
        ANTI JOIN {ops} o ON {db.same("o.connection_id", "t.connection_id")}
        ANTI JOIN ({tasks} WHERE context_id NOT NULL) part ON {db.same("part.stream", "t.stream")}
            AND part.stream_task_id = if(t.context_id IS NULL, t.stream_task_id, NULL)
            AND part.connection_id IS NOT DISTINCT FROM t.connection_id)"""


def _unnamed_kernels(db: Db) -> str:
    """A file that describes no kernel still has their times. Their task type stands for their name."""
    return f"""SELECT *, task_type AS name, task_type AS op_type, {names.core_named("task_type")} AS core,
        true AS inferred FROM {undescribed_tasks(db)}"""


def kernel_detail(db: Db) -> str:
    fields = {
        "global_task_id": GLOBAL_TASK,
        "blocks": Known("blockNum", "blockDim", "block_dim"),
        "mix_block_num": Known("mixBlockNum", "mixBlockDim"),
        "input_types": StringId("inputDataTypes"),
        "input_formats": StringId("inputFormats"),
        "output_shapes": Shapes("outputShapes"),
        "output_types": StringId("outputDataTypes"),
        "output_formats": StringId("outputFormats"),
        "attributes": StringId("attrInfo"),
        "op_state": StringId("opState"),
        "hf32_eligible": StringId("hf32Eligible"),
        "simt_grid": StringId("gridDim"),
        "block_text": StringId("blockDim"),
    }
    # Where blockNum or gridDim is filled in, blockDim is the id of a SIMT block's text, not a core count.
    has_simt = db.has(INFO, "blockNum") and db.has(INFO, "gridDim")
    return f"""
        SELECT k.task_id, i.*, nullif(blocks, 0) AS block_num, hf32_eligible = 'YES' AS hf32,
            if({has_simt} OR simt_grid NOT NULL, block_text, NULL) AS simt_block
        FROM kernel k JOIN {db.rows(INFO, fields, unique="globalTaskId")} i
            ON {db.same("i.global_task_id", "k.global_task_id")}"""
