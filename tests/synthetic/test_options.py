import json
import re
from pathlib import Path

import pytest

from profnb import synthetic
from profnb.errors import ProfnbError
from profnb.synthetic.samples import write_samples

SAMPLES = Path(__file__).parents[2] / "data_samples"
SMALL = {"steps": 2, "layers": 1}
KERNEL_TIMES = "SELECT startNs, endNs FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId) ORDER BY 1"


def test_committed_samples_equal_fresh_ones(tmp_path, query, tables):
    for name, truth in write_samples(tmp_path).items():
        fresh = sorted(path.relative_to(tmp_path) for path in truth.path.rglob("*.*"))
        assert fresh == sorted(path.relative_to(SAMPLES) for path in (SAMPLES / name).rglob("*.*"))
        for path in fresh:
            if path.suffix != ".db":
                assert (tmp_path / path).read_text() == (SAMPLES / path).read_text()
                continue
            assert tables(tmp_path / path) == tables(SAMPLES / path)
            for table in tables(tmp_path / path):
                rows = f"SELECT * FROM {table} ORDER BY rowid"
                assert query(tmp_path / path, rows) == query(SAMPLES / path, rows), (path, table)


def test_samples_stay_small():
    assert sum(path.stat().st_size for path in SAMPLES.rglob("*") if path.is_file()) < 7_000_000


def test_schema_equals_the_real_one(job, data, query, tables):
    real = data / "db/level1/rank1_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_1.db"
    ours = job(**SMALL).files[1]
    assert tables(ours) - tables(real) == {"MSTX_EVENTS", "MEMCPY_INFO", "ENUM_MEMCPY_OPERATION"}
    for table in tables(ours) & tables(real):
        sql = f"SELECT * FROM {table}" if table.startswith("ENUM") else f"PRAGMA table_info({table})"
        assert query(ours, sql) == query(real, sql), table
    metrics = "SELECT DISTINCT s(name) FROM TASK_PMU_INFO ORDER BY 1"
    assert query(ours, metrics) == query(real, metrics)


@pytest.mark.parametrize(
    "option, absent",
    [
        ({"level": 0}, {"TASK_PMU_INFO"}),
        ({"step_time": False}, {"STEP_TIME"}),
        ({"mstx": False}, {"MSTX_EVENTS"}),
        ({"markers_only": True}, {"COMMUNICATION_OP", "COMMUNICATION_TASK_INFO"}),
        (
            {"detail": False},
            {"TASK_PMU_INFO", "MEMORY_RECORD", "OP_MEMORY", "HBM", "PYTORCH_CALLCHAINS", "COMMUNICATION_TASK_INFO"},
        ),
    ],
)
def test_recording_options_drop_tables_but_move_no_kernel(job, query, tables, option, absent):
    full, reduced = job(**SMALL).files[1], job(**SMALL, **option).files[1]
    assert tables(full) - tables(reduced) == absent
    assert query(full, KERNEL_TIMES) == query(reduced, KERNEL_TIMES)


def test_seeds_and_ranks_differ(job, query):
    first, second = job(**SMALL), job(**SMALL, seed=1)
    assert query(first.files[0], KERNEL_TIMES) != query(second.files[0], KERNEL_TIMES)
    assert not first.groups.keys() & second.groups.keys()
    for ids in ("SELECT id FROM STRING_IDS WHERE value = 'MatMulV2'", "SELECT connectionId FROM COMMUNICATION_OP"):
        assert query(first.files[0], ids) != query(first.files[1], ids)


def test_level_0_has_only_names(job, query):
    file = job(**SMALL, level=0).files[0]
    assert query(file, "SELECT DISTINCT s(opType), s(taskType), s(inputShapes) FROM COMPUTE_TASK_INFO") == [
        ("N/A",) * 3
    ]
    assert query(file, "SELECT DISTINCT size, planeId FROM COMMUNICATION_TASK_INFO") == [(-1, 4294967295)]


def test_markers_describe_the_same_collectives_in_both_forms(job, query):
    native = "SELECT startNs, endNs, s(groupName), count FROM COMMUNICATION_OP ORDER BY 1"
    marked = (
        "SELECT t.startNs, t.endNs, s(message) FROM MSTX_EVENTS JOIN TASK t USING (connectionId) "
        "WHERE s(domainId) = 'communication' ORDER BY 1"
    )
    rebuilt, forms = [], set()
    for start, end, message in query(job(**SMALL, ranks=4, markers_only=True).files[2], marked):
        forms.add(message[0])
        if message.startswith("{"):
            group, elements = map(json.loads(message).get, ("groupName", "count"))
        else:
            _, group, _, elements = message.split(",")
        rebuilt.append((start, end, group, int(elements)))
    assert forms == {"{", "c"}
    assert rebuilt == query(job(**SMALL, ranks=4).files[2], native)


