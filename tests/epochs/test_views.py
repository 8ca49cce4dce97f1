import re

import pytest

import profnb
from profnb import ProfnbError, synthetic
from profnb.epochs import Dataset, EpochError
from profnb.epochs.view import TABS
from tests.epochs.feed import B, dataset, write_slice
from tests.epochs.sample import EPOCHS

PLOTS = ("calendar", "slices", "sizes", "balance", "window", "lanes")


@pytest.fixture
def sample():
    folder = profnb.sample("dataset")
    return Dataset.from_yaml(folder / "feed.yaml").watch(folder / "events.jsonl")


def shown(view):
    return view.render("live")[0]


def test_every_tab_has_its_frame_and_a_static_form(sample):
    view, first_rows = sample.view(), {}
    for view.tab in TABS:
        first_rows[view.tab] = view.frame.iloc[0]
        assert "<img" in view._repr_html_()
    assert first_rows["calendar"]["state"] == "incomplete"
    assert first_rows["slices"][["directory", "state"]].tolist() == ["20260105/1655", "missing"]
    assert first_rows["window"][["epoch", "status"]].tolist() == [EPOCHS[-1], "READY"]
    assert first_rows["lanes"][["state", "dur_ns"]].tolist() == ["waiting", 220_000_000]
    view.tab, view.workers, view.epoch = "sizes", "4", "2026-01-05 16:40"
    assert view.frame["files"].tolist() == [31, 16, 0, 0]
    assert "2 of 4 workers read nothing" in shown(view) and "./app/20260105/1645 is late" in shown(view)
    assert (profnb.sample("dataset") / "web/20260105/1640/part-0").read_text()[:6] in shown(view)


def test_figures_place_each_epoch_and_span(tmp_path, sample):
    for start in (B + 3600, B + 86400 + 7200):
        write_slice(tmp_path, start)
    cells = dataset(tmp_path).plot.calendar().data[0]
    assert (cells.customdata[0][12], cells.customdata[1][24], cells.customdata[1][25]) == (B + 3600, B + 93600, None)
    assert [cells.hovertext[0][n].split("<")[0] for n in (12, 13)] == [
        "2019-08-13 01:00: complete",
        "2019-08-13 01:05: missing",
    ]
    bars = {trace.name: trace for trace in profnb.open(profnb.sample("loader_stall")).plot.epochs(sample).data}
    assert bars["Slow step"].customdata[-1] == [0, 9]
    assert bars["Waiting for data"].base[0] == pytest.approx(bars["Slow step"].base[-1], abs=0.1)
    assert list(bars["Waiting for data"].x) == [220]
    assert sum(sample.plot.files(EPOCHS[0]).data[0].y) == sample.files(EPOCHS[0])["bytes"].sum()


def test_empty_views_say_what_to_do(tmp_path):
    data = dataset(tmp_path)
    view = data.view(epoch=B)
    for view.tab in TABS:
        assert "no data files" in shown(view)
    assert "no log at" in shown(dataset(tmp_path).watch(tmp_path / "typo.jsonl").view())
    figures = {name: getattr(data.plot, name)() for name in PLOTS}
    assert "Check the roots" in figures["calendar"].layout.annotations[0].text
    assert "dataset.watch" in figures["lanes"].layout.annotations[0].text
    for options in ({"tab": "x"}, {"start": "01/02/2019"}, {"source": "x"}, {"workers": "many"}, {"late_after": -1}):
        with pytest.raises(ProfnbError):
            data.view(**options)


def test_the_view_reads_no_records_and_follows_a_failing_trainer(tmp_path):
    reads = []
    write_slice(tmp_path, B)
    write_slice(tmp_path, B + 300, {"<b>.gz": "not gzip"})
    with dataset(tmp_path, {"converter": lambda content: reads.append(1) or content}) as data:
        view = data.view()
        for view.tab in reversed(TABS):
            assert not reads
        with pytest.raises(EpochError):
            list(data.epochs(B, timeout=20))
        write_slice(tmp_path, B + 600, done=False)
        view.poll()
        assert view.frame["state"].tolist() == ["incomplete", "failed", "trained"]
        view.epoch = B + 300
        assert "&lt;b&gt;.gz: BadGzipFile" in shown(view) and "<b>.gz" not in shown(view)
        assert "Failed" in [trace.name for trace in data.plot.window().data]


