import json
import shutil

import pandas as pd
import pytest

import profnb
from profnb.synthetic import ExpertImbalance, SlowLink, Throttling, synthesize
from tests.communication.jobs import US, job
from tests.support.tiny import SCHEMA, T0, Db


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    faults = [SlowLink(4, 6, 5), SlowLink(1, 5, 3), ExpertImbalance(2), Throttling(1200, ranks=[3], steps=[2])]
    options = {"ranks": 8, "ep": 2, "steps": 2, "layers": 1, "devices_per_host": 4, "detail": ["subtasks"]}
    truth = synthesize(tmp_path_factory.mktemp("faulty") / "run", faults=faults, **options)
    return truth, profnb.open(truth.path)


def test_links_equal_the_peers_totals_and_keep_ranks_that_are_not_loaded(data, level1):
    theirs = pd.read_csv(data / "expected/level1/communication_matrix.ClusterCommunicationMatrix.csv")
    ours = level1.link_matrix().set_index(["src_rank", "dst_rank"])
    assert ours.index.tolist() == [(src, dst) for src in (0, 1) for dst in range(8)]
    for row in theirs[theirs["hccl_op_name"] == "Total Op Info"].itertuples():
        link = ours.loc[int(row.src_rank), int(row.dst_rank)]
        assert link["total_bytes"] == round(row.transit_size * 1e6)
        assert link["bandwidth_gbps"] == pytest.approx(row.bandwidth, rel=1e-4)
    assert level1.slow_links().empty


def test_packet_sizes_count_each_transfer_once(data, level1):
    theirs = pd.read_csv(data / "expected/level1/communication_time.ClusterCommunicationBandwidth.csv")
    theirs = theirs.query("hccl_op_name == 'Total Op Info' and band_type == 'HCCS' and rank_id == 0")
    ours = level1.packet_sizes(ranks=0)
    assert ours["bytes"].tolist() == (theirs["package_size"] * 1e6).round().tolist()
    assert ours["count"].tolist() == theirs["count"].tolist()
    assert ours["total_bytes"].sum() == round(theirs["transit_size"].iloc[0] * 1e6)
    assert ours["is_small"].tolist() == (theirs["package_size"] < 16).tolist()


def test_slow_links_have_global_ranks(faulty):
    truth, run = faulty
    slow = run.slow_links()
    assert slow[["src_rank", "dst_rank", "link"]].values.tolist() == [[4, 6, "HCCS"], [1, 5, "ROCE"]]
    assert slow["lost_ns"].tolist() == pytest.approx([truth.delay_ns(f) for f in truth.job.faults[:2]], rel=0.1)
    assert 2 * run.link_matrix(steps=1)["total_bytes"].sum() == run.link_matrix()["total_bytes"].sum()
    with pytest.raises(profnb.ProfnbError, match="below=70"):
        run.slow_links(below=70)


def test_rdma_lasts_until_it_is_acknowledged_and_an_unknown_peer_is_kept(make_profile, monkeypatch):
    for enum in ("TRANSPORT", "RDMA"):
        monkeypatch.setitem(SCHEMA, f"ENUM_HCCL_{enum}_TYPE", "id name:TEXT")
    db = Db(rank=3).comm("hcom_allReduce__1_0_1", T0, 1000)
    db.add("ENUM_HCCL_TRANSPORT_TYPE", id=1, name="RDMA").add("ENUM_HCCL_RDMA_TYPE", id=0, name="RDMA_SEND_NOTIFY")
    tasks = [("RDMASend", 0, 5, 3000, 1), ("RDMASend", 6, 5, 1000, 1), ("RDMASend", 12, 5, 4, 0)]
    for kind, start, dur, size, rdma in [*tasks, ("Notify_Wait", 20, 180, 0, None), ("Notify_Wait", 300, 700, 0, None)]:
        wire = {"srcRank": 0, "dstRank": 1, "size": size, "transportType": 1, "rdmaType": rdma, "planeId": 0}
        task = db.task(T0 + start, dur)["globalTaskId"]
        db.add("COMMUNICATION_TASK_INFO", globalTaskId=task, taskType=kind, groupName="group", opId=1, **wire)
    links = make_profile(db).link_matrix()
    assert links[["src_rank", "unknown", "total_bytes", "total_ns"]].values.tolist() == [
        [3, "member 1 of group", 4000, 1000]
    ]


def test_bandwidth_counts_a_collective_once_and_without_waiting(level1):
    sizes = level1.comm_bandwidth("size").set_index("bytes")
    largest = sizes.loc[37_752_832 * 4]
    assert largest[["count", "transfer_ns"]].tolist() == [1, 2_407_868]
    assert largest["bandwidth_gbps"] == pytest.approx(37_752_832 * 4 / 2_407_868)
    assert sizes["bus_gbps"].isna().all()  # the group has at least 8 ranks; its size is not recorded
    assert level1.comm_bandwidth(["type", "group"])["transfer_ns"].tolist() == [98_585_109]
    with pytest.raises(profnb.ProfnbError, match="by='colour'"):
        level1.comm_bandwidth("colour")


def test_bus_bandwidth_of_a_group_of_known_size(tmp_path):
    run = profnb.open(synthesize(tmp_path / "run", ranks=4, tp=4, steps=2, layers=1).path)
    rates = run.comm_bandwidth("type")
    reduce = rates[rates["op_type"].str.contains("allReduce")].iloc[0]
    assert reduce["bus_gbps"] == pytest.approx(reduce["bandwidth_gbps"] * 2 * 3 / 4)


