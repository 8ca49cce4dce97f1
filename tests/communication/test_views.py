import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import profnb
from profnb.topics.communication.chart import matrix, waiting
from profnb.topics.communication.view import TABS
from profnb.topics.steps.chart import heatmap
from tests.communication.jobs import US, job
from tests.support.tiny import T0, write_run


def two_steps(late):
    """Rank 1 is late by that many µs in each."""
    ranks = [
        [event for at in (0, 5000) for event in (("K", at + lag, 1000), ("g", at + lag + 1000, at + late + 1500))]
        for lag in (0, late)
    ]
    return job(ranks, steps=[(1, 0, 4999), (2, 5000, 4999)])


def test_views_compare_with_a_baseline(make_profile):
    run, base = make_profile(*two_steps(900)), make_profile(*two_steps(200))
    steps = run.view.steps(baseline=base, ranks=0)
    assert steps.frame["exposed_comm_ns_diff"].tolist() == [700 * US] * 2
    steps.metric, steps.compare = "wait_ns", False
    assert steps.frame["wait_ns"].tolist() == [900 * US] * 2 and "wait_ns_diff" not in steps.frame
    comm = run.view.comm(baseline=base, steps=2)
    assert comm.frame[["rank", "delay_ns", "delay_ns_diff"]].values.tolist() == [[1, 900 * US, 700 * US], [0, 0, 0]]
    comm.tab = "collectives"
    assert comm.frame[["last_rank", "wait_ns_diff"]].values.tolist() == [[1, 700 * US]]
    assert run.plot.collective(baseline=base).data[-1].x == (1.4, 1.4)
    with pytest.raises(profnb.ProfnbError, match="baseline='monday'"):
        run.plot.comm(baseline="monday")


def test_every_tab_has_something_to_say(level1, level0):
    view = level1.view.comm(baseline=level0)
    words = ["2 of at least 8 ranks", "210_0_1", "Packet sizes", "Bus GB/s", "no pipeline", "1,800", "mstx=True"]
    for view.tab, expected in zip(TABS, words, strict=True):
        assert expected in view._repr_html_()
    assert "Level1" in level0.view.comm(tab="links")._repr_html_()


def test_one_odd_rank_of_1024_stays_visible():
    rows = pd.DataFrame([(rank, step, 10**6) for rank in range(1024) for step in range(50)])
    rows.columns = ["rank", "step", "free_ns"]
    rows.loc[777 * 50 + 33, "free_ns"] = 0
    cells = heatmap(rows, "free_ns").data[0]
    y, x = np.unravel_index(np.argmin(cells.z), cells.z.shape)
    assert cells.z.shape == (25, 256) and list(cells.customdata[y][x]) == [777, 33]

    ranks = pd.DataFrame({"rank": range(1024), "transfer_ns": 5, "wait_ns": 9})
    bars = waiting(ranks.assign(delay_ns=9 * (ranks["rank"] == 777))).data[2]
    assert len(bars.x) == 64 and bars.x[np.argmin(bars.y)] == "777"

    ring = pd.DataFrame({"src_rank": range(1024), "dst_rank": [*range(1, 1024), 0], "total_bytes": 10**6})
    cells = matrix(ring.assign(count=1, total_ns=5 + 50 * (ring["src_rank"] == 777))).data[0]
    y, x = np.unravel_index(np.nanargmin(cells.z), cells.z.shape)
    assert list(cells.customdata[y][x]) == [777, 778]


def test_from_a_late_rank_and_a_step_to_the_timeline_in_jupyterlab(lab, tmp_path):
    opening = f"import profnb; run = profnb.open({str(write_run(tmp_path / 'run', *two_steps(900)))!r}); jumps = []"
    steps = "steps = run.view.steps(); steps.on_jump = lambda places, index, title: jumps.append(places[index]); steps"
    with lab.run(opening, steps, "run.view.comm()", height=2400) as page:
        steps, comm = page.locator(".pn-live").nth(0), page.locator(".pn-live").nth(1)
        cells = steps.locator(".pn-chart").nth(1).locator(".nsewdrag")
        box = cells.bounding_box()
        cells.click(position={"x": box["width"] * 0.75, "y": box["height"] * 0.75}, force=True, delay=100)
        expect(comm).to_contain_text("Rank 1 holds the others up by 1.80 ms")
        comm.get_by_role("button", name="Collectives").click()
        expect(comm.locator("tbody tr")).to_have_count(2)
        lab.expect(page, "[[j.rank, str(j.start_ns)] for j in jumps]", [[1, str(T0 + 5000 * US)]])
        comm.locator(".pn-chart .bars .point").last.click(force=True, delay=100)
        expect(comm.locator("canvas").first).to_be_visible()
