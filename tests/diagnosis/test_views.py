import pytest
from playwright.sync_api import expect

import profnb
from profnb.topics.overview import view as overview
from profnb.topics.overview.explore import TABS
from tests.support.hosted import HostDb

MARKUP = "<img src=x onerror=alert(1)>"


def text(view):
    view.settle()
    return view.render("live")[0]


def test_overview_has_the_split_the_top_findings_and_unusable_rows(make_profile):
    db = HostDb().step(1, 1000, 1000)
    db.kernel("Add", 1100, 200)
    db.comm("hcom_allReduce__1_0_1", 1300, 700).kernel("Add", 1500, -5)
    html = text(make_profile(db).view.overview())
    assert "Exposed communication <b>700 ns</b> 70%" in html and "700 ns of a 1.00 µs step" in html
    assert "Left out: 1 kernel of rank 0" in html


def test_overview_reads_only_some_ranks_of_a_large_capture_until_asked(monkeypatch, tmp_path):
    monkeypatch.setenv("PROFNB_CACHE", str(tmp_path))
    monkeypatch.setattr(overview, "QUICK_RANKS", 2)
    view = profnb.open(profnb.sample("late_rank")).view.overview()
    assert "only ranks 0-1 of 8" in text(view) and "Rank 5 is late" not in text(view)
    view.whole = True
    assert "Rank 5 is late" in text(view) and "only ranks" not in text(view)


def test_the_tree_opens_closes_and_searches(level1):
    view = level1.view.attribution(by="module", ranks=0)
    view._open_all(False)
    assert view.frame["name"].tolist() == ["DistributedDataParallel_0", "(unattributed)", "CrossEntropyLoss_0"]
    view._click(view.frame.iloc[0])
    assert view.frame["name"].tolist()[:2] == ["DistributedDataParallel_0", "AlexNet_0"]
    view.search = "linear_2"
    assert view.frame["name"].tolist() == ["DistributedDataParallel_0", "AlexNet_0", "Sequential_1", "Linear_2"]


def test_idle_view_lists_a_cause_and_compares(level1, level0):
    view = level1.view.idle(baseline=level0, cause="data loader")
    assert view.frame["position"].tolist() == ["before", "before"]
    assert "Baseline" in text(view)


def test_names_stay_text(make_profile):
    db = HostDb().step(1, 10, 100_000)
    db.op(MARKUP, 20, 30, [db.kernel(MARKUP, 50, 90_000, core="AI_CPU", launch=25)])
    run = make_profile(db)
    for view in (run.view.findings(), run.view.attribution(), run.view.attribution(section="host")):
        assert "&lt;img" in text(view) and "<img" not in text(view)
    assert all(
        "<img" not in str(figure.data) + str(figure.layout) for figure in (run.plot.flame(), run.plot.findings())
    )


@pytest.mark.parametrize("capture", ["sample", "empty"])
def test_every_tab_opens(capture, make_profile):
    run = profnb.open(profnb.sample("regressed")) if capture == "sample" else make_profile(HostDb().op("f", 5, 9))
    view = run.view.explore(baseline=profnb.open(profnb.sample("baseline")) if capture == "sample" else None)
    for view.tab in [tab for tab in TABS if capture == "sample" or tab != "what_if"]:  # which needs device work
        assert "pn-note error" not in text(view)
    for section in ("host", "queue"):
        view["attribution"].section = section
    assert all(getattr(run.plot, name)().layout.title.text for name in ("flame", "idle", "findings", "launch_queue"))


def test_tabs_are_built_when_opened_and_follow_one_selection(level1):
    view = level1.view.explore(tab="idle")
    assert list(view._views) == ["idle"]
    view.ranks = 1
    assert set(view.frame["rank"]) == {1}
    view.tab = "findings"
    assert set(view.frame["rank"]) == {1}
    view.ranks = 0
    assert view._views["idle"].ranks == "1" and set(view["idle"].frame["rank"]) == {0}
    with pytest.raises(profnb.ProfnbError, match="There is no rank 7"):
        view.ranks = 7


def test_from_a_finding_to_its_evidence_in_jupyterlab(lab):
    with lab.run("import profnb; view = profnb.open(profnb.sample('loader_stall')).view.explore(); view") as page:
        live = page.locator(".pn-live")
        first = live.locator(".pn-finding").first
        expect(first).to_contain_text("data loader")
        live.get_by_role("button", name="Attribution").click()
        expect(live.locator(".icicle .slicetext").first).to_have_text("all")
        live.get_by_role("button", name="Findings").click()
        first.get_by_role("button", name="Table").click()
        expect(live.locator("tbody tr").first).to_contain_text("data loader")
        first.get_by_role("button", name="Timeline").click()
        expect(live.locator("canvas").first).to_be_visible()
        start, end = lab.python(page, "[int(t) - view.profile.origin_ns for t in view['timeline'].window]")
        assert lab.python(page, "view.tab") == "timeline" and 250e6 <= end - start < 1.3e9
