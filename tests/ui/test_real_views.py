"""The topics' views on a real capture, with real keys and a real pointer, on a laptop's screen."""

from playwright.sync_api import expect

from tests.support.lab import LAPTOP


def enter(page, box, text):
    box.click(click_count=3)
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_from_a_group_to_its_very_calls_and_back(lab, data):
    opening = f"import profnb; run = profnb.open({str(data / 'qwen3')!r})"
    with lab.run(opening, "view = run.view.explore(tab='ops'); view", size=LAPTOP) as page:
        live = page.locator(".pn-live")
        assert live.locator(".pn-tabs").bounding_box()["height"] < 40  # one row
        live.get_by_role("button", name="Shape").click()
        live.get_by_label("Search").click()
        page.keyboard.type("ScoreGrad ")
        expect(live.locator("tbody tr")).to_have_count(1)
        assert live.locator(".pn-scroll").evaluate("box => box.scrollWidth <= box.clientWidth")

        live.locator("tbody tr").click()
        expect(live).to_contain_text("of 56")
        enter(page, live.get_by_label("Ranks", exact=True), "2")
        expect(live).to_contain_text("of 28")
        expect(live.locator("th[aria-sort]")).to_be_in_viewport(ratio=0.9)
        starts = lab.python(page, "[str(start) for start in view.frame['start_ns']]")
        selected = "view['timeline'].detail and str(view['timeline'].detail['start_ns'])"

        live.locator("tbody tr").nth(13).click()
        expect(live).to_contain_text("14 of 28")
        expect(live.locator("canvas")).to_be_in_viewport(ratio=0.5)
        expect(live.locator(".pn-card")).to_contain_text("FlashAttentionScoreGrad")
        lab.expect(page, selected, starts[13])
        live.get_by_role("button", name="Next").first.click()
        expect(live).to_contain_text("15 of 28")
        lab.expect(page, selected, starts[14])

        live.get_by_role("button", name="Back").click()
        live.get_by_role("button", name="All groups").click()
        expect(live.locator("tbody td.num").first).to_have_text("28")
        expect(live.get_by_label("Search")).to_have_value("ScoreGrad")


def test_a_timeline_below_a_view_scrolls_into_view_and_a_wrapped_legend_spares_the_title(lab, data):
    opening = f"import profnb, ipywidgets; run = profnb.open({str(data / 'db' / 'level1')!r})"
    narrow = "ipywidgets.Box([run.view.steps()], layout={'width': '600px'})"
    with lab.run(opening, narrow, size=LAPTOP) as page:
        live = page.locator(".pn-live")
        title, legend = (live.locator(part).first.bounding_box() for part in (".gtitle", ".legend"))
        assert legend["height"] > 40 and legend["y"] >= title["y"] + title["height"]
        live.locator("tbody tr").last.click()
        expect(live.locator("canvas")).to_be_in_viewport(ratio=0.5)
        live.get_by_role("button", name="Back").click()
        expect(live.locator("canvas")).to_have_count(0)
        expect(live.locator("tbody tr").last).to_be_in_viewport()