def test_dimensions_come_from_the_metadata_file(data, make_profile):
    metadata = json.loads((data / "odd" / "profiler_metadata.json").read_text())
    names = {info["group_name"]: name for name, info in metadata["parallel_group_info"].items()}
    events = [("K", 0, 100), (names["tp"], 60, 130), (names["dp"], 120, 200), (names["dp"], 300, 310), ("other", 0, 1)]
    folder = make_profile(*job([events], steps=[(1, 0, 1000)]))._store.registry.ranks[0].source.folder
    shutil.copyfile(data / "odd" / "profiler_metadata.json", folder / "profiler_metadata.json")
    run = profnb.open(folder)
    assert run.exposed_comm().drop(columns="rank").values.tolist() == [
        ["dp", 2, 90 * US, 90 * US, 0.09],
        ["group 1", 1, US, 0, 0],
        ["tp", 1, 70 * US, 30 * US, 0.03],
    ]
    assert run.missing_ranks()["rank"].tolist() == list(range(1, 8))


@pytest.mark.parametrize("text", ["{", "[]", '{"g": 3}', '{"g": {"global_ranks": ["x", null], "group_name": [1]}}'])
def test_odd_group_metadata_is_ignored(make_profile, text):
    (db,) = job([[("g", 0, 5)]])
    run = make_profile(db.add("META_DATA", name="parallel_group_info", value=text))
    assert run.comm_groups()[["dimension", "size"]].values.tolist() == [["group 1", 1]]


def test_groups_of_a_synthetic_job(faulty):
    truth, run = faulty
    groups = run.comm_groups().set_index("group_name")
    assert {name: (row["dimension"], row["size"]) for name, row in groups.iterrows()} == {
        name: (dimension, len(ranks)) for name, (dimension, ranks) in truth.groups.items()
    }


def test_expert_load(faulty, make_profile):
    load = faulty[1].expert_load().set_index("rank")
    assert load["load"].round(2).tolist() == [0.67, 1, 1.33, 1, 1, 1, 1, 1] and load["group"][2] == "0, 2"
    dbs = [Db(0), Db(1)]
    for db, shapes in zip(dbs, ('"100,8;50,8;4,8,16;;;4"', '"30,8;4,8,16;;;4"'), strict=True):
        db.kernel("GroupedMatmul", T0, 5, shapes=shapes)
    assert make_profile(*dbs).expert_load()[["tokens", "spread"]].values.tolist() == [[150, 120], [30, 120]]


def test_throttling_counts_only_while_kernels_run(faulty, make_profile):
    truth, run = faulty
    slow = run.throttling().query("is_throttled")
    assert slow[["rank", "min_mhz"]].values.tolist() == [[3, 1200]]
    assert slow["lost_ns"].item() == pytest.approx(truth.delay_ns(truth.job.faults[3]), rel=0.02)
    assert not run.throttling(steps=1)["slow_ns"].any()
    db = Db()
    db.kernel("Add", T0 + 100, 100)
    for at, mhz in ((250, 800), (0, 800), (90, 1800), (175, 900)):
        db.add("AICORE_FREQ", deviceId=0, timestampNs=T0 + at, freq=mhz)
    assert make_profile(db).throttling()[["mean_mhz", "min_mhz", "slow_ns"]].values.tolist() == [[1575, 900, 25]]
    always_slow = Db(1).add("AICORE_FREQ", deviceId=0, timestampNs=T0, freq=1350)
    always_slow.kernel("Add", T0 + 100, 100)
    assert make_profile(db, always_slow).throttling(ranks=1)[["rank", "lost_ns"]].values.tolist() == [[1, 25]]


def test_ranges_and_marker_pairs_on_host_and_device(make_profile):
    db = Db().step(1, T0, 500).step(2, T0 + 501, 500)
    events = [
        ("outer", 2, 0, 100, (1000, 700)),
        ("inner", 1, 10, 30, None),
        ("inner", 1, 600, 50, None),
        ("load_start", 3, 200, 0, (2000, 0)),
        ("load_start", 3, 210, 0, None),
        ("load_stop", 3, 220, 0, None),
        ("load_stop", 3, 290, 0, (2400, 0)),
        ("load_stop", 3, 300, 0, None),
        ("note", 0, 310, 0, None),
    ]
    for name, kind, start, dur, task in events:
        link = db.task(T0 + task[0], task[1], "MsTx")["connectionId"] if task else 4294967295
        times = {"startNs": T0 + start, "endNs": T0 + start + dur}
        db.add("MSTX_EVENTS", **times, eventType=kind, message=name, globalTid=1, connectionId=link)
    run = make_profile(db)
    columns = ["name", "count", "total_ns", "self_ns", "device_count", "device_total_ns"]
    assert run.mstx_stats()[columns].fillna(0).values.tolist() == [
        ["load", 2, 100, 90, 1, 400],
        ["outer", 1, 100, 70, 1, 700],
        ["inner", 2, 80, 80, 0, 0],
    ]
    assert run.mstx_stats(steps=2, by_step=True)[["step", "name", "total_ns"]].values.tolist() == [[2, "inner", 50]]


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize(
    ("listed", "members"),
    [([*range(500, 0, -1)], [*range(500, 0, -1)]), ([*range(500), "x"], None), ([2, "7"], [2, 7])],
)
def test_a_list_of_members_of_any_length(make_profile, indent, listed, members):
    text = json.dumps({"g": {"group_name": "dp", "group_rank": 1, "global_ranks": listed}}, indent=indent)
    run = make_profile(Db().add("META_DATA", name="parallel_group_info", value=text))
    assert run._store.arrow("SELECT dimension, members FROM comm_group").to_pylist() == [
        {"dimension": "dp", "members": members}
    ]