def test_hosts_clocks_and_sequence_numbers(job, query):
    truth = job(**SMALL, ranks=4, devices_per_host=2, clock_skew_ns=[5, -(10**11)], sequence_shift={2: 17})
    assert truth.clock_offsets_ns == [5, 5, -(10**11), -(10**11)]
    assert [query(file, "SELECT hostName FROM HOST_INFO")[0][0][-1] for file in truth.files] == list("0011")
    first = [query(file, "SELECT s(opName) FROM COMMUNICATION_OP LIMIT 1")[0][0] for file in truth.files]
    assert [re.fullmatch(r"hcom_allReduce__\d{3}_(\d+)_1", name)[1] for name in first] == ["0", "0", "17", "0"]
    assert truth.files[3].match("node-001_*_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler_3.db")


@pytest.mark.parametrize("lag", [False, True])
def test_the_device_lags_into_the_next_step_on_request(job, query, lag):
    truth = job(**SMALL, device_lag=lag)
    carried = (
        "SELECT count(*) FROM TASK t JOIN COMPUTE_TASK_INFO USING (globalTaskId) JOIN CANN_API a USING (connectionId) "
        "WHERE a.startNs < ?1 AND t.startNs > ?1"
    )
    assert (query(truth.files[0], carried, truth.step_bounds[2][0][0])[0][0] > 10) == lag


def test_epochs_span_steps_and_checkpoints_lie_in_one(job, query):
    truth = job(ranks=1, layers=1, steps=5, steps_per_epoch=2, checkpoint_steps=[2], detail=False)
    overlapping = (
        "SELECT s(message), min(id), max(id) FROM MSTX_EVENTS m JOIN STEP_TIME t ON t.startNs < m.endNs "
        "AND m.startNs < t.endNs WHERE s(domainId) = 'schedule' GROUP BY m.rowid ORDER BY 1, 2"
    )
    expected = [("epoch", 1, 2), ("epoch", 3, 4), ("epoch", 5, 5), ("save_checkpoint", 2, 2)]
    assert query(truth.files[0], overlapping) == expected


def test_distinct_names(job, query):
    file = job(ranks=1, **SMALL, distinct_names=301, detail=False).files[0]
    distinct = "SELECT count(DISTINCT name), count(DISTINCT inputShapes) FROM COMPUTE_TASK_INFO WHERE s(opType) = 'Mul'"
    assert query(file, distinct) == [(301, 301)]


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"rank": 2}, "no option 'rank'"),
        ({"ranks": 0}, "ranks must be a whole number from 1"),
        ({"steps": "4"}, "steps must be"),
        ({"ranks": 6, "tp": 4}, "multiple of tp"),
        ({"ranks": 10**6}, "too large"),
        ({"steps": 10**6}, "too large"),
        ({"level": 2}, "level must be 0 or 1"),
        ({"jitter": -1}, "jitter"),
        ({"detail": ["pmus"]}, "'pmus'"),
        ({"detail": None}, "detail"),
        ({"checkpoint_steps": 9}, "checkpoint_steps has 9"),
        ({"clock_skew_ns": [0, 1]}, "2 offsets, but the job has 1 hosts"),
        ({"clock_skew_ns": "1s"}, "clock_skew_ns must be"),
        ({"sequence_shift": {5: 1}}, "sequence_shift has 5"),
        ({"faults": [synthetic.GcPause]}, "no fault"),
        ({"faults": [synthetic.LateRank(2)]}, "only 0 to 1"),
        ({"faults": [synthetic.LoaderStall(steps=[0])]}, "only 1 to 4"),
        ({"faults": [synthetic.SlowOperator("MatMul")]}, "no such kernel.*MatMulV2"),
        ({"faults": [synthetic.SlowLink(0, 7)]}, "sends nothing"),
        ({"faults": [synthetic.ExpertImbalance(0)]}, "no experts"),
    ],
)
def test_bad_options_are_named_and_write_nothing(tmp_path, options, cause):
    with pytest.raises(ProfnbError, match=cause):
        synthetic.synthesize(tmp_path / "run", **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: synthetic.LateRank(0, where="npu"), "'host' or 'device'"),
        (lambda: synthetic.LateRank(0, steps=[1], ranks=[1]), "takes rank, not ranks"),
        (lambda: synthetic.GcPause(-1), "delay_ns must be a number from 0"),
        (lambda: synthetic.Throttling(0), "mhz must be above 0"),
    ],
)
def test_bad_faults_are_named(make, cause):
    with pytest.raises(ProfnbError, match=cause):
        make()


def test_nothing_is_overwritten(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("keep")
    for dest in (tmp_path, notes, notes / "run"):
        with pytest.raises(ProfnbError, match=re.escape(str(dest))):
            synthetic.synthesize(dest, **SMALL)
    assert list(tmp_path.iterdir()) == [notes] and notes.read_text() == "keep"
