"""A report's size, and how soon Chromium shows it: `python -m benchmarks.report PROFILE`."""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import profnb

RUNS = 3
STAGES = {
    "verdict painted": "() => performance.getEntriesByName('first-contentful-paint').length",
    "everything drawn": "() => document.readyState != 'loading' && !document.querySelector('[data-mount]:empty')",
    "tables sort": "() => document.body.dataset.ready",
    "the first chart answers the pointer": "() => document.querySelector('.pn-chart svg')",
    "all charts do": "() => !document.querySelector('.pn-chart > img')",
}


def measure(path: Path) -> None:
    seconds: dict[str, list[float]] = {stage: [] for stage in STAGES}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(RUNS):
            with browser.new_context(offline=True) as context:
                page, start = context.new_page(), time.perf_counter()
                page.goto(path.as_uri(), wait_until="commit")
                for stage, reached in STAGES.items():
                    page.wait_for_function(reached, polling=20)
                    seconds[stage].append(time.perf_counter() - start)
    print(f"size: {path.stat().st_size / 1e6:.1f} MB")
    for stage, times in seconds.items():
        print(f"{stage}: {statistics.median(times):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        report = profnb.report(sys.argv[1], Path(folder) / "report.html")
        print(f"written in: {time.perf_counter() - started:.1f} s")
        measure(report)
