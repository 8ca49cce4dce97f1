import json

import pytest

import profnb
from profnb.synthetic import GcPause, LoaderStall, MemoryLeak, synthesize
from profnb.topics.findings import RULES
from tests.support.hosted import HostDb
from tests.support.planted import KINDS, trial
from tests.support.tiny import SCHEMA

MS = 1_000_000


@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_fault_is_the_first_finding(tmp_path, kind):
    rule, on, truth, found = trial(tmp_path / "run", kind, seed=0, sizes=[2])
    first = found.iloc[0]
    assert first["rule"] == rule
    if on and kind not in ("slow link", "tiny kernels"):
        assert first["rank"] == on[0]
    if kind not in ("compilation", "synchronisation", "slow link"):  # those overlap with other work
        assert first["cost_ns"] == pytest.approx(truth.delay_ns(rank=first["rank"]) / 3, rel=0.12)
    assert (found["gain_ns"][1:] < first["gain_ns"] / 2).all()
    assert len(getattr(profnb.open(truth.path), first["table"])(**json.loads(first["options"])))


def test_ranks_that_stall_in_turn_cost_every_step(tmp_path):
    faults = [GcPause(20 * MS, ranks=rank, steps=rank + 1) for rank in range(4)]
    found = profnb.open(synthesize(tmp_path / "run", ranks=4, steps=4, faults=faults, detail=False).path).findings()
    assert (found["rule"][0], found["cost_ns"][0]) == ("garbage collection", pytest.approx(20 * MS, rel=0.05))
    assert found["gain_ns"][0] == pytest.approx(20 * MS, rel=0.1) and (found["gain_ns"][1:] < 4 * MS).all()


def test_steps_choose_what_is_examined_and_a_leak_is_listed(tmp_path):
    faults = [LoaderStall(40 * MS, steps=2), MemoryLeak()]
    run = profnb.open(synthesize(tmp_path / "run", ranks=1, steps=4, faults=faults).path)
    costs = [run.findings(steps=steps, rules="data loader")["cost_ns"].sum() for steps in (None, 2, "3-4")]
    assert costs == pytest.approx([10 * MS, 40 * MS, 0], rel=0.03)
    assert "256.00 MiB a step" in run.findings(rules="memory growth")["evidence"].item()


