"""A report on a profile: the verdict, then the views that hold the evidence."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from profnb.errors import ProfnbError
from profnb.query.baseline import Baseline, Comparison
from profnb.query.export import PathLike, destination
from profnb.share.sections import SECTION_BUDGET, SECTIONS, Section
from profnb.share.verdict import CaptureView, VerdictView
from profnb.store import Selection, Store
from profnb.store.progress import progress
from profnb.ui.base import View
from profnb.ui.export import document
from profnb.ui.export.privacy import Scrubber
from profnb.ui.page import tag
from profnb.ui.saved import Saved, hosts_of, save

#: Costly sections cover the first ranks within these limits.
DETAIL_RANKS, DETAIL_BYTES = 16, 1_000_000_000


def report(
    store: Store,
    out: PathLike | None = None,
    *,
    baseline: Baseline = None,
    ranks: Selection = None,
    steps: Selection = None,
    base_ranks: Selection = None,
    base_steps: Selection = None,
    anonymize: bool = False,
) -> Path:
    """See `Profile.report`."""
    chosen = _selection(store, ranks, steps)
    comparison = Comparison.of(store, ranks, steps, baseline, base_ranks, base_steps)
    stores = [store]
    against: dict[str, Any] = {}
    if comparison:
        base = comparison.base
        stores = [store] if base.store is store else [store, base.store]
        against = {"baseline": base.store, "base_ranks": base.ranks, "base_steps": base.steps or base.step_ids}
    name = Scrubber.of(stores, [store.name] if anonymize else None).text(store.name)
    target = destination(f"{name}-report.html" if out is None else out)

    evidence = [
        (section.heading, partial(section.view, store, **_options(section, store, chosen, against)), section.budget)
        for section in SECTIONS
        if all(map(store.has, section.tables)) and section.applies(store) and (against or not section.needs_baseline)
    ]
    evidence.append(("The capture", partial(CaptureView, store), SECTION_BUDGET))
    links = [tag("a", heading, href=f"#s{number}") for number, (heading, _, _) in enumerate(evidence, 1)]
    title = " against ".join(one.name for one in stores)
    with progress("Writing the report", len(evidence), "sections") as update:
        verdict = saved_section(partial(VerdictView, store, **chosen, **against), SECTION_BUDGET, stores)
        parts: list[document.Part] = [tag("h1", title), verdict, tag("nav", "Evidence:", *links)]
        for number, (heading, make, budget) in enumerate(evidence, 1):
            parts += [tag("h2", heading, id=f"s{number}"), saved_section(make, budget, stores)]
            update(number)
    return document.write(target, title, parts, document.scrubber_for(title, parts, anonymize))


def _selection(store: Store, ranks: Selection, steps: Selection) -> dict[str, Any]:
    """What was chosen, checked before any section is made."""
    chosen = {"ranks": None if ranks is None else store.pick_ranks(ranks), "steps": store.pick_steps(steps, ranks)}
    return {name: ids for name, ids in chosen.items() if ids}


def _options(section: Section, store: Store, chosen: dict[str, Any], against: dict[str, Any]) -> dict[str, Any]:
    options = {**section.options, **chosen, **(against if section.compares else {})}
    if section.is_costly:
        ranks = store.pick_ranks(chosen.get("ranks"))
        affordable = store.first_within(ranks[:DETAIL_RANKS], DETAIL_BYTES) or ranks[:1]
        if affordable != ranks:
            options["ranks"] = affordable
    return options


def saved_section(make: Callable[[], View], budget: int, profiles: list[Store]) -> Saved:
    """A section that cannot be made says why, and the others stand."""
    try:
        view = make()
        view.settle()
        return save(view, budget=budget)
    except ProfnbError as error:
        reason = Scrubber.of(profiles).text(str(error))
        return Saved(tag("div", reason, class_="pn-note warning"), hosts=hosts_of(profiles))
