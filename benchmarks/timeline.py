"""Times the timeline in real JupyterLab: python benchmarks/timeline.py PROFILE [--ranks 0-1] [--windows 8]

It needs Chromium and the `test` extra. Every figure but "slice_detail" runs from the action to the finished picture.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.lab import CHROMIUM_FLAGS, Lab

READY = ".pn-timeline[aria-busy=false]"
PATIENCE_MS = 900_000

FIRST_PICTURE = """async () => {
    const { commands, shell } = window.jupyterapp;
    const cells = shell.currentWidget.content;
    cells.activeCellIndex = cells.widgets.length - 1;
    document.querySelector(".pn-timeline")?.classList.remove("pn-timeline");
    cells.activeCell.model.sharedModel.setSource("view = profnb.open(path).view.timeline(ranks=ranks); view");
    const start = performance.now();
    commands.execute("notebook:run-cell");
    const hasStreams = (timeline) =>
        timeline?.shown.some(({ node }) => /^Stream/.test(node.label) && timeline.strips.byKey.has(`${node.key}:0`));
    while (!hasStreams(document.querySelector(".pn-timeline")?.timeline)) await new Promise((go) => setTimeout(go, 5));
    return performance.now() - start;
}"""

# Jumps to windows of every width from the whole capture down, at scattered places.
WINDOWS = """async (count) => {
    const element = document.querySelector(".pn-timeline"), { timeline } = element;
    const [first, last] = timeline.state.extent, { request } = timeline.host;
    const found = { levels: [], frames: [], replies: [] };
    timeline.host.request = async (value) => {
        const reply = await request(value);
        const header = JSON.stringify(reply.data ?? "").length;
        found.replies.push(reply.buffers.reduce((sum, buffer) => sum + buffer.byteLength, header));
        return reply;
    };
    let place = 0.5;
    for (let span = last - first; span > 50; span /= 5) {
        const times = [];
        for (let i = 0; i < count; i++) {
            const start = first + (place = (place + 0.618034) % 1) * (last - first - span);
            timeline.strips.byKey.forEach((_, key, all) => key.startsWith("overview") || all.delete(key));
            timeline.fetcher.forget();
            const before = performance.now();
            timeline.jump([start, start + span], false);
            timeline.draw();
            while (element.ariaBusy === "true") await new Promise((go) => setTimeout(go, 1));
            times.push(performance.now() - before);
            const drawn = performance.now();
            timeline.draw();
            createImageBitmap(timeline.chrome.canvas, 0, 0, 1, 1);
            found.frames.push(performance.now() - drawn);
            await new Promise((go) => requestAnimationFrame(go));
        }
        found.levels.push([span, times]);
    }
    timeline.host.request = request;
    return found;
}"""

CLICKS = """async (count) => {
    const element = document.querySelector(".pn-timeline"), { timeline } = element;
    const [first, last] = timeline.state.extent, times = [];
    const until = async (done) => { while (!done()) await new Promise((go) => setTimeout(go, 1)); };
    for (let i = 0; i <= count; i++) {
        const start = first + ((i * 0.618034) % 0.9) * (last - first);
        timeline.jump([start, start + Math.min(2e8, (last - first) / 3)], false);
        timeline.draw();
        await until(() => element.ariaBusy === "false");
        const bars = timeline.shown.filter(({ node }) => node.label.startsWith("Stream")).flatMap(({ top }) =>
            Array.from({ length: timeline.width / 4 }, (_, x) => timeline.pointer.barAt({ x: x * 4, y: top + 8 })));
        const bar = bars.find((bar) => bar?.name.startsWith("aclnn"));
        if (!bar) continue;
        const card = () => document.querySelector(".pn-live .pn-card")?.textContent ?? "";
        timeline.select(null);
        await until(() => !card());
        const before = performance.now();
        timeline.select(bar);
        await until(() => card() && !card().includes("Reading its"));
        times.push(performance.now() - before);
    }
    return times.slice(1);  // the first builds the tables
}"""

DETAILS = """
def details():
    import time
    run, times = profnb.open(path), []
    for kind in ("stream", "comm", "framework", "cann"):
        rows = run.slices(None, *view.scene.extent(view._state), ranks=view._state.ranks[0], kinds=kind, width=40)
        ids = rows.sample(min(25, len(rows)), random_state=0)["slice_id"].tolist()
        for slice_id in ids:
            run.slice_detail(slice_id)  # builds its tables
        for slice_id in ids:
            start = time.perf_counter()
            run.slice_detail(slice_id)
            times.append((time.perf_counter() - start) * 1000)
    return times
