"""Tiny rank databases in the real schema, written row by row."""

import sqlite3
from contextlib import closing

T0 = 1_736_410_576_000_000_000
NONE = 4294967295

# `$` marks a string id: give text, and it is entered in STRING_IDS. Columns are INTEGER unless they say otherwise.
SCHEMA = {
    "TASK": "startNs endNs deviceId connectionId globalTaskId globalPid taskType$ contextId streamId taskId modelId",
    "COMPUTE_TASK_INFO": "name$ globalTaskId blockDim mixBlockDim taskType$ opType$ inputFormats$ inputDataTypes$"
    " inputShapes$ outputFormats$ outputDataTypes$ outputShapes$ attrInfo$",
    "COMMUNICATION_OP": "opName$ startNs endNs connectionId groupName$ opId relay retry dataType algType$"
    " count:NUMERIC opType$",
    "COMMUNICATION_TASK_INFO": "name$ globalTaskId taskType$ planeId groupName$ notifyId rdmaType srcRank dstRank"
    " transportType size dataType linkType opId",
    "COMMUNICATION_SCHEDULE_TASK_INFO": "name$ globalTaskId taskType$ opType$",
    "TASK_PMU_INFO": "globalTaskId name$ value:NUMERIC",
    "CANN_API": "startNs endNs type globalTid connectionId name$",
    "PYTORCH_API": "startNs:TEXT endNs:TEXT globalTid connectionId name$ sequenceNumber fwdThreadId inputDtypes$"
    " inputShapes$ callchainId type",
    "CONNECTION_IDS": "id connectionId",
    "PYTORCH_CALLCHAINS": "id stack$ stackDepth",
    "MSTX_EVENTS": "startNs endNs eventType rangeId category message$ globalTid endGlobalTid domainId$ connectionId",
    "STEP_TIME": "id startNs endNs",
    "RANK_DEVICE_MAP": "rankId deviceId",
    "HOST_INFO": "hostUid:TEXT hostName:TEXT",
    "NPU_INFO": "id name:TEXT",
    "META_DATA": "name:TEXT value:TEXT",
    "SESSION_TIME_INFO": "startTimeNs endTimeNs",
}


class Db:
    """Collects rows, then `save`s them. Tables and columns beyond SCHEMA appear as they are used."""

    def __init__(self, rank=0, device=0, host="node-a", session=None):
        self.device = device
        self.rows = {}
        self.ids = 0
        if rank is not None:
            self.add("RANK_DEVICE_MAP", rankId=rank, deviceId=device)
        if host:
            self.add("HOST_INFO", hostUid=f"uid-{host}", hostName=host)
        if session:
            self.add("SESSION_TIME_INFO", startTimeNs=session[0], endTimeNs=session[1])

    def add(self, table, **row):
        self.rows.setdefault(table, []).append(row)
        return self

    def task(self, start, dur, task_type="KERNEL_AICORE", launch=None, **columns):
        """Returns the row. `launch` is the start of the CANN call that launched it."""
        self.ids += 1
        row = {"startNs": start, "endNs": start + dur, "deviceId": self.device, "connectionId": self.ids}
        row |= {"globalTaskId": self.ids, "taskType": task_type, "contextId": NONE, "streamId": 2, "modelId": NONE}
        self.add("TASK", **{**row, "taskId": self.ids, **columns})
        if launch is not None:
            self.launch(launch, self.rows["TASK"][-1]["connectionId"])
        return self.rows["TASK"][-1]

    def launch(self, start, connection):
        return self.add(
            "CANN_API", startNs=start, endNs=start + 1, type=10000, globalTid=1, connectionId=connection, name="launch"
        )

    def kernel(self, op_type, start, dur, name=None, core="AI_CORE", shapes="N/A", **task):
        row = self.task(start, dur, **task)
        info = {"name": op_type if name is None else name, "opType": op_type, "taskType": core, "inputShapes": shapes}
        self.add("COMPUTE_TASK_INFO", globalTaskId=row["globalTaskId"], **info)
        return row

    def comm(self, name, start, dur, group="group", launch=None, **columns):
        self.ids += 1
        row = {"opName": name, "startNs": start, "endNs": start + dur, "connectionId": self.ids, "groupName": group}
        if launch is not None:
            self.launch(launch, self.ids)
        return self.add("COMMUNICATION_OP", **{**row, "opId": self.ids, "opType": name.split("__")[0] + "_", **columns})

    def step(self, number, start, dur):
        return self.add("STEP_TIME", id=number, startNs=start, endNs=start + dur)

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        strings = {}
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            for table, rows in {"TASK": [], **self.rows}.items():
                specs = {spec.split(":")[0].rstrip("$"): spec for spec in SCHEMA.get(table, "").split()}
                for row in rows:
                    specs |= {c: c + "$" * isinstance(v, str) for c, v in row.items() if c not in specs}
                declared = ", ".join(f"{c} {spec.partition(':')[2] or 'INTEGER'}" for c, spec in specs.items())
                db.execute(f"CREATE TABLE {table} ({declared})")
                for row in rows:
                    cells = [
                        strings.setdefault(row[c], len(strings))
                        if "$" in spec and isinstance(row.get(c), str)
                        else row.get(c)
                        for c, spec in specs.items()
                    ]
                    db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(cells))})", cells)
            db.execute("CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT)")
            db.executemany("INSERT INTO STRING_IDS VALUES (?, ?)", [(i, text) for text, i in strings.items()])
        return path


def write_run(folder, *dbs):
    """Save each Db in a rank folder of the PyTorch layout."""
    for i, db in enumerate(dbs):
        db.save(folder / f"worker{i}_ascend_pt" / "ASCEND_PROFILER_OUTPUT" / "ascend_pytorch_profiler.db")
    return folder
