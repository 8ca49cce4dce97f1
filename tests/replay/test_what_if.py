"""Arguments, sums, charts and the view."""

import pytest

import profnb
from profnb.errors import ProfnbError
from profnb.synthetic import SlowOperator, synthesize
from profnb.topics.replay.path import places, time_on_path
from tests.replay.jobs import US, Op, databases
from tests.support.lab import LAPTOP
from tests.support.tiny import T0, Db
from tests.support.views import click, text

NAME = "<b>Mat$Mul"
JOIN = Op("hcom_allReduce__101_0_1", 1000 * US, group=(0, 1))


@pytest.fixture
def run(make_profile):
    """Rank 1 comes 4 ms late. A step takes 9 ms."""
    tail = [JOIN, Op("Add", 1500 * US, gap=500 * US)]
    return make_profile(*databases([[Op(NAME, 2000 * US), *tail], [Op(NAME, 6000 * US), *tail]]))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"ops": {"add": 0.5}}, "no type, name or block of a kernel.*Try 'Add'"),
        ({"ops": {"allReduce": 0.5}}, r"Give it as comm=\{'allReduce': 0.5\}"),
        ({"ops": {"Add": -1}}, r"ops\['Add'\] is -1"),
        ({"ops": "Add"}, "Give a factor"),
        ({"comm": float("nan")}, "Give a factor"),
        ({"comm": {"tp": 0.5}}, "no type or dimension.*hcom_allReduce_"),
        ({"comm": {(0, 1): 0.5}}, "no timed transfer from rank 0 to rank 1"),
        ({"idle": {"coffee": 0}}, "Use one of: data loader"),
        ({"even": "stage"}, "no parallel dimension"),
        ({"ops": 0.5, "only": 7}, "rank"),
    ],
)
def test_a_wrong_argument_is_explained(run, change, message):
    with pytest.raises(ProfnbError, match=message):
        run.what_if(**change)


def test_a_capture_without_device_work_is_refused(make_profile):
    with pytest.raises(ProfnbError, match="nothing to replay"):
        make_profile(Db().step(1, T0, 1000).launch(T0, 1)).critical_path()


def test_sums_and_places(run):
    sums = run.critical_time()
    expected = [[NAME, 6000 * US], ["Add", 1500 * US], ["hcom_allReduce_", 1000 * US], ["unexplained gap", 500 * US]]
    assert sums[["operator", "path_ns"]].values.tolist() == expected
    assert sums["share"].sum() == pytest.approx(1)
    assert time_on_path(run._store, "kernel", ["op_type"], ranks=1).set_index("op_type")["path_ns"][NAME] == 6000 * US
    assert [place.table for place in places(run.critical_path())] == ["kernel", "comm_op", None, "kernel"]


def test_a_long_capture_is_judged_on_a_stated_sample(make_profile):
    db = Db()
    for step in range(400):
        db.step(step, T0 + 1000 * step, 1000).kernel("A", T0 + 1000 * step, 1000)
    run = make_profile(db)
    steps = run.what_if(ops=0.5)
    assert steps["step"].tolist() == list(range(1, 400, 2))
    assert any("200 of 400 steps" in note for note in steps.attrs["notes"])
    assert time_on_path(run._store, "kernel", ["op_type"])["path_ns"].item() == 400_000
    assert run.what_if(ops=0.5, steps=[2, 4])["predicted_ns"].tolist() == [500, 500]


def test_charts_show_both_lengths(run):
    assert run.plot.what_if(ops={NAME: 0.5}).layout.title.text == "Step 1: 9.00 ms recorded, 6.00 ms predicted"
    assert {trace.name: sum(trace.x) for trace in run.plot.critical_path().data} == {
        "Compute 83%": 7.5,
        "Communication 11%": 1,
        "Idle 6%": 0.5,
    }


def test_a_slider_gives_the_prediction_and_the_new_bottleneck(run):
    view = run.view.what_if()
    assert f"Bottleneck {NAME}" in text(view)
    click(view, f"ops {NAME}", "10")
    assert "Predicted step 3.60 ms" in text(view) and "Bottleneck afterwards Add" in text(view)
    assert view.frame.equals(run.what_if(ops={NAME: 0.1}))
    assert "10 %" in text(view, "static")
    click(view, "Reset")
    assert "move a slider" in text(view)


def test_a_slider_moves_with_the_keyboard(lab, tmp_path):
    path = synthesize(tmp_path / "run", steps=2, detail=False, faults=[SlowOperator("MatMulV2", 2)]).path
    cell = f"import profnb\nview = profnb.open({str(path)!r}).view.what_if()\nview"
    with lab.run(cell, size=LAPTOP) as page:
        page.get_by_role("slider", name="MatMulV2").press("ArrowLeft")
        page.locator(".pn-live").get_by_text("95 %", exact=True).wait_for()
        predicted = profnb.open(path).what_if(ops={"MatMulV2": 0.95})["predicted_ns"].tolist()
        lab.expect(page, "view.frame['predicted_ns'].tolist()", predicted)


def test_a_late_host_is_traced_to_its_op_across_clocks():
    """In the sample, rank 5 loses 12 ms in `aten::tril`, and its host's clock is 83 s ahead."""
    path = profnb.open(profnb.sample("late_rank")).critical_path(steps=2)
    longest = path.loc[path["dur_ns"].idxmax()]
    assert (longest["rank"], longest["kind"], longest["host_op"]) == (5, "host", "aten::tril")
    assert longest["dur_ns"] == pytest.approx(12e6, rel=0.05)


def test_evening_a_dimension_moves_work_between_its_ranks_only(tmp_path):
    def mean_step(name, faults, **change):
        job = synthesize(tmp_path / name, ranks=4, pp=2, tp=1, steps=1, layers=1, jitter=0, detail=False, faults=faults)
        return profnb.open(job.path).what_if(**change)["predicted_ns"].item()

    def slower(factor, ranks):
        return [SlowOperator("MatMulV2", factor, ranks=ranks)]

    evened = mean_step("uneven", slower(2, [0, 2]), even="dp")
    assert evened == pytest.approx(mean_step("even", slower(1.5, None)), rel=0.02)
