"""Links between hosts, whose transfers' ends are not recorded, and links that only the profiler's sums tell."""

import json

import pytest

import profnb

KEY = ["src_rank", "dst_rank"]


def rates(run, **choice):
    return run.link_matrix(**choice).set_index(KEY)["bandwidth_gbps"].astype(float)


def test_the_slow_link_of_a_ring_is_named_and_not_those_that_wait_for_it(data):
    run = profnb.open(data / "faults/rdma_ring")
    assert rates(run).round().to_dict() == {(0, 1): 24, (1, 2): 6, (2, 3): 24, (3, 0): 24}
    slow = run.slow_links()
    assert slow[KEY].values.tolist() == [[1, 2]]
    assert slow["lost_ns"].tolist() == [3 * 3_000_000]
    assert slow.attrs["notes"] == []


def test_a_link_whose_receiver_is_not_loaded_has_no_rate_and_is_not_blamed(data):
    folders = sorted((data / "faults/rdma_ring").iterdir())
    run = profnb.open([folders[0], folders[2]])
    assert rates(run).isna().to_dict() == {(0, 1): False, (2, 3): True}
    assert run.slow_links().empty
    assert "on 1 link is not recorded" in run.link_matrix().attrs["notes"][0]
    assert rates(profnb.open(folders[2])).isna().all()


def test_signals_in_a_trace_are_no_transfers(data):
    run = profnb.open(data / "faults/rdma_text")
    assert rates(run).round().to_dict() == {(0, 1): 24, (1, 2): 24, (2, 3): 24, (3, 0): 24}
    assert run.packet_sizes()["count"].tolist() == [12]
    assert run.slow_links().empty


def test_links_from_the_profilers_sums(data):
    links = profnb.open(data / "qwen3").link_matrix()
    between = links[links["link"] == "HCCS"]
    for rank in range(4):
        file = data / f"qwen3/rank_{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT/communication.json"
        (step,) = json.loads(file.read_text()).values()
        ops = [op for kind in step.values() for name, op in kind.items() if not name.startswith("Total")]
        megabytes = sum(op["Communication Bandwidth Info"]["HCCS"]["Transit Size(MB)"] for op in ops)
        assert between[between["src_rank"] == rank]["total_bytes"].sum() == pytest.approx(megabytes * 1e6, rel=1e-6)
    assert between["dst_rank"].notna().all()
    assert "the profiler's own sums" in links.attrs["notes"][0]
