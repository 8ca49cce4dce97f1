"""Partial and odd rank databases."""

from tests.support.tiny import T0, Db


def host_only():
    db = Db().step(1, T0, 1000)
    return db.add("PYTORCH_API", startNs=T0 + 100, endNs=T0 + 500, globalTid=1, name="aten::mm", type=50001)


def device_only():
    db = Db(rank=None, host=None)
    db.kernel("MatMul", T0, 300)
    db.kernel("Add", T0 + 500, 100, core="AI_VECTOR_CORE")
    return db


def no_kernels():
    db = Db().step(1, T0, 1000).comm("hcom_allReduce__1_0_1", T0 + 100, 500, launch=T0 + 50)
    db.task(T0 + 700, 10, "MEMCPY_ASYNC")
    return db


def replayed():
    """One launch of a graph with a kernel and a transfer, run in each of three steps."""
    db = Db().launch(T0 + 1, 7)
    db.add("COMPUTE_TASK_INFO", globalTaskId=70, name="MatMul", opType="MatMul", taskType="AI_CORE")
    for step in (1, 2, 3):
        at = T0 + (step - 1) * 1000
        db.step(step, at, 999).task(at + 10, 100 * step, globalTaskId=70, connectionId=7, modelId=4)
        db.add("TASK_PMU_INFO", globalTaskId=70, name="aic_mac_ratio", value=step / 10)
        db.task(at + 500, 50, "SDMA", globalTaskId=71, connectionId=8, modelId=4)
        db.comm(f"hcom_allReduce__1_0_{step}", at + 500, 50, connectionId=8, opId=step)
        db.add("COMMUNICATION_TASK_INFO", globalTaskId=71, opId=step, size=64, taskType="Memcpy")
    return db


def several_devices():
    """As msprof writes them: devices 2 and 5 work, 0 and 7 are only listed."""
    db = Db(rank=None)
    for device in (0, 2, 5, 7):
        db.add("RANK_DEVICE_MAP", rankId=-1, deviceId=device).add("NPU_INFO", id=device, name="Ascend910B")
    for device in (2, 5):
        db.kernel("Add", T0, 10 * device, deviceId=device)
        transfer = db.task(T0 + 100, 100 * device, "SDMA", deviceId=device)
        db.comm("hcom_allReduce__1_0_1", T0 + 100, 100 * device, connectionId=transfer["connectionId"])
    return db


def fused():
    db = Db().step(1, T0, 1000)
    db.kernel("MatmulAllReduce", T0 + 10, 450, core="MIX_AIC")
    db.comm("MatmulAllReduceMc2AicpuKernel_123_0_1", T0 + 20, 400, opId=0, opType="N/A")
    db.comm("hcom_allReduce__123_1_1", T0 + 600, 100, opType="N/A")
    db.add("COMMUNICATION_TASK_INFO", globalTaskId=db.task(T0 + 30, 5, "SDMA")["globalTaskId"], opId=0, size=64)
    scheduling = db.task(T0 + 15, 420, "KERNEL_AICPU")["globalTaskId"]
    return db.add("COMMUNICATION_SCHEDULE_TASK_INFO", globalTaskId=scheduling, name="allreduceAicpuKernel")


def dirty():
    """Kernels of 10, 20, 40 and 0 ns are usable. Four others and a communication op have no usable times."""
    db = Db(session=(T0, T0 + 1000)).step(1, T0, 1000)
    db.kernel("Add", T0 + 10, 10)
    db.kernel("Add", T0 + 100, 20, name=999_999)
    db.kernel("Add", T0 + 200, 40, streamId="N/A")
    db.kernel("Add", T0 + 300, 0)
    for times in [{"startNs": None}, {"startNs": 0}, {"endNs": T0}, {"endNs": "soon"}]:
        db.kernel("Add", T0 + 400, 80, **times)
    return db.comm("hcom_allReduce__1_0_1", T0 + 500, -5)
