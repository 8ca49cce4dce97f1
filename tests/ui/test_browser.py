"""What all views share, with real keys and a real pointer, on a laptop's screen."""

import time

import nbformat
from playwright.sync_api import expect

import profnb
from tests.support.lab import LAPTOP

OPENING = """import time, ipywidgets, pandas as pd
from profnb.ui.frame_view import FrameView as table
fruit = pd.DataFrame({"name": ["red apple", "pear", "red plum"], "count": [1, 3, 2]})"""


def names(scope):
    return scope.locator("tbody td:first-child")


def saved_outputs(lab, page, name, wanted):
    """Press Ctrl+S until the file has the text."""
    deadline = time.monotonic() + 30
    while wanted not in (lab.folder / name).read_text():
        assert time.monotonic() < deadline
        page.keyboard.press("Control+s")
        page.wait_for_timeout(300)
    return nbformat.read(lab.folder / name, 4).cells[1].outputs


def test_a_view_shows_progress_until_the_kernel_answers(lab):
    with lab.run(OPENING, "table(fruit)", size=LAPTOP) as page:
        live, progress = page.locator(".pn-live"), page.locator(".pn-live .pn-status[data-waiting]")
        page.evaluate("""() => { window.jupyterapp.shell.currentWidget.sessionContext.session.kernel
            .requestExecute({ code: "time.sleep(5)" }) }""")
        live.locator("th[data-column=count]").click()
        expect(progress).to_have_count(1)
        expect(names(live)).to_have_text(["pear", "red plum", "red apple"])
        expect(progress).to_have_count(0)


def test_a_view_keeps_only_its_own_keys_and_is_saved_after_a_reload(lab):
    with lab.run(OPENING, "table(fruit)", "", name="keys.ipynb", size=LAPTOP) as page:
        live = page.locator(".pn-live")
        live.get_by_label("Search").click()
        page.keyboard.type("red ", delay=60)
        expect(names(live)).to_have_text(["red apple", "red plum"])
        page.keyboard.type("add")
        expect(live).to_contain_text("Nothing matches “red add”")
        for _ in "add":
            page.keyboard.press("Backspace")
        expect(page.locator(".jp-Cell")).to_have_count(3)
        live.locator("th[data-column=count]").click()
        expect(names(live)).to_have_text(["red plum", "red apple"])
        saved_outputs(lab, page, "keys.ipynb", 'aria-sort=\\"descending')

        lab.reload(page)
        live.get_by_label("Search").click(click_count=3)
        page.keyboard.type("pear")
        expect(names(live)).to_have_text(["pear"])
        _, still = saved_outputs(lab, page, "keys.ipynb", "Search: pear")
        assert "saved picture" in still.data["text/html"] and "plum" not in still.data["text/html"]
        expect(page.locator(".pn-static")).to_be_hidden()

        page.keyboard.press("Shift+Enter")  # from the text box
        expect(page.locator(".jp-InputPrompt").nth(1)).to_have_text("[3]:")
        expect(names(live)).to_have_count(3)
        live.locator("th[data-column=count]").click()
        page.keyboard.press("Shift+Enter")
        expect(page.locator(".jp-InputPrompt").nth(1)).to_have_text("[4]:")

        # Other front ends have none of JupyterLab's marks.
        expect(live).to_be_visible()
        page.evaluate(
            """() => {
                delete document.body.dataset.jpThemeName;
                document.querySelectorAll(".jp-OutputArea-child").forEach((child) => (child.className = ""));
            }"""
        )
        expect(page.locator(".pn-static")).to_be_hidden()


def test_views_in_tabs_are_saved_and_exported(lab):
    tabs = """out = ipywidgets.Output()
with out: display(table(fruit, title="Second"))
ipywidgets.Tab([ipywidgets.VBox([table(fruit, title="First")]), out], titles=["one", "two"])"""
    with lab.run(OPENING, tabs, "ipywidgets.HBox([ipywidgets.Label('plain')])", name="tabs.ipynb", size=LAPTOP) as page:
        page.locator(".pn-live:visible").get_by_label("Search").click()
        page.keyboard.type("pear")
        expect(page.locator(".pn-live:visible tbody tr")).to_have_count(1)
        expect(page.locator(".pn-static:visible")).to_have_count(0)
        expect(page.locator(".widget-label", has_text="plain")).to_be_visible()
        saved_outputs(lab, page, "tabs.ipynb", "Search: pear")
    with lab.open("tabs.ipynb", LAPTOP) as page:
        expect(page.locator(".pn-static:visible .pn-heading")).to_have_text(["First", "Second"])
        page.goto(profnb.export(lab.folder / "tabs.ipynb").as_uri())
        expect(names(page)).to_have_text(["pear", "red apple", "pear", "red plum"])


def test_a_busy_kernel_is_named(lab):
    waiting = "import pathlib\nwhile not pathlib.Path('go').exists(): time.sleep(0.05)"
    with lab.run(OPENING, "table(fruit)", waiting, size=LAPTOP) as page:
        live = page.locator(".pn-live")
        live.locator("th[data-column=count]").click()
        expect(live.get_by_role("status")).to_contain_text("The kernel is busy")
        (lab.folder / "go").touch()
        expect(names(live)).to_have_text(["pear", "red plum", "red apple"])
        expect(live.get_by_role("status")).to_be_empty()


def test_long_text_gives_way_to_numbers(lab):
    wide = """columns = {f"{name}_ns": [123_456] for name in ("total", "mean", "min", "median", "max", "std")}
table(pd.DataFrame({"name": ["aclnnFlashAttentionScoreGrad_" * 6], "shapes": ["1,32,4096;" * 20], **columns}))"""
    with lab.run(OPENING, wide, size=LAPTOP) as page:
        assert page.locator(".pn-live .pn-scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
        expect(page.locator(".pn-live td").last).to_be_in_viewport(ratio=0.95)
