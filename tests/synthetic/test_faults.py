"""Each fault leaves its evidence, and costs the steps it strikes what the truth says."""

import pytest

from profnb import synthetic
from profnb.synthetic.faults import MS

OPTIONS = {"steps": 3, "layers": 1, "seed": 7, "first_step": 20, "detail": ["memory", "subtasks"]}
WHERE = {"steps": [21]}
HOST = "SELECT sum(endNs - startNs) FROM PYTORCH_API WHERE s(name) LIKE '{}'"
CANN = "SELECT sum(endNs - startNs) FROM CANN_API WHERE s(name) IN ({})"
KERNEL = "SELECT sum(endNs - startNs) FROM TASK JOIN COMPUTE_TASK_INFO c USING (globalTaskId) WHERE {}"
LINK = "SELECT sum(endNs - startNs) FROM TASK JOIN COMMUNICATION_TASK_INFO USING (globalTaskId) WHERE size > 0"

# The fault, what grows by exactly the inserted time on rank 1, and the least share of that which the step feels.
EXACT = [
    (synthetic.SlowOperator("MatMulV2", 1.5, **WHERE), KERNEL.format("s(opType) = 'MatMulV2'"), 0.99),
    (synthetic.ExtraOperator("Tile", 9 * MS, **WHERE), KERNEL.format("s(opType) = 'Tile'"), 0.97),
    (synthetic.LateRank(1, **WHERE), HOST.format("aten::tril"), 0.97),
    (synthetic.LateRank(1, where="device", **WHERE), KERNEL.format("s(opType) = 'FlashAttentionScore'"), 0.97),
    (synthetic.LoaderStall(**WHERE), HOST.format("enumerate(DataLoader)%"), 0.99),
    (synthetic.GcPause(**WHERE), "SELECT sum(endNs - startNs) FROM GC_RECORD", 0.99),
    (synthetic.SlowAllocator(**WHERE), CANN.format("'aclrtFree', 'aclMallocMemInner'"), 0.95),
    (synthetic.AiCpuKernel(**WHERE), KERNEL.format("s(c.taskType) = 'AI_CPU'"), 0.98),
    (
        synthetic.BlockingCopy(**WHERE),
        "SELECT sum(endNs - startNs) FROM TASK JOIN MEMCPY_INFO USING (globalTaskId)",
        0.99,
    ),
    (synthetic.Throttling(**WHERE), KERNEL.format("1"), 0.97),
    (synthetic.SlowLink(1, 0, **WHERE), LINK, 0.5),
]


@pytest.fixture(scope="module")
def healthy(job):
    return job(**OPTIONS)


def growth(truth, healthy, step):
    (start, end), (healthy_start, healthy_end) = truth.step_bounds[step][0], healthy.step_bounds[step][0]
    return (end - start) - (healthy_end - healthy_start)


@pytest.mark.parametrize("fault, evidence, felt", EXACT, ids=[type(case[0]).__name__ for case in EXACT])
def test_inserted_time_is_in_the_file_and_in_the_step(job, query, healthy, fault, evidence, felt):
    truth = job(**OPTIONS, faults=[fault])
    inserted = truth.delay_ns(fault, rank=1)
    assert inserted == truth.delay_ns(rank=1, step=21) > 5 * MS
    before = 0 if "GC_RECORD" in evidence else query(healthy.files[1], evidence)[0][0] or 0
    assert query(truth.files[1], evidence)[0][0] - before == inserted
    assert felt < growth(truth, healthy, 21) / inserted < 1.02
    assert growth(truth, healthy, 20) == 0
    assert abs(growth(truth, healthy, 22)) < 0.1 * MS


@pytest.mark.parametrize(
    "fault, call, more",
    [
        (synthetic.OnlineCompilation(**WHERE), "aclopCompileAndExecute", 24),
        (synthetic.ExcessiveSync(**WHERE), "aclrtSynchronizeStreamWithTimeout", 35),
        (synthetic.LaunchBound(**WHERE), "launch", 400),
    ],
    ids=lambda value: type(value).__name__,
)
def test_host_faults_starve_the_device(job, query, healthy, fault, call, more):
    truth = job(**OPTIONS, faults=[fault])
    calls = [query(t.files[0], "SELECT count(*) FROM CANN_API WHERE s(name) = ?", call)[0][0] for t in (truth, healthy)]
    assert calls[0] - calls[1] == more
    busy = [query(t.files[0], KERNEL.format("1"))[0][0] for t in (truth, healthy)]
    assert growth(truth, healthy, 21) - (busy[0] - busy[1]) > 8 * MS


def test_waiting_spreads_from_the_late_rank_through_its_groups(job):
    truth = job(ranks=4, steps=1, layers=1, jitter=0, faults=[synthetic.LateRank(3, 10 * MS)])
    waits = [round(wait / (10 * MS)) for wait in truth.wait_ns]
    # Rank 2 waits once for its tensor-parallel peer, and so keeps rank 0 waiting as rank 3 does rank 1.
    assert waits[3] == 0 and waits[2] == 1 and waits[0] == waits[1] >= 1


def test_throttling_shows_in_the_frequency_of_its_rank(job, query):
    truth = job(**OPTIONS, faults=[synthetic.Throttling(900, ranks=[1], **WHERE)])
    frequencies = [
        [mhz for (mhz,) in query(f, "SELECT freq FROM AICORE_FREQ ORDER BY timestampNs")] for f in truth.files
    ]
    assert frequencies == [[1800, 1800], [1800, 900, 1800, 1800]]


def test_a_leak_is_never_released(job, query):
    truth = job(**OPTIONS, faults=[synthetic.MemoryLeak(1 << 20)])
    kept = query(truth.files[0], "SELECT s(name), size FROM OP_MEMORY WHERE releaseTime IS NULL")
    assert kept == [("aten::clone", 1 << 20)] * 3


def test_expert_imbalance_shows_in_the_shapes(job, query):
    truth = job(ranks=2, ep=2, steps=1, layers=1, faults=[synthetic.ExpertImbalance(1, 1.5)])
    shapes = "SELECT s(inputShapes) FROM COMPUTE_TASK_INFO WHERE s(opType) = 'GroupedMatmul'"
    tokens = [{text[1:].split(",")[0] for (text,) in query(file, shapes)} for file in truth.files]
    assert tokens == [{"8192"}, {"12288"}]