def test_steps_with_and_without_a_dataset(sample):
    run = profnb.open(profnb.sample("loader_stall"))
    alone, joined = run.view.epochs(table="epochs"), run.view.epochs(sample, table="slow")
    assert "longer on rank 0: data loader" in shown(alone)
    assert alone.frame[["first_step", "steps", "slow_steps"]].values.tolist() == [[1, 4, 1], [5, 4, 0], [9, 4, 1]]
    alone.epoch = "6"
    assert alone.frame["steps"].tolist() == [6, 6]
    assert joined.frame[["step", "cause"]].values.tolist() == [[9, "waiting for data"], [4, "checkpoint"]]
    assert joined._repr_html_().count("<img") == 2
    joined.offset_seconds = "3600"
    assert "Nothing in the dataset" in shown(joined)


def test_the_rank_that_caused_a_slow_step_comes_first(tmp_path):
    stall = synthetic.LoaderStall(60_000_000, ranks=[1], steps=[3])
    view = profnb.open(synthetic.synthesize(tmp_path, layers=1, faults=[stall], detail=False).path).view.epochs()
    view.table = "slow"
    assert view.frame["rank"].tolist() == [1, 0] and "on rank 1: data loader" in shown(view)
    view.ranks = 0
    assert view.frame["cause"].tolist() == ["another rank's loader"]


def test_real_captures(level1, data):
    view = level1.view.epochs()
    assert "3.54 ms" in shown(view)
    assert list(level1.plot.loader_time().data[0].y) == [3.77533]
    assert profnb.open(data / "text" / "level1").loader_time()["loader_calls"].tolist() == [1, 1]


def test_in_jupyterlab_the_view_follows_another_process(lab, tmp_path):
    from playwright.sync_api import expect

    write_slice(tmp_path, B)
    cell = f"from tests.epochs.feed import dataset\nview = dataset('{tmp_path}').watch('{tmp_path}/log').view()\nview"
    with lab.run(cell) as page, dataset(tmp_path, log=tmp_path / "log") as trainer:
        live = page.locator(".pn-live")
        expect(live).to_contain_text("1 complete, 0 trained")
        trainer.wait(B, 20)
        expect(live).to_contain_text("1 complete, 1 trained")
        expect(live.locator(".legendtext")).to_have_text(["Trained"])
        live.locator(".nsewdrag").hover(force=True)
        expect(live.locator(".hovertext")).to_be_visible()
        live.locator(".nsewdrag").click(force=True)
        expect(live.locator("[data-table=records]")).to_contain_text(f"{B}-0")
        live.get_by_role("button", name="Window").click()
        expect(live.locator("[data-table=window]")).to_contain_text("READY")
        assert lab.python(page, "[view.tab, view.epoch]") == ["window", B]


def test_in_jupyterlab_a_click_on_a_slow_step_asks_for_its_timeline(lab):
    cell = """import profnb
folder, jumps = profnb.sample("dataset"), []
dataset = profnb.epochs.Dataset.from_yaml(folder / "feed.yaml").watch(folder / "events.jsonl")
view = profnb.open(profnb.sample("loader_stall")).view.epochs(dataset)
view.on_jump = lambda **target: jumps.extend(place.end_ns - place.start_ns for place in target["places"])
view"""
    with lab.run(cell) as page:
        label = page.locator(".pn-live .bartext", has_text=re.compile("^9$"))
        label.hover(force=True)
        page.locator(".pn-live .hovertext", has_text="Slow: waiting for data").wait_for()
        label.click(force=True)
        lab.expect(page, "jumps", [12_000 + 298_647_946])  # step 9, and the gap before it


@pytest.mark.parametrize("same_cell", [False, True])
def test_in_jupyterlab_the_chart_follows_a_loop_in_the_same_kernel(lab, tmp_path, same_cell):
    from playwright.sync_api import expect

    write_slice(tmp_path, B)
    show = f"from tests.epochs.feed import B, dataset\ndata = dataset('{tmp_path}')\ndisplay(data.view())\n"
    train = "for epoch in data.epochs(B, count=3, timeout=100):\n    pass"
    with lab.run(*([show + train] if same_cell else [show, train])) as page:
        live = page.locator(".pn-live")
        expect(live).to_contain_text("1 complete, 1 trained", timeout=20_000)
        write_slice(tmp_path, B + 300)
        expect(live).to_contain_text("2 complete, 2 trained", timeout=20_000)
        expect(live.locator(".pn-chart > img, .pn-chart .main-svg").first).to_be_visible(timeout=20_000)
