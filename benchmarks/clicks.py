"""Click to paint in the operator table, in JupyterLab, once its tables are built."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from tests.support.lab import CHROMIUM_FLAGS, Lab

HEADER = ["Interaction", "Profile", "Median (ms)", "95th percentile (ms)"]
REPEATS = 20
SEARCHES = ["m", "ma", "mat", "t", "tr", "tra", "c", "co", "con", "a"]
#: Acts on an element, and resolves after the frame in which the kernel's answer is painted.
TIMED = """async ([selector, text]) => {
    const root = document.querySelector(".pn-live"), target = root.querySelector(selector), start = performance.now();
    const answered = new Promise((resolve) => new MutationObserver((_, observer) => {
        if (root.getAttribute("aria-busy") === "false") resolve(observer.disconnect());
    }).observe(root, { attributeFilter: ["aria-busy"] }));
    if (text === null) target.click();
    else Object.assign(target, { value: text }).dispatchEvent(new Event("input", { bubbles: true }));
    await answered;
    await new Promise((resolve) => requestAnimationFrame(() => {
        const channel = new MessageChannel();
        channel.port1.onmessage = resolve;
        channel.port2.postMessage(0);
    }));
    return performance.now() - start;
}"""
COMPARE, CALLS = "input[data-action$='/compare']", "input[data-action$='/calls']"
PAGES, SEARCH = ["[aria-label='Next page']", "[aria-label='Previous page']"], ["input[type=search]"]


def headers(*columns: str) -> list[str]:
    return [f"th[data-column={column}]" for column in columns]


def rows(path: Path) -> list[list[str]]:
    view = "run.view.ops(by='shape', baseline=run, compare=False, pmu=False)"
    cell = f"import profnb; run = profnb.open({str(path)!r}); {view}"
    found = []
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        lab = Lab(
            Path(folder), playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        )
        try:
            with lab.run(cell) as page:

                def repeat(label: str, selectors: list[str]) -> None:
                    times = []
                    for i in range(-2, REPEATS):  # the first two warm up
                        text = SEARCHES[i % len(SEARCHES)] if selectors is SEARCH else None
                        times.append(page.evaluate(TIMED, [selectors[i % len(selectors)], text]))
                        page.wait_for_timeout(250)
                    if selectors is SEARCH:
                        page.evaluate(TIMED, [SEARCH[0], ""])
                    found.append([label, path.name, *(f"{ms:.0f}" for ms in np.percentile(times[2:], [50, 95]))])

                page.wait_for_selector(".pn-chart svg")
                repeat("Groups: sort", headers("count", "name", "mean_ns", "total_ns"))
                repeat("Groups: page", PAGES)
                repeat("Groups: search", SEARCH)
                repeat("Groups: compare toggle", [COMPARE])
                page.evaluate(TIMED, [CALLS, None])
                repeat("All calls: sort", headers("dur_ns", "start_ns"))
                repeat("All calls: page", PAGES)
                repeat("All calls: search", SEARCH)
        finally:
            lab.close()
    return found
