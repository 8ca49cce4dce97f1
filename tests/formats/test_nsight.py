"""Nsight Systems exports: the real one, and copies of it altered as other versions and options write them."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import profnb
from tests.formats.test_databases import raw, rows

ALL_KERNELS = "(SELECT rank, dur_ns FROM kernel UNION ALL SELECT rank, dur_ns FROM comm_op)"
PER_GPU = [(0, 1993, 270_875_926), (1, 2017, 264_324_724)]  # as the data's README states
PER_RANK = f"SELECT rank, count(*), sum(dur_ns) FROM {ALL_KERNELS} GROUP BY 1 ORDER BY 1"


@pytest.fixture(scope="module")
def export(data):
    return data / "gpu/nsight/two_gpus.sqlite"


@pytest.fixture(scope="module")
def run(export, cache):
    return profnb.open(export)


@pytest.fixture
def altered(export, tmp_path):
    def alter(script):
        copy = shutil.copyfile(export, tmp_path / "report.sqlite")
        with closing(sqlite3.connect(copy)) as db:
            db.executescript(script)
        return profnb.open(tmp_path)

    return alter


def test_each_gpu_is_a_rank_on_the_unix_clock(run, export):
    assert rows(run, PER_RANK) == PER_GPU
    first = (
        "SELECT min(start) + (SELECT utcEpochNs FROM TARGET_INFO_SESSION_START_TIME) FROM CUPTI_ACTIVITY_KIND_KERNEL"
    )
    assert rows(run, "SELECT min(start_ns) FROM kernel") == raw(export, first)


def test_types_equal_nsights_own_short_names(run, export):
    short = """SELECT value, count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = shortName
        WHERE value NOT LIKE 'nccl%' GROUP BY 1 ORDER BY 1"""
    assert rows(run, "SELECT op_type, count(*) FROM kernel GROUP BY 1 ORDER BY 1") == raw(export, short)


def test_collectives_copies_and_calls(run):
    types = rows(run, "SELECT op_type, count(*) FROM comm_op GROUP BY 1 ORDER BY 1")
    assert types == [("AllToAll", 64), ("SendRecv", 2)]  # the export begins after the launch of each GPU's first
    copies = "SELECT direction, count(*) FROM memcpy GROUP BY 1 ORDER BY 1"
    assert rows(run, copies) == [("device to device", 986), ("host to device", 34)]
    assert rows(run, "SELECT count(*) FROM api_call WHERE name = 'cudaLaunchKernel'") == [(3604,)]
    assert rows(run, "SELECT count(*) FROM mstx WHERE name = 'ncclSend'") == [(132,)]
    assert rows(run, "SELECT count(*) FROM sync") == [(366,)]


def test_collectives_have_their_step_and_launch(run, export):
    nccl = """SELECT count(*), sum("end" - start)
        FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = shortName WHERE value LIKE 'nccl%'"""
    ((count, total_ns),) = raw(export, nccl)
    launched_before_the_export = 2
    found = rows(run, "SELECT count(step), count(launch_ns) FROM comm_op")
    assert found == [(count, count - launched_before_the_export)]
    assert run.wait_breakdown()[["wait_ns", "transfer_ns"]].sum().sum() == total_ns


def test_a_kernel_belongs_to_the_innermost_op_around_its_launch(run, export):
    innermost = """
        SELECT (SELECT substr(text, 1, instr(text, ',') - 1) FROM NVTX_EVENTS n
            WHERE n.globalTid = r.globalTid AND r.start BETWEEN n.start AND n.end AND text NOT NULL
            ORDER BY n.start DESC LIMIT 1)
        FROM CUPTI_ACTIVITY_KIND_KERNEL k JOIN CUPTI_ACTIVITY_KIND_RUNTIME r
            ON r.correlationId = k.correlationId AND r.globalTid >> 24 = k.globalPid >> 24
        WHERE k.rowid % 97 = 0 AND shortName NOT IN (SELECT id FROM StringIds WHERE value LIKE 'nccl%')
        ORDER BY k.rowid"""
    linked = """SELECT o.name FROM kernel k JOIN host_link USING (rank, connection_id)
        JOIN host_op o USING (rank, host_op_id) WHERE task_id % (4 * 97) = 0 ORDER BY task_id"""
    assert rows(run, linked) == raw(export, innermost)


def test_processes_that_each_call_their_gpu_0_stay_apart(altered):
    tables = ("KERNEL", "MEMCPY", "MEMSET")
    run = altered("".join(f"UPDATE CUPTI_ACTIVITY_KIND_{table} SET deviceId = 0;" for table in tables))
    assert rows(run, PER_RANK) == PER_GPU


def test_steps_shapes_and_whole_graphs(altered):
    thread, process = 281477392629904, 281477392629760
    run = altered(f"""
        INSERT INTO NVTX_EVENTS (start, end, eventType, text, globalTid, domainId) VALUES
            (60100000000, 60200000000, 59, 'step 4', {thread}, 0),
            (60200000001, 60500000000, 59, 'step 5', {thread}, 0),
            (60100000010, 60100000020, 59,
                'aten::own, seq = 3, sizes = [[2, 4], [], [8]], input_op_ids = [(0,0)]', {thread}, 0);
        CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start INTEGER, end INTEGER, deviceId INTEGER, streamId INTEGER,
            correlationId INTEGER, globalPid INTEGER, graphId INTEGER);
        INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (60450000000, 60450000900, 0, 7, 1, {process}, 2)""")
    assert rows(run, "SELECT step, dur_ns FROM step WHERE rank = 0 ORDER BY 1") == [(4, 10**8), (5, 3 * 10**8 - 1)]
    assert rows(run, "SELECT input_shapes, sequence_number FROM host_op WHERE name = 'aten::own'") == [("2,4;;8", 3)]
    assert rows(run, "SELECT name, dur_ns FROM kernel WHERE model_id NOT NULL") == [("CUDA graph 2", 900)]


def test_a_report_says_how_to_export_it(tmp_path):
    (tmp_path / "job.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report")
    with pytest.raises(profnb.ProfnbError, match="nsys export --type sqlite"):
        profnb.open(tmp_path)
