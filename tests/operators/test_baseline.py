"""One rule for the baseline, whoever asks: frames, charts, views and commands agree."""

import io

import pandas as pd
import pytest

import profnb
from profnb.cli import main
from tests.support.tiny import T0, Db


def steps_of(rank, first, count, dur):
    db = Db(rank, rank)
    for step in range(first, first + count):
        db.step(step, T0 + step * 1000, 1000).kernel("Add", T0 + step * 1000, dur + rank)
    return db


@pytest.mark.parametrize(
    "choice, compared, total, base_total",
    [
        ({}, "ranks 0-1, steps 1-2 of run0 against ranks 0-2, steps 2-5 of run1", 442, 404),
        ({"ranks": 1}, "rank 1, steps 1-2 of run0 against rank 1, steps 2-5 of run1", 222, 202),
        ({"steps": 2}, "ranks 0-1, step 2 of run0 against ranks 0-2, step 2 of run1", 221, 202),
        ({"steps": 1, "base_ranks": 0}, "ranks 0-1, step 1 of run0 against rank 0, steps 2-5 of run1", 221, 200),
    ],
)
def test_the_baseline_follows_the_choice_and_is_scaled_to_it(
    make_profile, tmp_path, capsys, choice, compared, total, base_total
):
    run = make_profile(*(steps_of(rank, 1, 2, 110) for rank in range(2)))
    base = make_profile(*(steps_of(rank, 2, 4, 100) for rank in range(3)))
    flags = [word for name, value in choice.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    assert main(["ops", str(tmp_path / "run0"), "--baseline", str(tmp_path / "run1"), "--format", "csv", *flags]) == 0
    printed = capsys.readouterr()
    frame = run.op_stats(baseline=base, **choice)
    for answer in (frame, run.view.ops(baseline=base, **choice).frame, pd.read_csv(io.StringIO(printed.out))):
        assert answer[["total_ns", "total_ns_base"]].values.tolist() == [[total, pytest.approx(base_total)]]
    assert compared in frame.attrs["notes"][0] and compared in printed.err
    assert list(run.plot.ops(baseline=base, **choice).data[0].x) == [pytest.approx(total - base_total)]
    compute = run.compare(base, **choice).set_index("name").loc["compute"]
    assert compute["time_ns"] / compute["time_ns_base"] == pytest.approx(total / base_total)


@pytest.mark.parametrize("by", ["type", "name", "shape"])
def test_what_one_side_only_inferred_or_lacks_is_left_out_of_the_pairing(data, by):
    run, base = (profnb.open(data / "text" / level) for level in ("level1", "level0"))
    frame = run.op_stats(by, baseline=base)
    first = frame.columns[0]
    assert not set(frame.loc[frame["status"] == "added", first]) & set(frame.loc[frame["status"] == "removed", first])
    assert (frame["status"] == "both").mean() > 0.8 and "core" in frame.attrs["unpaired"]
    assert frame["total_ns"].sum() == run.op_stats()["total_ns"].sum()
    row = frame[frame["status"] == "both"].iloc[0]
    assert "both" in set(run.op_calls(by, row, baseline=base)["status"])


def test_share_top_per_step_and_by_mean_the_same_everywhere():
    run = profnb.open(profnb.sample())
    for analysis in (run.op_stats, run.device_time, run.host_ops, run.idle_causes):
        assert analysis()["share"].sum() == pytest.approx(1)
        assert analysis(per_rank=True).groupby("rank")["share"].sum().tolist() == pytest.approx([1, 1])
    for analysis in (run.op_stats, run.device_time, run.host_ops, run.idle_gaps):
        assert sorted(analysis(top=2, per_rank=True)["rank"]) == [0, 0, 1, 1] and len(analysis(top=2)) == 2
    for analysis in (run.op_stats, run.idle_causes, run.mstx_stats):
        whole = analysis(steps="10-14")["total_ns"].sum()
        assert analysis(per_step=True)["total_ns"].sum() == pytest.approx(whole / 5)
    for analysis in (run.op_stats, run.device_time, run.kernel_efficiency, run.comm_bandwidth):
        assert analysis(by="type").equals(analysis(by="op_type"))


def test_kernels_is_the_flat_table_and_any_column_groups(level1):
    kernels = level1.kernels()
    assert len(kernels) == 2 * 187 and {"step", "layer", "block", "aic_mac_ratio"} <= set(kernels)
    for by in ("stream", ["op_type", "block_num"], ["rank", "step", "core"]):
        expected = kernels.groupby(by, dropna=False)["dur_ns"].sum()
        assert sorted(level1.op_stats(by)["total_ns"]) == sorted(expected)
    later = kernels.groupby(["rank", "name"]).tail(-1)
    assert level1.op_stats(skip_first=1)["total_ns"].sum() == later["dur_ns"].sum()


def test_sql_tells_what_there_is(level1):
    assert {"kernel", "ranks", "step"} <= set(level1.sql("SHOW TABLES")["name"])
    assert {"dur_ns", "block"} <= set(level1.sql("DESCRIBE kernel")["column_name"])
    assert level1.sql("SELECT count(*) FROM kernel JOIN ranks USING (rank) WHERE device = 1").squeeze() == 187
    with pytest.raises(profnb.ProfnbError, match="These tables have group_name: comm_op"):
        level1.sql("SELECT group_name FROM kernel")
