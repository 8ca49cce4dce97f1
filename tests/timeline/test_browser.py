import pytest
from playwright.sync_api import expect

from tests.support.tiny import T0, Db
from tests.timeline.screen import Screen

HOUR = 3600 * 10**9
TINY = T0 + HOUR + 12_345


@pytest.fixture
def run(make_profile):
    db = Db(session=(T0, T0 + 2 * HOUR))
    db.kernel("First", T0, 1000)
    launched = db.kernel("Tiny", TINY, 1000, launch=TINY - 1500)
    db.kernel("Neighbour", TINY + 2000, 500)
    db.kernel("Tiny", T0 + 2 * HOUR - 1000, 1000)
    db.add("CONNECTION_IDS", id=0, connectionId=launched["connectionId"])
    db.add(
        "PYTORCH_API",
        startNs=TINY - 3000,
        endNs=TINY - 2000,
        globalTid=1,
        name="aten::<b>tiny",
        type=50001,
        connectionId=0,
    )
    return make_profile(db)


def test_zoom_click_flow_search_and_range_in_jupyterlab(lab, run):
    with lab.run(
        f"import profnb; view = profnb.open({str(run._store.registry.paths[0])!r}).view.timeline(height=400); view"
    ) as page:
        screen, heading = Screen(page), page.locator(".pn-live .pn-card .pn-heading b").first

        # The wheel zooms at the pointer, and Python learns of it.
        screen.label("CANN node").wait_for()
        lab.expect(page, "view.window", [T0, T0 + 2 * HOUR])
        page.mouse.move(*screen.point("Stream 2", 0.25))
        page.mouse.wheel(0, -300)
        lab.expect(page, f"view.window[1] - view.window[0] < {HOUR}", True)
        start, end = lab.python(page, "view.window")
        assert start + (end - start) / 4 == pytest.approx(T0 + HOUR / 2, abs=HOUR / 200)

        # A microsecond, an hour in, is painted where it belongs; so are single nanoseconds.
        for first, last, expected in ((999, 1003, (0, 0.25)), (-4000, 6000, (0.4, 0.5))):
            lab.python(page, f"setattr(view, 'window', ({TINY + first}, {TINY + last}))")
            page.wait_for_function(f"document.querySelector('.pn-timeline').timeline.span === {last - first}")
            assert screen.painted("Stream 2", "Tiny") == pytest.approx(expected, abs=0.003)
        page.mouse.move(*screen.point("Stream 2", 0.45))
        expect(page.locator(".pn-tl-tip")).to_have_text("Tiny1.00 µs · Stream 2")

        # A click shows details and arrows, which keys and the table follow.
        page.mouse.click(*screen.point("Stream 2", 0.45))
        expect(page.locator(".pn-live [data-table=chain] td:first-child")).to_have_text(
            ["aten::<b>tiny", "launch", "Tiny"]
        )
        lab.expect(page, "view.detail and view.detail['start_ns']", TINY)
        assert page.evaluate("document.querySelector('.pn-timeline').timeline.state.linked.arrows.length") == 2
        page.keyboard.press("[")
        expect(heading).to_have_text("launch")
        page.locator(".pn-live [data-table=chain] td", has_text="aten::").click()
        expect(heading).to_have_text("aten::<b>tiny")

        # Shift and a drag select a range of a lane.
        lab.python(page, f"setattr(view, 'window', ({TINY - 4000}, {TINY + 6001}))")
        page.wait_for_function("document.querySelector('.pn-timeline').timeline.span === 10001")
        page.keyboard.down("Shift")
        page.mouse.move(*screen.point("Stream 2", 0.05))
        page.mouse.down()
        page.mouse.move(*screen.point("Stream 2", 0.62), steps=3)
        page.mouse.up()
        page.keyboard.up("Shift")
        expect(page.locator(".pn-live [data-table=range] td:first-child")).to_have_text(["Tiny", "Neighbour"])
        assert lab.python(page, "view.frame['total_ns'].tolist()") == [1000, 500]

        # Keys pan and mark, with or without the focus, and JupyterLab sees none of them.
        page.evaluate("document.querySelector('.jp-Cell').focus()")
        for key in "addm":
            page.keyboard.press(key)
        lab.expect(page, f"view.window[0] > {TINY - 4000}", True)
        expect(page.get_by_label("Marker", exact=True)).to_have_value("Marker 1")
        assert page.locator(".jp-Notebook .jp-Cell").count() == 1

        # A drag pans.
        lab.python(page, f"setattr(view, 'window', ({TINY - 4000}, {TINY + 6002}))")
        screen.until("timeline.span === 10002")
        page.mouse.move(*screen.point("Stream 2", 0.8))
        page.mouse.down()
        page.mouse.move(*screen.point("Stream 2", 0.3), steps=3)
        page.mouse.up()
        lab.expect(page, f"view.window[0] - {TINY - 4000}", pytest.approx(5000, abs=30))

        # Search counts, and steps through its hits.
        found = page.locator(".pn-tl-found")
        page.get_by_label("Search slices").fill("tiny")
        expect(found).to_have_text("3 hits")
        page.get_by_label("Match the whole name").click()
        expect(found).to_have_text("2 hits")
        page.get_by_label("Search slices").press("Enter")
        expect(found).to_have_text("2 of 2")
        page.get_by_label("Previous hit").click()
        expect(found).to_have_text("1 of 2")
        lab.expect(page, "view.detail and view.detail['start_ns']", TINY)

        # Lanes are pinned and hidden, and an error shows in the widget.
        for lane, action in (("CANN node", "Pin"), ("PyTorch", "Hide")):
            screen.label(lane).hover()
            page.get_by_label(f"{action} {lane}").click()
        expect(page.locator(".pn-tl-pins .pn-tl-label span")).to_have_text("CANN node")
        expect(page.get_by_text("Show 1 hidden lane")).to_be_visible()
        run._store.registry.ranks[0].source.path.unlink()
        page.get_by_label("Fit everything").click()
        page.get_by_label("Zoom out").click()
        expect(page.locator(".pn-tl-note")).to_contain_text("is gone since it was opened")


