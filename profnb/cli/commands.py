"""One function for each command. What only one of them needs, and is slow to import, is imported there."""

from __future__ import annotations

import sys
import textwrap
from argparse import Namespace
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

import profnb
from profnb.cli.arguments import REGRESSED
from profnb.cli.opening import opened
from profnb.cli.output import emit, readable
from profnb.cli.table_commands import TABLE_COMMANDS
from profnb.cli.terminal import printable, say
from profnb.errors import ProfnbError
from profnb.model.units import counted, duration, size
from profnb.profile import Profile
from profnb.query.analysis import left_out, noted
from profnb.query.export import destination
from profnb.runs import Runs
from profnb.runs.summary import shown_columns
from profnb.store import store_of
from profnb.store.cache import Cache
from profnb.store.selection import spell
from profnb.topics.findings.listing import NOTHING, nested
from profnb.ui.cells import Col

SELECTION = ("ranks", "steps")
BASELINE = ("baseline", "base_ranks", "base_steps")
CHANGES_SHOWN = 15


def _given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def _notes(*profiles: Profile | None) -> list[str]:
    """What limits every answer about these profiles."""
    stores = [store_of(profile) for profile in profiles if isinstance(profile, Profile)]
    return list(dict.fromkeys(note for store in stores for note in (*left_out(store), *store.registry.notes)))


def _wrote(path: Path, *profiles: Profile | None) -> None:
    say(f"wrote {path} ({size(path.stat().st_size)})")
    for note in _notes(*profiles):
        say(f"note: {note}")


def version(_: Namespace) -> None:
    print("profnb", metadata.version("profnb"))


def lab(args: Namespace) -> int:
    from profnb.cli.lab import command_line, notebook_for, start

    notebook = notebook_for(args.path)
    say(f"opening {notebook}")
    return start(command_line(notebook, args.options))


def info(args: Namespace) -> None:
    run = opened(args)
    if isinstance(run, Runs):
        trend = run.trend()
        emit(args, trend, shown_columns(trend))
        return
    ranks, steps = run.ranks, run.sql("SELECT step, dur_ns FROM step")
    facts = [counted(len(ranks), "rank"), "no steps"]
    if store_of(run).has_steps():
        facts[1:] = f"steps {spell(steps['step'].unique())}", f"median step {duration(steps['dur_ns'].median())}"
    columns = ["rank", "host", "device", "recorded_rank", "chip", "level", "file"]
    parts = [printable(f"{run.name}: {', '.join(facts)}")]
    parts.append(readable(ranks.assign(file=ranks["file"].map(store_of(run).without_location)), columns))
    if len(captures := run.captures) > 1:
        parts.append(f"Captures (choose one with --capture):\n{readable(captures, list(captures))}")
    if len(missing := run.missing()):
        parts.append(f"Not in this capture:\n{readable(missing, list(missing))}")
    emit(args, noted(ranks, *_notes(run)), text="\n\n".join(parts))


def table(args: Namespace) -> None:
    """Any of `TABLE_COMMANDS`."""
    command, run = TABLE_COMMANDS[args.command], opened(args)
    against = _given(args, *BASELINE) if command.compared_columns else {}
    selection = SELECTION if command.takes_ranks else ("steps",)
    frame = getattr(run, command.analysis)(**_given(args, *selection, *command.options), **against)
    is_compared = any(value is not None for value in against.values())
    columns = list(command.compared_columns if is_compared else command.columns or frame.columns)
    if "sort" in args and args.sort not in columns:
        columns.append(args.sort)
    emit(args, frame, columns)


def findings(args: Namespace) -> None:
    found = opened(args).findings(args.ranks, args.steps, args.top, minor=args.minor)
    entries = [_finding_text(row) for row in nested(found)] or [NOTHING]
    if found.attrs["summary"] and len(found) != 1:
        entries.append(found.attrs["summary"])
    emit(args, found, text="\n\n".join(entries))


def _finding_text(row: dict[str, Any]) -> str:
    facts = f"gains {duration(row['gain_ns'])}, {row['gain_share']:.1%} of a step" if row["gain_ns"] else "no gain"
    if not pd.isna(row["part_of"]):
        facts += f"; part of {row['number'][:-1] if row['is_nested'] else row['part_of']}"
    parts = [row["evidence"], row["symptoms"] and f"Symptoms: {row['symptoms']}", f"Try: {row['advice']}"]
    body = "\n".join(textwrap.fill(printable(part), 104, break_on_hyphens=False) for part in parts if part)
    text = printable(f"{row['number']}. {row['title']} ({facts})") + "\n" + textwrap.indent(body, "   ")
    return textwrap.indent(text, "   ") if row["is_nested"] else text


