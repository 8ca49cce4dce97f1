"""Click to paint in JupyterLab, once the tables are built: `python -m benchmarks.clicks PROFILE [VIEW...]`.

Each view is first put through its actions in another kernel. Then no sort order or search text occurs twice.
Where an action changes charts, its time includes drawing the first of them.
"""

import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

from benchmarks.measure import table
from tests.support.lab import CHROMIUM_FLAGS, Lab

HEADER = ["Interaction", "Profile", "Clicks", "Median (ms)", "95th percentile (ms)"]
#: Between clicks. Some fall into the work that follows an earlier one: its charts, and the notebook's saved output.
PAUSES_MS = [250, 300, 600, 250, 400]
#: Acts on an element, and resolves after the frame in which the kernel's answer is painted.
TIMED = """async ([selector, text]) => {
    const root = document.querySelector(".pn-live"), target = root.querySelector(selector), start = performance.now();
    if (!target || target.disabled) return null;
    const answered = new Promise((resolve) => new MutationObserver((_, observer) => {
        if (root.getAttribute("aria-busy") === "false") resolve(observer.disconnect());
    }).observe(root, { attributeFilter: ["aria-busy"] }));
    if (text === null) target.click();
    else for (const type of ["input", "change"]) {
        Object.assign(target, { value: text }).dispatchEvent(new Event(type, { bubbles: true }));
    }
    await answered;
    await new Promise((resolve) => requestAnimationFrame(() => {
        const channel = new MessageChannel();
        channel.port1.onmessage = resolve;
        channel.port2.postMessage(0);
    }));
    const error = root.querySelector(".pn-status.error, .pn-note.error");
    if (error) throw new Error(error.textContent);
    return performance.now() - start;
}"""

#: An element, and the text to enter in it or None to click it.
Action = tuple[str, str | None]


def control(trait: str, *texts: str) -> list[Action]:
    return [(f"[data-action$='/{trait}']", text) for text in texts]


def buttons(trait: str, *places: int) -> list[Action]:
    return [(f"button[data-action$='/{trait}'][data-value='{place}']", None) for place in places]


def sorts(table: str, columns: str) -> list[Action]:
    return [(f"[data-table='{table}'] th[data-column={name}]", None) for name in columns.split() for _ in range(2)]


def pages(table: str, repeats: int = 1) -> list[Action]:
    moves = ["Next"] * 3 + ["Last", "Previous", "First"]
    return [(f"[data-table='{table}'] [aria-label='{move} page']", None) for move in moves * repeats]


def typed(*words: str) -> list[Action]:
    return control("search", *(word[: i + 1] for word in words for i in range(len(word))), "")


def table_rows(table: str, *places: int) -> list[Action]:
    return [(f"[data-table='{table}'] tr[data-value='{place}']", None) for place in places]


def choices(trait: str, *texts: str) -> list[Action]:
    """Ranks or steps that are typed and confirmed, and then all of them again."""
    return control(trait, *texts, "")


