"""A report on many runs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from profnb.query.export import PathLike, destination
from profnb.runs.collection import Collection, Run
from profnb.runs.summary import summary_rows
from profnb.runs.view import RunsView
from profnb.runs.warm_up import warm_selection
from profnb.share.reports import saved_section
from profnb.share.sections import SECTION_BUDGET
from profnb.share.verdict import VerdictView
from profnb.store import Selection
from profnb.store.progress import progress
from profnb.ui.export import document
from profnb.ui.export.privacy import Scrubber
from profnb.ui.page import tag

#: The runs that get a verdict of their own.
MOST_VERDICTS = 4


def report(
    runs: Collection, out: PathLike | None, baseline: Any, ranks: Selection, steps: Selection, anonymize: bool
) -> Path:
    """See `Runs.report`."""
    stores = [run.store for run in runs]
    title = Path(os.path.commonpath([path for store in stores for path in store.registry.paths])).name or "runs"
    name = Scrubber.of(stores, [title] if anonymize else None).text(title)
    target = destination(f"{name}-report.html" if out is None else out)
    rows, _ = summary_rows(runs, ranks, steps, baseline)
    across = partial(RunsView, runs, baseline=baseline, ranks=ranks, steps=steps)
    sections: list[tuple[str, Any]] = [("Runs", across), ("Operators", partial(across, tab="ops"))]
    for run in _notable(rows):
        base = None if baseline is None else runs.baselines(baseline)(run)
        heading = run.name if base is None else f"{run.name} against {base.name}"
        options = warm_selection(run.store, base, runs.warm_up, ranks, steps)
        sections.append((heading, partial(VerdictView, run.store, **options)))
    parts: list[document.Part] = [tag("h1", title)]
    with progress("Writing the report", len(sections), "sections") as update:
        for number, (heading, make) in enumerate(sections, 1):
            parts += [tag("h2", heading), saved_section(make, SECTION_BUDGET, stores)]
            update(number)
    return document.write(target, title, parts, document.scrubber_for(title, parts, anonymize))


def _notable(rows: Mapping[Run, Any]) -> list[Run]:
    """All of a few runs or, with a baseline, those that differ most from it."""
    if "change" not in next(iter(rows.values())):
        return list(rows) if len(rows) <= MOST_VERDICTS else []
    changes = {run: change for run, row in rows.items() if (change := abs(row["change"].item())) > 0}
    return sorted(changes, key=lambda run: -changes[run])[:MOST_VERDICTS]
