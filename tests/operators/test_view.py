import pandas as pd
import pytest
from playwright.sync_api import expect

import profnb
from tests.support.tiny import Db, write_run

HOSTILE = "</script><img src=x onerror=alert(1)>"


def db_of(**durations):
    db = Db().step(1, 0, 10_000)
    for i, (op_type, durs) in enumerate(durations.items()):
        for j, dur in enumerate(durs):
            db.kernel(op_type, 1000 * i + 200 * j, dur, name=HOSTILE if op_type == "Mul" else op_type)
    return db


@pytest.fixture
def paths(tmp_path):
    now, before = db_of(Add=[100], Mul=[9, 20, 30], Cast=[2, 3]), db_of(Add=[150], Mul=[9, 10], Relu=[7])
    return write_run(tmp_path / "now", now), write_run(tmp_path / "before", before)


def test_traits_drive_the_frame(paths, tmp_path):
    run, base = map(profnb.open, paths)
    view = run.view.ops(baseline=base, page_size=2)
    assert view.frame["op_type"].tolist() == ["Mul", "Cast"]
    view.page = 2
    assert view.frame["total_ns_diff"].tolist() == [-7, -50]
    view.compare = False
    assert view.frame["op_type"].tolist() == ["Add", "Mul"]
    view.drill(view.frame.iloc[1])
    assert view.frame["dur_ns"].tolist() == [30, 20]
    assert pd.read_csv(view.to_csv(tmp_path / "calls.csv"))["dur_ns"].tolist() == [30, 20, 9]
    view.back()
    view.search = "cast"
    assert view.frame["count"].tolist() == [2]


def test_bad_options_are_named(paths):
    run = profnb.open(paths[0])
    for options, message in (
        ({"colour": 1}, "no option 'colour'"),
        ({"steps": 4}, "no step 4"),
        ({"sort": "x"}, "sort='x'"),
    ):
        with pytest.raises(profnb.ProfnbError, match=message):
            run.view.ops(**options)


def test_sort_compare_and_drill_down_in_jupyterlab(lab, paths):
    opening = f"import profnb; run, base = map(profnb.open, {list(map(str, paths))!r})"
    with lab.run(opening, "view = run.view.ops(baseline=base, compare=False); view") as page:
        view = page.locator(".pn-live")
        first_column = view.locator("tbody td:first-child")
        expect(first_column).to_have_text(["Add", "Mul", "Cast"])
        expect(view.locator(".pn-chart .bars").first).to_be_attached()
        expect(page.locator(".pn-static")).to_be_hidden()

        view.locator("th[data-column=count]").click()
        expect(first_column).to_have_text(["Mul", "Cast", "Add"])
        view.locator("th[data-column=count]").click()
        expect(first_column).to_have_text(["Add", "Cast", "Mul"])

        view.get_by_label("Compare").check()
        expect(first_column).to_have_text(["Mul", "Cast", "Relu", "Add"])
        expect(view.locator(".pn-badge")).to_have_text(["added", "removed"])
        view.locator("th[data-column=total_ns]").click()
        expect(first_column).to_have_text(["Add", "Mul", "Cast", "Relu"])
        assert lab.python(page, "view.frame.total_ns.tolist()") == [100, 59, 5, 0]
        with page.expect_download() as download:
            view.get_by_text("Export CSV").click()
        assert pd.read_csv(download.value.path())["total_ns_diff"].tolist() == [-50, 40, 5, -7]

        view.get_by_label("Steps", exact=True).fill("9")
        view.get_by_label("Steps", exact=True).press("Enter")
        expect(view.get_by_role("alert")).to_contain_text("There is no step 9")
        view.get_by_label("Steps", exact=True).fill("")
        view.get_by_label("Search").press_sequentially("mul")
        expect(first_column).to_have_text(["Mul"])
        expect(page.locator(".jp-Cell")).to_have_count(2)

        first_column.click()
        expect(view.locator("[data-table=calls] tbody tr")).to_have_count(3)
        expect(view.locator("tbody tr").first).to_contain_text(HOSTILE)
        expect(view.locator("tbody tr").first).to_contain_text("+10 ns")
        view.get_by_text("All groups").click()
        expect(first_column).to_have_text(["Mul"])


def test_charts_draw_after_a_view_was_closed_while_it_waited_for_plotly(lab):
    deaf = "import profnb; run = profnb.open(profnb.sample()); a = run.view.ops(); a.send = lambda *_: None; a"
    with lab.run(deaf) as page:
        page.wait_for_function("() => Boolean(window.profnbPlotly)")
        page.evaluate(
            """() => {
                const cells = window.jupyterapp.shell.currentWidget.content;
                cells.activeCellIndex = 0;
                cells.activeCell.model.sharedModel.setSource("run.view.ops()");
            }"""
        )
        lab.command(page, "notebook:run-cell")
        page.wait_for_function("() => document.querySelectorAll('.pn-live .pn-chart .cartesianlayer').length == 2")
        assert page.locator(".pn-status.error").count() == 0
