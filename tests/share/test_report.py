import json
import re

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

import profnb
from profnb.cli import main
from profnb.model.units import duration
from tests.share.names import MARKUP, PRIVATE
from tests.support.tiny import T0, Db


def content(path):
    """The page without the scripts that every page has."""
    return path.read_text("utf-8").partition("</main>")[0]


def test_a_report_sorts_zooms_and_hovers_offline(hostile, tmp_path, offline):
    run, base = hostile
    path = run.report(tmp_path / "report.html", baseline=base)
    assert path.read_text("utf-8").count("* plotly.js v") == 1 and "secret-" not in content(path)
    with offline(path) as page:
        expect(page.locator("h1")).to_have_text("<img src=x onerror=alert(1)> against base")
        verdict = page.locator(".pn-saved").first
        for text in ("Mean step", "Compute", "a regression", f"=cmd()MatMulV2{MARKUP}", "Top findings"):
            expect(verdict).to_contain_text(text)
        assert verdict.bounding_box()["y"] < 200

        operators = page.locator("h2:text-is('Operators') + .pn-saved")
        operators.locator("th[data-column=count]").click()
        counts = [int(text) for text in operators.locator("tbody td:nth-child(3)").all_inner_texts()]
        assert counts == sorted(run.op_stats()["count"], reverse=True) != run.op_stats()["count"].tolist()

        chart = operators.locator(".pn-chart").first
        chart.evaluate("chart => chart.scrollIntoView({block: 'center'})")
        chart.locator(".bars .point").first.hover(force=True)
        expect(chart.locator(".hovertext")).to_contain_text(f"=cmd()MatMulV2{MARKUP}")
        before, box = chart.evaluate("chart => chart.layout.xaxis.range[1]"), chart.locator(".nsewdrag").bounding_box()
        page.mouse.move(box["x"] + 10, box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50, steps=4)
        page.mouse.up()
        page.wait_for_function(
            "([c, was]) => c.layout.xaxis.range[1] < was * 0.6", arg=[chart.element_handle(), before]
        )

        timeline = page.locator(".pn-timeline")
        timeline.scroll_into_view_if_needed()
        lane = timeline.locator(".pn-tl-label", has=page.get_by_text("Stream 2", exact=True)).first.bounding_box()
        canvas, span = timeline.locator("canvas").bounding_box(), timeline.evaluate("t => t.timeline.span")
        page.mouse.move(canvas["x"] + canvas["width"] / 2, lane["y"] + 5)
        page.mouse.wheel(0, -700)
        page.wait_for_function("span => document.querySelector('.pn-timeline').timeline.span < span / 2", arg=span)
        page.mouse.move(canvas["x"] + canvas["width"] / 2 + 1, lane["y"] + 5)
        expect(timeline.locator(".pn-tl-tip b")).to_contain_text(MARKUP)
        assert not page.locator("img[src=x], a[href=x]").count()


def test_charts_show_before_any_script_runs(level1, tmp_path, browser):
    path = level1.view.steps().save_html(tmp_path / "steps.html")
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        pictures = page.locator(".pn-chart > img").all()
        assert len(pictures) == 2 and all(picture.bounding_box()["height"] > 100 for picture in pictures)


def test_anonymize_on_a_real_capture(level1, tmp_path):
    private = ("ubuntu", "90.91.", "105.46", "trainuser", "3538958389648580163")
    plain = content(level1.report(tmp_path / "plain.html"))
    assert "ubuntu" in plain and "90.91.105.46" in plain
    assert str(level1._store.registry.paths[0].parent) not in plain and "HCCL_RDMA_TC" not in plain
    stack = level1.view.timeline(selection=int(level1.find_slices("aten::addmm")["slice_id"][0]))
    assert "/home/trainuser" in content(stack.save_html(tmp_path / "stack.html"))
    for shared in (
        content(level1.report(tmp_path / "report.html", anonymize=True)),
        content(stack.save_html(tmp_path / "stack.html", anonymize=True)),
        level1.trace(tmp_path / "trace.json", anonymize=True).read_text("utf-8"),
    ):
        assert "address-1%enp189s0f0" in shared and not [word for word in private if word in shared]


def test_an_anonymous_trace_keeps_hostile_names(hostile, tmp_path):
    text = hostile[0].trace(tmp_path / "t.json", ranks=0, steps=50, anonymize=True).read_text("utf-8")
    assert not [word for word in PRIVATE if word in text]
    assert any(event["name"].endswith(MARKUP) for event in json.loads(text)["traceEvents"])


def test_a_bare_capture_with_a_damaged_rank(make_profile, tmp_path, monkeypatch):
    db = Db()
    db.kernel("Add", T0, 5)
    folder = make_profile(db, Db(rank=1))._store.registry.paths[0]
    next(folder.glob("worker1*/*/*.db")).write_bytes(b"damaged" * 100)
    monkeypatch.chdir(tmp_path)
    with pytest.warns(profnb.ProfnbWarning):
        page = content(profnb.report(folder))
    assert (tmp_path / "run0-report.html").exists() and str(tmp_path) not in page
    assert "Left out: 1 file" in page and "run0/worker1_ascend_pt" in page
    assert {"Operators", "Timeline"} <= (sections := set(re.findall(r"<h2[^>]*>([^<]*)", page)))
    assert not {"Communication", "Memory", "What changed"} & sections


@pytest.mark.parametrize(
    "choice",
    [{"steps": "5-8", "base_steps": "1-3"}, {"ranks": "0", "base_ranks": "0", "steps": "9", "base_steps": "2"}],
)
def test_verdict_sections_frame_and_command_agree(tmp_path, capsys, choice):
    path = profnb.sample("loader_stall")
    run = profnb.open(path)
    now = run.step_breakdown(choice.get("ranks"), choice["steps"])
    base = run.step_breakdown(choice.get("base_ranks"), choice["base_steps"])
    change = now["step_ns"].mean() - base["step_ns"].mean()
    tree = run.compare(run, **choice)
    assert tree["time_ns_diff"][0] == pytest.approx(change)
    main(["compare", str(path), str(path), *(f"--{name.replace('_', '-')}={ids}" for name, ids in choice.items())])
    assert tree.attrs["summary"] in capsys.readouterr().out

    page = BeautifulSoup(content(run.report(tmp_path / "r.html", baseline=run, **choice)), "html.parser")
    verdict, changed, steps = (section.div.get_text(" ") for section in page.select(".pn-saved")[:3])
    assert tree.attrs["summary"] in verdict and tree.attrs["summary"] in changed and tree.attrs["notes"][-1] in verdict
    assert duration(change, signed=True) in verdict and duration(change, signed=True) in steps
    compute, exposed = now["compute_ns"].mean(), now["exposed_comm_ns"].mean()
    split = [part.get_text() for part in page.select_one(".pn-split-key").select("b")]
    assert split == [duration(ns) for ns in (compute, exposed, now["step_ns"].mean() - compute - exposed) if ns]
    assert duration(compute) in steps
