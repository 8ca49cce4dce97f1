from playwright.sync_api import expect


def test_charts_follow_a_colour_that_arrives_after_the_theme_name(lab):
    with lab.run("import profnb; profnb.open(profnb.sample()).view.ops()") as page:
        label = page.locator(".pn-live .pn-chart .xtick text").first
        lab.theme(page, "Dark")
        expect(label).to_be_visible()
        page.add_style_tag(content=".pn { color: rgb(1, 200, 3) !important; }")
        expect(label).to_have_css("fill", "rgb(1, 200, 3)")