def compare(args: Namespace) -> int:
    if args.base is not None and args.baseline is not None:
        raise ProfnbError("The baseline is given twice. Leave out --baseline.")
    args.baseline, limit = args.baseline or args.base, args.fail_above
    if not (args.baseline or args.base_ranks or args.base_steps):
        raise ProfnbError("There is nothing to compare with. Give a BASELINE, --base-steps or --base-ranks.")
    run = opened(args)
    options = _given(args, *SELECTION, *BASELINE)
    options |= {"tolerance": limit} if limit is not None and limit < 0.01 else {}
    tree = run.compare(by=args.by or None, **options)
    if isinstance(run, Runs):
        return _many_compared(args, tree)
    largest = tree.loc[tree["depth"] > 1, "time_ns_diff"].abs().nlargest(CHANGES_SHOWN).index
    shown = tree[(tree["depth"] <= 1) | tree.index.isin(largest)]
    shown = shown.assign(name=["  " * depth + name for depth, name in zip(shown["depth"], shown["name"], strict=True)])
    change = Col("change", format=lambda share: f"{share * 100:+,.1f} %")
    columns = [Col("time_ns_base", "Baseline"), Col("time_ns", "This run"), Col("time_ns_diff"), change]
    emit(args, tree, text=f"{tree.attrs['summary']}\n\n{readable(shown, ['name', *columns, 'verdict'])}")
    if limit is not None and tree.attrs["slowdown"] > limit:
        say(f"regression: a step takes {tree.attrs['slowdown']:.1%} longer, and the limit is {limit * 100:g}%")
        return REGRESSED
    return 0


def _many_compared(args: Namespace, trees: pd.DataFrame) -> int:
    """A line for each run. The gate fails if any is slower, and cannot pass if one is left out."""
    emit(args, trees, text="\n".join(printable(f"{name}: {text}") for name, text in trees.attrs["summary"].items()))
    if args.fail_above is None:
        return 0
    slower = {name: slowdown for name, slowdown in trees.attrs["slowdown"].items() if slowdown > args.fail_above}
    for name, slowdown in slower.items():
        say(f"regression: a step of {name} takes {slowdown:.1%} longer, and the limit is {args.fail_above * 100:g}%")
    if trees.attrs["left_out"] and not slower:
        raise ProfnbError(f"{', '.join(trees.attrs['left_out'])} could not be compared, so the limit is not checked.")
    return REGRESSED if slower else 0


def sql(args: Namespace) -> None:
    run = opened(args)
    query = sys.stdin.read() if args.query == "-" else args.query
    frame = run.raw_sql(query) if args.raw else run.sql(query)
    emit(args, noted(frame, *_notes(run)))


def report(args: Namespace) -> None:
    run = opened(args)
    if isinstance(run, Runs) and (args.base_ranks or args.base_steps):
        raise ProfnbError("A report on many runs takes no --base-ranks or --base-steps. Leave them out.")
    against = ("baseline",) if isinstance(run, Runs) else BASELINE
    _wrote(run.report(args.output, **_given(args, *SELECTION, *against, "anonymize")), run, args.baseline)


def export(args: Namespace) -> None:
    _wrote(profnb.export(args.notebook, args.output, **_given(args, "execute", "no_input", "anonymize")))


def trace(args: Namespace) -> None:
    run = opened(args)
    if isinstance(run, Runs):
        raise ProfnbError(f"A trace holds one run, and {' '.join(args.path)} is a pattern of many. Name one.")
    _wrote(run.trace(args.output, **_given(args, *SELECTION, "start_ns", "end_ns", "align", "anonymize")), run)


def mstx2commop(args: Namespace) -> None:
    done = profnb.mstx2commop(args.src, args.out, in_place=args.in_place, step=args.step)
    emit(args, done, [name for name in done if done[name].notna().any()])


def cache(args: Namespace) -> None:
    if args.output is not None:
        destination(args.output)
    store = Cache.default()
    if args.action == "clear":
        store.clear()
    entries = store.entries()
    used = sum(entry.size for entry in entries)
    facts = {"folder": str(store.root), "entries": len(entries), "used_bytes": used, "limit_bytes": store.limit}
    emit(args, pd.DataFrame([facts]), list(facts))
