"""Real keys and pointer moves, on real captures, on a laptop's screen."""

import json
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

import profnb
from profnb.ui.saved import MIME
from tests.support.lab import LAPTOP
from tests.timeline.screen import Screen

#: Saved by profnb 0.1.0, of three synthetic kernels and a marker.
RELEASED = Path(__file__).parent / "released" / "saved_timeline.json"


def opening(path, options=""):
    return f"import profnb\nrun = profnb.open({str(path)!r})\nview = run.view.timeline({options})\nview"


def test_typing_and_the_notebooks_own_keys_with_two_timelines(lab, data):
    cells = opening(data / "five_steps", "height=160"), "run.view.timeline(height=160)"
    with lab.run(*cells, name="keys.ipynb", size=LAPTOP) as page:
        first, second = Screen(page), Screen(page, 1)
        first.label("Steps").wait_for()
        first.root.get_by_label("Search slices").click()
        page.keyboard.type("aclnnAdd ")
        count = len(profnb.open(data / "five_steps").search_slices("aclnnAdd"))
        expect(first.root.locator(".pn-tl-found")).to_have_text(f"{count} hits")
        page.keyboard.press("Control+a")
        page.keyboard.press("Backspace")
        page.get_by_label("Lanes").first.click()
        page.keyboard.type("dams")
        expect(page.get_by_text("No lane's name or group contains “dams”.").first).to_be_visible()
        page.keyboard.press("Control+a")
        page.keyboard.press("Backspace")
        expect(page.locator(".pn-live [data-table=hits], .pn-live .warning")).to_have_count(0)

        # The first has the focus, and the second the pointer.
        page.mouse.click(*first.point("Ascend Hardware", 0.5))
        second.canvas.scroll_into_view_if_needed()
        page.mouse.move(*second.point("Steps", 0.5))
        page.keyboard.press("w")
        second.until("!timeline.fits")
        assert first.get("timeline.fits")

        saved = (lab.folder / "keys.ipynb").stat().st_mtime_ns
        page.keyboard.press("Control+s")
        for _ in range(300):
            if (lab.folder / "keys.ipynb").stat().st_mtime_ns == saved:
                page.wait_for_timeout(100)
        assert (lab.folder / "keys.ipynb").stat().st_mtime_ns > saved
        page.keyboard.press("Shift+Enter")
        expect(page.locator(".jp-InputPrompt").first).to_have_text("[3]:")


def test_details_ranges_markers_and_lanes_fit_the_screen(lab, data, level1):
    with lab.run(opening(data / "db/level1"), size=LAPTOP) as page:
        screen = Screen(page)
        page.mouse.click(*screen.point("PyTorch", 0.5))
        expect(page.locator(".pn-live .pn-card .pn-heading b").first).to_have_text("ProfilerStep#50")
        expect(page.locator(".pn-live .pn-card .pn-facts").first).to_be_in_viewport(ratio=1)
        expect(screen.label("PyTorch").locator("span")).to_be_in_viewport()

        # After a zoom and Fit, a slice has one label.
        page.keyboard.press("m")
        page.keyboard.press("Escape")
        expect(page.locator(".pn-live .pn-card")).to_have_count(0)
        page.mouse.move(*screen.point("Steps", 0.5))
        page.keyboard.press("m")
        for _ in range(2):
            page.mouse.wheel(0, -300)
            screen.ready()
        page.get_by_label("Fit everything").click()
        assert screen.written().count("Step 50") == 1

        # A double click removes one marker, and a name can be typed.
        names = page.get_by_label("Marker", exact=True)
        expect(names).to_have_count(2)
        page.get_by_label("Remove ProfilerStep#50").dblclick(delay=120)
        names.last.click()
        page.keyboard.press("Control+a")
        page.keyboard.type("dam\n")
        expect(page.get_by_label("Go to dam")).to_be_visible()
        assert lab.python(page, "[marker['name'] for marker in view.markers]") == ["dam"]

        # A tall lane keeps its name when scrolled, and leaves room when pinned.
        screen.label("Python Stack").click()
        page.mouse.move(*screen.point("PyTorch", 0.5))
        for _ in range(11):
            page.keyboard.press("ArrowDown")
        screen.ready()
        assert screen.get("timeline.topLine.top") < 30
        assert screen.label("Python Stack").bounding_box()["y"] == pytest.approx(screen.canvas.bounding_box()["y"] + 50)
        screen.label("Python Stack").hover(position={"x": 60, "y": 8})
        page.get_by_label("Pin Python Stack").click()
        expect(page.locator(".pn-tl-pins small")).to_contain_text("of 24 rows")
        assert screen.get("timeline.layout.top.height") <= screen.get("timeline.height") / 2
        page.locator(".pn-tl-pins .pn-tl-label").hover()
        page.get_by_label("Unpin Python Stack").click()

        # With few lanes the picture is low, and a range over a closed rank counts all of its slices.
        for _ in range(2):
            screen.root.get_by_label("Collapse all").click()
        screen.until("timeline.height < 120")
        screen.drag(screen.point("Rank 1", 0.2), screen.point("Rank 1", 0.8), "Shift")
        heading = page.locator(".pn-live .pn-heading", has_text="in the range")
        heading.wait_for()
        count = level1.range_stats(*lab.python(page, "view.selected_range"), ranks=1)["count"].sum()
        expect(heading).to_contain_text(f"{count:,} slices")

        # A busy kernel is named.
        page.evaluate("""() => { window.jupyterapp.shell.currentWidget.sessionContext.session.kernel
            .requestExecute({ code: "import time; time.sleep(4)" }) }""")
        page.get_by_label("Zoom in").click(click_count=3)
        expect(page.locator(".pn-tl-note")).to_contain_text("kernel")


def test_the_critical_path_is_walked_with_keys_and_clicks(lab, data):
    with lab.run(opening(data / "qwen3"), size=LAPTOP) as page:
        screen = Screen(page)
        screen.label("Blocks").wait_for()
        page.get_by_role("button", name="Critical path").click()
        page.mouse.click(*screen.point("Critical path", 0.05))
        screen.until("!timeline.fits")
        stop = lab.python(page, "view._state.walk.stop")
        page.keyboard.press(".")
        expect(page.locator(".pn-live .pn-text").first).to_contain_text(f"{stop + 2:,} of ")
        page.get_by_role("button", name="← Back").click()
        screen.until("timeline.fits && !timeline.layout.top.height")


def test_a_timeline_that_the_released_version_saved_zooms_and_is_searched(browser, tmp_path):
    output = nbformat.v4.new_output("display_data", {MIME: json.loads(RELEASED.read_text()), "text/plain": "view"})
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("view", outputs=[output])])
    nbformat.write(notebook, tmp_path / "old.ipynb")
    page = browser.new_page(viewport=dict(zip(("width", "height"), LAPTOP, strict=True)))
    page.goto(profnb.export(tmp_path / "old.ipynb").as_uri())
    screen = Screen(page)
    assert screen.painted("Stream 2", "Add") == pytest.approx((0.2, 0.3), abs=0.003)
    assert "here" in screen.written()
    page.get_by_label("Search slices").click()
    page.keyboard.type("matmul ")
    expect(page.locator(".pn-tl-found")).to_have_text("2 hits in this page")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator(".pn-tl-found")).to_have_text("2 of 2 in this page")
    page.mouse.move(*screen.point("Stream 2", 0.5))
    expect(page.locator(".pn-tl-tip b")).to_have_text("MatMul")
    page.close()