"""


def show(what, value, unit, target):
    print(f"{what:<64}{value:>10,.{2 if unit in ('s', 'GB') else 0}f} {unit:<3} (target {target:,})", flush=True)


def p95(values):
    return np.percentile(values, 95)


def settle(lab, page, change="None"):
    lab.python(page, change)
    page.wait_for_timeout(500)
    page.wait_for_selector(READY, timeout=PATIENCE_MS)
    page.wait_for_timeout(1500)


def time_windows(page, layout, count):
    found = page.evaluate(WINDOWS, count)
    span, times = max(found["levels"], key=lambda level: p95(level[1]))
    show(f"new window, {layout}: 95th percentile", p95([t for _, ts in found["levels"] for t in ts]), "ms", 100)
    show(f"  at its slowest zoom level ({span / 1e6:,.3f} ms wide)", p95(times), "ms", 100)
    show("  frame, 95th percentile", p95(found["frames"]), "ms", 33)
    show("  largest reply", max(found["replies"]) / 1000, "kB", 1000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", type=Path)
    parser.add_argument("--ranks", default="")
    parser.add_argument("--windows", type=int, default=20, help="at each zoom level")
    options = parser.parse_args()
    setup = f"import profnb, resource\npath, ranks = {str(options.profile.absolute())!r}, {options.ranks!r}\n{DETAILS}"
    # Lab.run waits for a live view. This one also loads the libraries, as any earlier cell of a notebook would.
    cells = setup, "profnb.open(profnb.sample('baseline')).view.ops()", "pass"
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        os.environ["PROFNB_CACHE"] = str(Path(folder) / "cache")
        lab = Lab(Path(folder), playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS))
        try:
            with lab.run(*cells, height=2000) as page:
                page.wait_for_timeout(3000)
                show("first picture, empty cache", page.evaluate(FIRST_PICTURE) / 1000, "s", 3)
                settle(lab, page)
                time_windows(page, "default lanes", options.windows)
                show("click to details and arrows, 95th percentile", p95(page.evaluate(CLICKS, 20)), "ms", 100)
                show("slice_detail, 95th percentile", p95(lab.python(page, "details()")), "ms", 50)
                settle(lab, page, "[setattr(view, k, v) for k, v in {'selection': None, 'filter': 'Stream'}.items()]")
                time_windows(page, "streams of all ranks", options.windows)
                total = lab.python(page, "int(profnb.open(path).range_stats(ranks=ranks)['count'].sum())")
                peak = lab.python(page, "resource.getrusage(resource.RUSAGE_SELF).ru_maxrss")
                show(f"kernel's peak memory, having read all {total:,} slices", peak * 1024 / 1e9, "GB", 2)
            with lab.run(*cells, height=2000) as page:
                page.wait_for_timeout(3000)
                show("first picture, warm cache, new kernel", page.evaluate(FIRST_PICTURE) / 1000, "s", 1)
            sizes = [sum(f.stat().st_size for f in Path(p).rglob("*")) for p in (f"{folder}/cache", options.profile)]
            show("cache, as a share of the source", 100 * sizes[0] / sizes[1], "%", 25)
        finally:
            lab.close()


if __name__ == "__main__":
    main()
