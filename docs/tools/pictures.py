"""`python -m docs.tools.pictures [NAME ...]`: take the manual's screenshots in JupyterLab. It needs Chromium."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import Browser, Locator, Page, sync_playwright

import profnb
from tests.support.lab import CHROMIUM_FLAGS, Lab

FOLDER = Path(__file__).parents[1] / "pictures"
WINDOW = (1366, 1500)
DRAWING_MS = 4000
OPENING = """import profnb
run = profnb.open(profnb.sample({!r}))
base = profnb.open(profnb.sample("baseline"))"""
ONE_KERNEL = """LANES = "Steps, Layers, Stream 2, PyTorch, CANN node"
kernel = run.kernels(0, 52, pmu=False).query("op_type == 'FlashAttentionScore'").iloc[0]
hit = run.find_slices([kernel["name"]], ranks=0).query("start_ns == @kernel.start_ns").iloc[0]
window = int(kernel["launch_ns"]) - 800_000, int(kernel["start_ns"]) + 4_000_000
run.view.timeline(ranks=0, selection=int(hit["slice_id"]), window=window, filter=LANES, height=560)"""
#: The greatest height up to a limit that ends with a row, a card or a chart, and cuts through none.
CLEAN_CUT = """(part, limit) => {
    const top = part.getBoundingClientRect().top;
    const boxes = [...part.querySelectorAll("tr, .pn-finding, .js-plotly-plot")].map((e) => e.getBoundingClientRect());
    const isClean = (y) => y - top <= limit && boxes.every((box) => box.top > y - 1 || box.bottom < y + 1);
    return Math.max(top, ...boxes.map((box) => box.bottom).filter(isClean)) - top || limit;
}"""


class Picture(NamedTuple):
    sample: str
    code: str
    height: int = 700  # at most, in pixels


PICTURES = {
    "overview": Picture("late_rank", "run.view.overview()", 650),
    "timeline": Picture("regressed", ONE_KERNEL, 700),
    "compare": Picture("regressed", "run.view.ops(baseline=base, page_size=6)", 760),
    "steps": Picture("late_rank", "run.view.steps()"),
    "communication": Picture("late_rank", "run.view.comm()"),
    "layout": Picture("pipeline", "run.view.layout()"),
    "roofline": Picture("baseline", "run.view.efficiency(tab='flops')"),
    "memory": Picture("baseline", "run.view.memory()"),
    "findings": Picture("late_rank", "run.view.findings()"),
    "what-if": Picture("late_rank", "run.view.what_if(ops={'MatMulV2': 0.5})", 1100),
    "layers": Picture("serving", "run.view.layers()"),
    "change": Picture("regressed", "run.view.compare(base, hide_noise=True)"),
}


def save(page: Page, part: Locator, name: str, height: int) -> None:
    page.wait_for_timeout(DRAWING_MS)
    page.locator("[aria-busy=true]").first.wait_for(state="detached")
    box = part.bounding_box()
    if box["height"] > height:
        box["height"] = part.evaluate(CLEAN_CUT, height)
    page.screenshot(path=FOLDER / f"{name}.png", clip=box)
    print(name)


def save_report(browser: Browser, folder: Path) -> None:
    report = profnb.report(profnb.sample("regressed"), folder / "report.html", baseline=profnb.sample("baseline"))
    page = browser.new_page(viewport={"width": WINDOW[0], "height": WINDOW[1]})
    page.goto(report.as_uri())
    save(page, page.locator("body"), "report", 700)


def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        lab = Lab(Path(folder), browser)
        try:
            for name in names:
                if name == "report":
                    save_report(browser, Path(folder))
                    continue
                sample, code, height = PICTURES[name]
                with lab.run(OPENING.format(sample), code, size=WINDOW) as page:
                    lab.python(page, "_.settle()")
                    save(page, page.locator(".pn-live").first, name, height)
        finally:
            lab.close()


if __name__ == "__main__":
    main(sys.argv[1:] or [*PICTURES, "report"])
