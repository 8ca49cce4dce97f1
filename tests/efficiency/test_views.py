import pytest
from playwright.sync_api import expect

import profnb
from tests.support.tiny import T0, Db

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def pair():
    return profnb.open(profnb.sample("regressed")), profnb.open(profnb.sample("baseline"))


def test_compare_view_drills_to_shapes_and_source_lines(pair):
    view, jumps = pair[0].view.compare(pair[1], hide_noise=True), []
    view.show_places = lambda places, *_: jumps.append(places)
    assert view.frame["name"].tolist() == ["MatMulV2", "TransData", "Cast"]
    for level in ("shape", "source"):
        view.drill(view.frame.iloc[0])
        assert set(view.frame["level"]) == {level}
    view.drill(view.frame.iloc[0])
    kernels = pair[0].sql("FROM kernel").set_index(["rank", "task_id"]).loc[[(at.rank, at.row_id) for at in jumps[0]]]
    assert kernels[["op_type", "input_shapes"]].drop_duplicates().values.tolist() == [view.focus[1:]]
    assert len(kernels) == view.frame["count"].iloc[0] * 10 and kernels["dur_ns"].is_monotonic_decreasing
    view.back()
    assert view.focus == ["compute", "MatMulV2"]
    view.by = "op"
    assert (view.focus, view.frame["name"][0]) == ([], "aten::mm")


def test_views_say_what_is_missing(level0, level1):
    assert "run.view.compare(other)" in level0.view.compare()._repr_html_()
    assert "cannot be told from noise" in level1.view.compare(level0)._repr_html_()
    assert "PipeUtilization" in level0.view.efficiency()._repr_html_()
    assert "level 1" in level0.view.efficiency(tab="flops")._repr_html_()
    assert "Nothing matches “nothing”" in level0.view.efficiency(tab="fusion", search="nothing")._repr_html_()


def test_names_stay_text(make_profile):
    def run(dur):
        db = Db()
        db.add("TASK_PMU_INFO", globalTaskId=db.kernel(HOSTILE, T0, dur)["globalTaskId"], name="vec_ratio", value=0.9)
        return make_profile(db)

    now, base = run(20), run(10)
    for text in (now.view.compare(base)._repr_html_(), now.view.efficiency()._repr_html_()):
        assert "<img src=x" not in text and "onerror" in text
    for figure in (now.plot.compare(base), now.plot.pipes()):
        assert not any("<img" in label for label in figure.layout.yaxis.ticktext)


def test_in_jupyterlab(lab):
    opening = "import profnb; run, base = (profnb.open(profnb.sample(name)) for name in ('regressed', 'baseline'))"
    cells = "run.view.compare(base)", "run.view.efficiency()", "run.view.memory(baseline=base, compare=False)"
    with lab.run(opening, *cells, height=3200) as page:
        compare, kernels, memory = (page.locator(".pn-live").nth(i) for i in range(3))
        compare.get_by_label("Hide noise").check()
        expect(compare.locator("tbody td:nth-child(2)")).to_have_text(["MatMulV2", "TransData", "Cast"])
        compare.locator(".pn-chart .bars .point").first.click(force=True)
        expect(compare.locator("th").first).to_have_text("Input shapes")
        compare.locator("tbody tr").first.click()
        expect(compare.locator("tbody td").first).to_contain_text("model.py(")

        kernels.get_by_role("button", name="TFLOP/s").click()
        kernels.get_by_label("Peak TFLOP/s").fill("400")
        kernels.get_by_label("Peak TFLOP/s").press("Enter")
        expect(kernels.locator(".legend")).to_contain_text("bf16 peak: 400 TFLOP/s")

        memory.get_by_label("Compare").check()
        expect(memory.locator(".legend").first).to_contain_text("Baseline allocated")
        memory.get_by_role("button", name="Source line").click()
        expect(memory.locator("tbody").first).to_contain_text("model.py(")
