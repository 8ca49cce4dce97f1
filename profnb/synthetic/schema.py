"""The profiler's tables: schema 1.0.0, with the MSTX, copy and GC tables of later versions."""

NOT_APPLICABLE = 4294967295
HOST_ONLY = 4_000_000_000  # the connectionId of an MSTX event with no device task; those with one count up from it
ENUM_NA, ENUM_INVALID = 65534, 65535

# A column is name[:kind]. The kind gives the declared type and says how a simulated value becomes a rank's own:
#   time     ns since the start, to the host's clock     cann, torch, memory   text, to an id in that range
#   link     a connection, to this file's numbering      thread                a thread's number, to its globalTid
DECLARED = {
    "text": "TEXT",
    "text_time": "TEXT",
    "numeric": "NUMERIC",
    "numeric_time": "NUMERIC",
    "real": "NUMERIC",
    "key": "INTEGER PRIMARY KEY",
    "key_link": "INTEGER PRIMARY KEY",
}
FIRST_STRING_ID = {"cann": 0, "torch": 2**28, "memory": 2**29}

_SPECS = {
    "SESSION_TIME_INFO": "startTimeNs:time endTimeNs:time",
    "STEP_TIME": "id startNs:time endNs:time",
    "TASK": "startNs:time endNs:time deviceId connectionId:link globalTaskId globalPid taskType:cann contextId "
    "streamId taskId modelId",
    "COMPUTE_TASK_INFO": "name:cann globalTaskId:key blockDim mixBlockDim taskType:cann opType:cann inputFormats:cann "
    "inputDataTypes:cann inputShapes:cann outputFormats:cann outputDataTypes:cann outputShapes:cann attrInfo:cann",
    "TASK_PMU_INFO": "globalTaskId name:cann value:real",
    "MEMCPY_INFO": "globalTaskId:numeric size:numeric memcpyOperation:numeric",
    "COMMUNICATION_OP": "opName:cann startNs:time endNs:time connectionId:link groupName:cann opId:key relay retry "
    "dataType algType:cann count:numeric opType:cann",
    "COMMUNICATION_TASK_INFO": "name:cann globalTaskId taskType:cann planeId groupName:cann notifyId rdmaType srcRank "
    "dstRank transportType size dataType linkType opId",
    "CANN_API": "startNs:time endNs:time type globalTid:thread connectionId:key_link name:cann",
    "PYTORCH_API": "startNs:text_time endNs:text_time globalTid:thread connectionId name:torch sequenceNumber "
    "fwdThreadId inputDtypes:torch inputShapes:torch callchainId type",
    "CONNECTION_IDS": "id connectionId:link",
    "PYTORCH_CALLCHAINS": "id stack:torch stackDepth",
    "MSTX_EVENTS": "startNs:time endNs:time eventType rangeId category message:cann globalTid:thread "
    "endGlobalTid:thread domainId:cann connectionId",
    "GC_RECORD": "startNs:time endNs:time globalTid:thread",
    "MEMORY_RECORD": "component:memory timestamp:time totalAllocated totalReserved totalActive streamPtr deviceId",
    "OP_MEMORY": "name:memory size allocationTime:time releaseTime:time activeReleaseTime:time duration activeDuration "
    "allocationTotalAllocated allocationTotalReserved allocationTotalActive releaseTotalAllocated "
    "releaseTotalReserved releaseTotalActive streamPtr deviceId",
    "AICORE_FREQ": "deviceId timestampNs:numeric_time freq",
    "HBM": "deviceId timestampNs:time bandwidth:numeric hbmId type:cann",
    "STRING_IDS": "id:key value:text",
    "RANK_DEVICE_MAP": "rankId deviceId",
    "NPU_INFO": "id name:text",
    "HOST_INFO": "hostUid:text hostName:text",
    "META_DATA": "name:text value:text",
}


def _hccl_enum(names: str) -> dict[str, int]:
    return {name: code for code, name in enumerate(names.split())} | {"N/A": ENUM_NA, "INVALID_TYPE": ENUM_INVALID}


API_TYPE = {"runtime": 5000, "hccl": 5500, "node": 10000, "model": 15000, "acl": 20000}
API_TYPE |= {"op": 50001, "queue": 50002, "trace": 50003, "mstx": 50004}
DATA_TYPE = _hccl_enum("INT8 INT16 INT32 FP16 FP32 INT64 UINT64 UINT8 UINT16 UINT32 FP64 BFP16 INT128")
LINK_TYPE = _hccl_enum("ON_CHIP HCCS PCIE ROCE SIO HCCS_SW STANDARD_ROCE RESERVED")
TRANSPORT_TYPE = _hccl_enum("SDMA RDMA LOCAL")
RDMA_TYPE = _hccl_enum(
    "RDMA_SEND_NOTIFY RDMA_SEND_PAYLOAD RDMA_PAYLOAD_PREPARE RDMA_PAYLOAD_CHECK RDMA_PAYLOAD_ACK RDMA_SEND_OP"
)
MSTX_EVENT_TYPE = {"marker": 0, "push/pop": 1, "start/end": 2, "marker_ex": 3}
MEMCPY_OPERATION = {"host to host": 0, "host to device": 1, "device to host": 2, "device to device": 3, "other": 65535}
ENUMS = {
    "ENUM_API_TYPE": API_TYPE,
    "ENUM_HCCL_DATA_TYPE": DATA_TYPE,
    "ENUM_HCCL_LINK_TYPE": LINK_TYPE,
    "ENUM_HCCL_TRANSPORT_TYPE": TRANSPORT_TYPE,
    "ENUM_HCCL_RDMA_TYPE": RDMA_TYPE,
    "ENUM_MSTX_EVENT_TYPE": MSTX_EVENT_TYPE,
    "ENUM_MEMCPY_OPERATION": MEMCPY_OPERATION,
}

COLUMNS: dict[str, dict[str, str]] = {
    table: {name: kind for name, _, kind in (column.partition(":") for column in spec.split())}
    for table, spec in (_SPECS | dict.fromkeys(ENUMS, "id:key name:text")).items()
}
INDEXES = {
    "TASK": "CREATE INDEX TaskIndex ON TASK (startNs,globalTaskId)",
    "COMMUNICATION_TASK_INFO": "CREATE INDEX CommunicationTaskIndex ON COMMUNICATION_TASK_INFO (globalTaskId)",
}


def create_table(table: str) -> str:
    columns = ",".join(f"{name} {DECLARED.get(kind, 'INTEGER')}" for name, kind in COLUMNS[table].items())
    return f"CREATE TABLE {table} ({columns})"