def busy(*op_types, **info):
    """One step of 100 ms, which kernels fill."""
    db = HostDb().step(1, MS, 100 * MS)
    for i, op_type in enumerate(op_types):
        db.kernel(op_type, MS + i * 100 * MS // len(op_types), 100 * MS // len(op_types), launch=MS)
        db.rows["COMPUTE_TASK_INFO"][-1] |= {column: values[i] for column, values in info.items()}
    return db


def transferring(*ops, matmul=False):
    """Each op is (start, duration, bytes, transport); the step is 10 s."""
    db = HostDb().step(1, MS, 10_000 * MS)
    db.add("ENUM_HCCL_TRANSPORT_TYPE", id=0, name="SDMA").add("ENUM_HCCL_TRANSPORT_TYPE", id=1, name="RDMA")
    db.kernel("MatMulV2" if matmul else "Add", 2 * MS, 2 * MS)
    for i, (start, dur, size, transport) in enumerate(ops):
        op_id = db.comm(f"hcom_allReduce__1_{i}_1", start, dur).ids
        task = db.task(start, dur, "SDMA")["globalTaskId"]
        db.add("COMMUNICATION_TASK_INFO", globalTaskId=task, opId=op_id, size=size, transportType=transport)
    return db


def repeated(db, add, count):
    for i in range(count):
        add(db, 2 * MS + i * MS)
    return db


def compiling(count):
    return repeated(busy("Add"), lambda db, at: db.call("aclopCompileAndExecute", at, at + 10), count)


def normalising(count):
    return repeated(busy("Add"), lambda db, at: db.op("SyncBatchNorm", at, at + 10), count)


def setting(**variables):
    return busy("Add").add("META_DATA", name="ENV_VARIABLES", value=json.dumps(variables))


NORM = ["Pows", "ReduceMean", "Adds", "Cast", "Rsqrt", "Mul"]
TWICE = (2 * MS, 4 * MS, 20 << 20, 0), (9 * MS, MS, 20 << 20, 0)
SHAPES = {"inputDataTypes": ["FLOAT16;FLOAT16"], "inputFormats": ["ND;ND"], "outputShapes": ["512,512"]}
# {rule: (a capture on which it fires, one on which it does not)}
THRESHOLDS = {
    "data loader": [busy("Add").op("enumerate(DataLoader)#x", MS, end * MS) for end in (11, 10)],
    "garbage collection": [busy("Add").gc(MS, end) for end in (2 * MS, 2 * MS - 1)],
    "compilation": [compiling(20), compiling(19)],
    "allocation": [busy("Add").call("aclrtFreePhysical", MS, end * MS) for end in (11, 10)],
    "synchronisation": [
        repeated(busy(*["Add"] * 50), lambda db, at: db.call("aclrtSynchronizeStream", at, at + 9), n) for n in (26, 25)
    ],
    "SyncBatchNorm": [normalising(20), normalising(19)],
    "host pause": [busy("Add").step(2, 101 * MS, ms * MS) for ms in (20, 19)],
    "AI CPU": [busy("Sort", taskType=["AI_CPU"]), busy("allreduceAicpuKernel", taskType=["AI_CPU"])],
    "dynamic shape": [busy("Add", "Mul", opState=["dynamic", state]) for state in ("dynamic", "static")],
    "block dim": [busy("Add", "Add", "Mul", blockDim=[24, 24, blocks]) for blocks in (25, 72)],
    "shape affinity": [
        busy("MatMulV2", inputShapes=[f"512,{k};{k},512"], blockDim=[24], **SHAPES) for k in (1000, 1024)
    ],
    "fused API": [busy(*NORM), busy(*NORM[::-1])],
    "fusible sequence": [busy(*["Mul", "Add"] * 6), busy(*["Mul"] * 6, *["Add"] * 6)],
    "environment": [setting(ASCEND_LAUNCH_BLOCKING="1"), setting(ASCEND_LAUNCH_BLOCKING="0", ACLNN_CACHE_LIMIT="")],
    "small packets": [transferring((9 * MS, MS, size, 0)) for size in (15_000_000, 16_000_000)],
    "alignment": [transferring((9 * MS, MS, size, 0)) for size in (1025, 1024)],
    "bandwidth contention": [transferring(*TWICE, matmul=matmul) for matmul in (True, False)],
    "retransmission": [transferring((9 * MS, ms * MS, 1 << 20, 1)) for ms in (4300, 3900)],
}


@pytest.mark.parametrize("rule", THRESHOLDS)
def test_a_rule_fires_from_its_threshold(make_profile, rule, monkeypatch):
    monkeypatch.setitem(SCHEMA, "ENUM_HCCL_TRANSPORT_TYPE", "id name:TEXT")
    found = [make_profile(db).findings(rules=rule) for db in THRESHOLDS[rule]]
    assert [frame["rule"].tolist() for frame in found] == [[rule], []]


def test_ranks_without_collectives_are_compared_by_compute(make_profile):
    dbs = [HostDb(rank, rank).step(1, MS, 100 * MS) for rank in range(3)]
    for db, ms in zip(dbs, (80, 99, 81), strict=True):
        db.kernel("Add", MS, ms * MS)
    found = make_profile(*dbs).findings(rules="uneven ranks")
    assert found[["rank", "cost_ns"]].to_numpy().tolist() == [[1, 18 * MS]]


@pytest.mark.parametrize("name", ["text/level1", "odd/2023", "odd/spreadsheet_saved", "odd/full_db/msprof_0.db"])
def test_other_captures_get_the_rules_that_they_have_data_for(data, name):
    found = profnb.open(data / name).findings(minor=True)
    assert len(found) and not set(found["rule"]) & set(found.attrs["skipped"])
    assert (found["share"] <= 1).all()
    assert ("data loader" in found.attrs["skipped"]) == ("spreadsheet" in name)


def test_an_empty_capture_has_no_findings_and_says_why(make_profile):
    run = make_profile(HostDb().op("aten::add", 5, 9))
    found = run.findings()
    assert found.empty and set(found.attrs["skipped"]) <= set(RULES) and "NPU" in found.attrs["skipped"]["AI CPU"]
    with pytest.raises(profnb.ProfnbError, match="rule='slow' is unknown"):
        run.findings(rules=["slow"])


def test_values_of_environment_variables_stay_out_of_findings(make_profile):
    found = make_profile(setting(HCCL_ALGO="private")).findings(rules="environment")
    assert "HCCL_ALGO is set" in found["evidence"].item() and "private" not in found.to_csv()
