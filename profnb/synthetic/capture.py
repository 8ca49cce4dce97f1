"""Writes a simulated job as the folders and files of the PyTorch profiler."""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

from profnb.synthetic.job import Cluster, Job
from profnb.synthetic.recording import Tables
from profnb.synthetic.schema import COLUMNS, ENUMS, INDEXES, create_table

SCHEMA_VERSION = {"SCHEMA_VERSION": "1.0.0", "SCHEMA_VERSION_MAJOR": "1"}
SCHEMA_VERSION |= {"SCHEMA_VERSION_MINOR": "0", "SCHEMA_VERSION_MICRO": "0"}
ENVIRONMENT = {
    "ASCEND_GLOBAL_LOG_LEVEL": "3",
    "HCCL_RDMA_TC": "",
    "HCCL_RDMA_SL": "",
    "ACLNN_CACHE_LIMIT": "100000",
    "HOST_CACHE_CAPACITY": "20",
    "ASCEND_ENHANCE_ENABLE": "",
    "PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True",
    "ASCEND_LAUNCH_BLOCKING": "",
}


def omitted_tables(job: Job) -> set[str]:
    wanted = {
        "TASK_PMU_INFO": "pmu" in job.details and job.level > 0,
        "MEMORY_RECORD": "memory" in job.details,
        "OP_MEMORY": "memory" in job.details,
        "HBM": "counters" in job.details,
        "STEP_TIME": job.step_time,
    }
    return {table for table, keep in wanted.items() if not keep}


def write_rank(dest: Path, job: Job, cluster: Cluster, tables: Tables, rank: int) -> Path:
    """Writes one rank's folder and returns its database."""
    origin_ns, pid = job.start_ns + int(cluster.clock_offset[rank]), int(cluster.pid[rank])
    stamp = f"{datetime.fromtimestamp(origin_ns // 10**9, timezone.utc):%Y%m%d%H%M%S}{origin_ns // 10**6 % 1000:03d}"
    folder = dest / f"{cluster.host_name(rank)}_{pid}_{stamp}_ascend_pt"
    database = folder / "ASCEND_PROFILER_OUTPUT" / f"ascend_pytorch_profiler_{rank}.db"
    database.parent.mkdir(parents=True)
    (folder / f"profiler_info_{rank}.json").write_text(json.dumps(_profiler_info(job, rank), indent=2) + "\n")
    _write_database(database, tables.of_rank(rank, origin_ns, pid) | _identity(cluster, rank))
    return database


def _write_database(path: Path, tables: dict[str, Iterable[tuple]]) -> None:
    with closing(sqlite3.connect(path)) as db:
        db.executescript("PRAGMA page_size = 1024; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
        for table, rows in tables.items():
            db.execute(create_table(table))
            db.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(COLUMNS[table]))})", rows)
            if table in INDEXES:
                db.execute(INDEXES[table])
        db.commit()


def _identity(cluster: Cluster, rank: int) -> dict[str, Iterable[tuple]]:
    device = int(cluster.device[rank])
    groups = {
        groups.names[groups.index[rank]]: {
            "group_name": dimension,
            "group_rank": int(groups.position[rank]),
            "global_ranks": groups.members[groups.index[rank]].tolist(),
        }
        for dimension, groups in cluster.groups.items()
        if dimension != "ep" or groups.size > 1
    }
    metadata = SCHEMA_VERSION | {"ENV_VARIABLES": json.dumps(ENVIRONMENT), "parallel_group_info": json.dumps(groups)}
    return {
        "RANK_DEVICE_MAP": [(rank, device)],
        "NPU_INFO": [(device, "Ascend910B")],
        "HOST_INFO": [(str(7_100_000_000_000_000_000 + int(cluster.host[rank])), cluster.host_name(rank))],
        "META_DATA": metadata.items(),
        **{table: [(code, name) for name, code in codes.items()] for table, codes in ENUMS.items()},
    }


def _profiler_info(job: Job, rank: int) -> dict:
    common = {
        "activities": ["ProfilerActivity.CPU", "ProfilerActivity.NPU"],
        "schedule": {"wait": 0, "active": job.steps, "warmup": 0, "repeat": 1, "skip_first": job.first_step},
        "record_shapes": True,
        "profile_memory": "memory" in job.details,
        "with_stack": "stacks" in job.details,
        "with_modules": "stacks" in job.details,
    }
    experimental = {
        "_profiler_level": "Level_none" if job.markers_only else f"Level{job.level}",
        "_aic_metrics": "ACL_AICORE_NONE" if "TASK_PMU_INFO" in omitted_tables(job) else "ACL_AICORE_PIPE_UTILIZATION",
        "_msprof_tx": job.mstx or job.markers_only,
        "_export_type": "db",
    }
    return {
        "config": {"common_config": common, "experimental_config": experimental},
        "rank_id": rank,
        "synthetic": True,
    }