CHOOSING = {
    "choose ranks": choices("ranks", "1", "2", "0-3", "4-7", "5"),
    "choose steps": choices("steps", "100", "120-220", "51-150", "170", "60-70"),
}
COMPARE: list[Action] = [("input[data-action$='/compare']", None)] * 2
AGAINST = "baseline=run, compare=False"
#: By name: the view, and its actions by label. Those of a label leave the view as they found it, but for its order.
VIEWS: dict[str, tuple[str, dict[str, list[Action]]]] = {
    "Groups": (
        f"ops(by='shape', {AGAINST})",
        {
            "sort": sorts("operators", "name input_shapes core count mean_ns max_ns std_ns total_ns"),
            "page": pages("operators", 2),
            "search": typed("matmul", "conv", "128"),
            "compare toggle": COMPARE * 5,
            **CHOOSING,
        },
    ),
    "All calls": (
        "ops(calls=True, pmu=False)",
        {
            "sort": sorts("calls", "rank name op_type step start_ns wait_ns stream input_shapes output_types dur_ns"),
            "page": pages("calls", 2),
            "search": typed("matmul", "conv", "128"),
        },
    ),
    "Steps": (
        f"steps({AGAINST})",
        {
            "all": buttons("by", 1, 0) + control("metric", *"1203") + COMPARE * 2 + sorts("steps", "step_ns free_ns"),
            **CHOOSING,
        },
    ),
    "Communication": (
        f"comm({AGAINST})",
        {
            "all": [
                *(action for tab in (0, 2, 3, 1) for action in buttons("tab", tab) + COMPARE),
                *sorts("collectives", "name transfer_ns"),
                *table_rows("collectives", 1, 2, 3),
            ],
            **CHOOSING,
        },
    ),
    "Compare": (
        "compare(run)",
        {
            "all": typed("mat")
            + sorts("changes", "name time_ns")
            + ([*table_rows("changes", 0), ("[data-action$='Back']", None)]) * 2
        },
    ),
    "Epochs": (
        "epochs()",
        {"all": buttons("table", 1, 2, 0) + control("slow", "1.1", "1.3", "1.5") + sorts("steps", "step_ns loader_ns")},
    ),
    "Idle": (
        "idle()",
        {"all": buttons("by", 1, 0) + control("cause", *"120") + sorts("gaps", "start_ns dur_ns"), **CHOOSING},
    ),
    "Efficiency": ("efficiency()", {"all": typed("conv") + buttons("by", 1, 0) + buttons("tab", 1, 2, 0)}),
    "Attribution": (
        "attribution(ranks=0)",
        {"all": typed("conv") + table_rows("tree", 0, 0) + buttons("by", 1, 0) + buttons("section", 1, 2, 0)},
    ),
    "Memory": ("memory(ranks=0)", {"all": buttons("by", 1, 2, 3, 0) + sorts("tensors", "op count")}),
}


def timed(page: Page, actions: Iterable[Action], pauses: list[int]) -> list[float]:
    times = []
    for action, pause in zip(actions, itertools.cycle(pauses), strict=False):
        if (ms := page.evaluate(TIMED, action)) is not None:
            times.append(ms)
            page.wait_for_timeout(pause)
    return times


def show(lab: Lab, page: Page, view: str) -> None:
    """Replace the notebook's one view."""
    page.evaluate(
        """(code) => {
            document.querySelector(".pn-live").classList.remove("pn-live");
            const cells = window.jupyterapp.shell.currentWidget.content;
            cells.activeCellIndex = 0;
            cells.activeCell.model.sharedModel.setSource(code);
        }""",
        f"run.view.{view}",
    )
    lab.command(page, "notebook:run-cell")
    page.wait_for_selector(".pn-live")
    page.wait_for_function("[...document.querySelectorAll('.pn-live .pn-chart')].every(c => c.querySelector('svg'))")


def measured(lab: Lab, path: Path, names: Iterable[str]) -> Iterator[list[str]]:
    cell = f"import profnb; run = profnb.open({str(path)!r}); run.view.ops()"
    with lab.run(cell) as page:
        for name in names:
            show(lab, page, VIEWS[name][0])
            for label, actions in VIEWS[name][1].items():
                if label not in CHOOSING:
                    timed(page, actions[:2] if label != "all" else actions, [0])
    with lab.run(cell) as page:
        for name in names:
            show(lab, page, VIEWS[name][0])
            page.wait_for_timeout(1000)
            for label, actions in VIEWS[name][1].items():
                if label in CHOOSING and path.name != "tiled":  # the choices are among its ranks and steps
                    continue
                if times := timed(page, actions, PAUSES_MS):
                    figures = (f"{ms:.0f}" for ms in np.percentile(times, [50, 95]))
                    yield [name if label == "all" else f"{name}: {label}", path.name, str(len(times)), *figures]


def rows(path: Path, names: Iterable[str] = VIEWS) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        lab = Lab(Path(folder), chromium)
        try:
            yield from measured(lab, path, names)
        finally:
            lab.close()


if __name__ == "__main__":
    table(HEADER, rows(Path(sys.argv[1]).absolute(), sys.argv[2:] or VIEWS))