def test_an_embedded_timeline_keeps_its_place_while_the_page_redraws(lab, run):
    cell = f"import profnb; ops = profnb.open({str(run._store.registry.paths[0])!r}).view.ops()"
    with lab.run(f"{cell}; ops.show_in_timeline(0, {TINY}, {TINY + 1000}); ops", height=1900) as page:
        screen = Screen(page)
        screen.label("Stream 2").wait_for()
        page.mouse.move(*screen.point("Stream 2", 0.5))
        page.mouse.wheel(0, 100)
        page.wait_for_function("document.querySelector('.pn-timeline').timeline.span > 3500")
        page.locator(".pn-live th", has_text="Count").click()
        expect(page.locator(".pn-live th[aria-sort]")).to_contain_text("Count")
        assert page.evaluate("document.querySelector('.pn-timeline').timeline.span") > 3500
        page.mouse.click(*screen.point("Stream 2", 0.5))
        expect(page.locator(".pn-live .pn-card .pn-heading b")).to_have_text("Tiny")


def test_an_exported_page_zooms_and_names_slices_without_a_kernel(browser, run, tmp_path):
    view = run.view.timeline(window=(TINY - 4000, TINY + 6000))
    page = browser.new_page(viewport={"width": 1300, "height": 900})
    page.goto(view.save_html(tmp_path / "timeline.html").as_uri())
    screen = Screen(page)
    assert screen.painted("Stream 2", "Tiny") == pytest.approx((0.4, 0.5), abs=0.003)
    page.mouse.move(*screen.point("Stream 2", 0.4))
    page.mouse.wheel(0, -231)  # twice as close
    page.wait_for_function("document.querySelector('.pn-timeline').timeline.span < 6000")
    assert screen.painted("Stream 2", "Tiny") == pytest.approx((0.4, 0.6), abs=0.005)
    page.mouse.move(*screen.point("Stream 2", 0.85))
    expect(page.locator(".pn-tl-tip b")).to_have_text("Neighbour")
    page.close()
