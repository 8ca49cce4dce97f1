"""A report on a profile: the verdict, then the views that hold the evidence."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from profnb.errors import ProfnbError
from profnb.profile import Profile, open
from profnb.query.export import destination
from profnb.share.verdict import CaptureView, VerdictView
from profnb.store import Selection
from profnb.store.progress import progress
from profnb.ui.base import View
from profnb.ui.export import document
from profnb.ui.export.privacy import Scrubber
from profnb.ui.page import tag
from profnb.ui.saved import Saved, hosts_of, save

#: Bytes for a block: 200 rows of a table, and the timeline's slices.
SECTION_BUDGET, TIMELINE_BUDGET = 240_000, 3_000_000
ALL_FINDINGS = 50
#: Attribution, efficiency and memory are costly and alike on all ranks: they cover the first ranks within these.
DETAIL_RANKS, DETAIL_BYTES = 16, 1_000_000_000


def report(
    profile: Profile | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    baseline: Profile | str | os.PathLike[str] | None = None,
    ranks: Selection = None,
    steps: Selection = None,
    base_ranks: Selection = None,
    base_steps: Selection = None,
    anonymize: bool = False,
) -> Path:
    """Write a report as one interactive file that needs no kernel and no network.

    Args:
        profile, baseline: profiles, or their paths.
        out: by default NAME-report.html.
        base_ranks, base_steps: by default all of the baseline's.
        anonymize: replace host names, addresses and home folders.
    """
    run = profile if isinstance(profile, Profile) else open(profile)
    base = baseline if baseline is None or isinstance(baseline, Profile) else open(baseline)
    if base is None and (base_ranks is not None or base_steps is not None):
        base = run
    profiles = [run, base] if base and base is not run else [run]
    name = Scrubber.of(profiles, [run.name] if anonymize else None).text(run.name)
    target = destination(f"{name}-report.html" if out is None else out)
    chosen = _selection(run, ranks, steps)
    against = {f"base_{key}": ids for key, ids in _selection(base, base_ranks, base_steps).items()} if base else {}

    title = " against ".join(one.name for one in profiles)
    sections = list(_sections(run, base, chosen, against))
    links = (tag("a", heading, href=f"#s{i}") for i, (heading, _) in enumerate(sections) if i)
    parts: list[document.Part] = [tag("h1", title)]
    with progress("Writing the report", len(sections), "sections") as update:
        for i, (heading, make) in enumerate(sections):
            parts += [tag("h2", heading, id=f"s{i}")] * bool(i)
            parts.append(_saved(make, TIMELINE_BUDGET if heading == "Timeline" else SECTION_BUDGET, profiles))
            parts += [tag("nav", "Evidence:", *links)] * (i == 0)
            update(i + 1)
    return document.write(target, title, parts, document.scrubber_for(title, parts, anonymize))


def _selection(profile: Profile, ranks: Selection, steps: Selection) -> dict[str, Any]:
    """What was chosen, checked before any section is made."""
    chosen = {"ranks": None if ranks is None else profile.pick_ranks(ranks), "steps": profile.pick_steps(steps)}
    return {name: ids for name, ids in chosen.items() if ids}


def _sections(
    run: Profile, base: Profile | None, chosen: dict[str, Any], against: dict[str, Any]
) -> Iterator[tuple[str, Callable[[], View]]]:
    """Those that the capture has the data for."""
    view, ranks = run.view, run.pick_ranks(chosen.get("ranks"))
    affordable = run.first_within(ranks[:DETAIL_RANKS], DETAIL_BYTES) or ranks[:1]
    some = chosen | ({"ranks": affordable} if affordable != ranks else {})
    yield "Verdict", partial(VerdictView, run, baseline=base, **chosen, **against)
    if base:
        yield "What changed", partial(view.compare, base, **chosen, **against)
    yield "Steps", partial(view.steps, baseline=base if base is not run else None, **chosen)
    yield "Timeline", partial(_timeline, run, chosen)
    if run.has("comm_op"):
        yield "Communication", partial(view.comm, **chosen)
    if run.has("kernel"):
        yield "Operators", partial(view.ops, **chosen)
        yield "Idle time", partial(view.idle, **chosen)
    if run.has("kernel") and run.has("host_op"):
        yield "Where device time comes from", partial(view.attribution, **some)
    if run.has("pmu"):
        yield "Kernel efficiency", partial(view.efficiency, **some)
    if run.has("memory"):
        yield "Memory", partial(view.memory, **some)
    yield "All findings", partial(view.findings, top=ALL_FINDINGS, **chosen)
    yield "The capture", partial(CaptureView, run)


def _timeline(run: Profile, chosen: dict[str, Any]) -> View:
    """On the step of median length: the file then has that step in detail, and the rest in outline."""
    lengths = run.step_breakdown(**chosen).groupby("step")["step_ns"].max().sort_values(kind="stable")
    typical = {"steps": int(lengths.index[len(lengths) // 2])} if len(lengths) > 1 else {}
    return run.view.timeline(**chosen | typical)


def _saved(make: Callable[[], View], budget: int, profiles: list[Profile]) -> Saved:
    """A section that cannot be made says why, and the others stand."""
    try:
        view = make()
        view.settle()
        return save(view, budget=budget)
    except ProfnbError as error:
        reason = Scrubber.of(profiles).text(str(error))
        return Saved(tag("div", reason, class_="pn-note warning"), hosts=hosts_of(profiles))
