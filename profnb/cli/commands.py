"""One function for each command. Each calls the API of the same name, and imports only what it needs."""

from __future__ import annotations

import sys
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import profnb
from profnb import share
from profnb.cli import printable, say
from profnb.cli.arguments import REGRESSED
from profnb.errors import ProfnbError
from profnb.model.units import counted, duration, size
from profnb.query.export import destination

if TYPE_CHECKING:
    from profnb import Profile

KEYS = ["rank", "op_type", "name", "input_shapes", "group_name", "core"]
PLAIN = ["count", "total_ns", "share", "mean_ns", "min_ns", "median_ns", "max_ns"]
COMPARED = ["status", "count_base", "count", "total_ns_base", "total_ns", "total_ns_diff", "mean_ns_diff"]
STEP_PARTS = ["step_ns", "compute_ns", "comm_ns", "overlap_ns", "exposed_comm_ns", "free_ns", "preparing_ns"]
CHANGES_SHOWN = 15


def _open(args: Namespace) -> Profile:
    """The profile; `args.baseline` is opened too, and `args.output` checked against both."""
    options = {"step": args.step_name, "memory_limit": args.memory_limit}
    run = profnb.open(args.path, capture=args.capture, **options)
    path = getattr(args, "baseline", None)
    args.baseline = None if path is None else profnb.open(path, **options)
    if args.output is not None:
        destination(args.output)
    return run


def _given(args: Namespace, names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names.split()}


def _wrote(path: Path) -> None:
    say(f"wrote {path} ({size(path.stat().st_size)})")


def version(_: Namespace) -> None:
    from importlib import metadata

    print("profnb", metadata.version("profnb"))


def lab(args: Namespace) -> int:
    from profnb.cli.lab import command_line, notebook_for, start

    notebook = notebook_for(args.path)
    say(f"opening {notebook}")
    return start(command_line(notebook, args.options))


def info(args: Namespace) -> None:
    from profnb.cli.output import emit, readable
    from profnb.store.selection import spell

    run = _open(args)
    ranks, steps = run.ranks, run.sql("SELECT step, dur_ns FROM step")
    facts = [counted(len(ranks), "rank"), "no steps"]
    if len(steps):
        facts[1:] = f"steps {spell(steps['step'].unique())}", f"median step {duration(steps['dur_ns'].median())}"
    columns = ["rank", "host", "device", "recorded_rank", "chip", "level", "file"]
    parts = [printable(f"{run.name}: {', '.join(facts)}")]
    parts.append(readable(ranks.assign(file=ranks["file"].map(run.without_location)), columns))
    if len(captures := run.captures) > 1:
        parts.append(f"Captures (choose one with --capture):\n{readable(captures, list(captures))}")
    if len(missing := run.missing()):
        parts.append(f"Not in this capture:\n{readable(missing, list(missing))}")
    emit(args, ranks, text="\n\n".join(parts))


def ops(args: Namespace) -> None:
    from profnb.cli.output import emit

    run = _open(args)
    names = "by ranks steps baseline base_ranks base_steps per_rank per_step search sort ascending top"
    stats = run.op_stats(**_given(args, names))
    emit(args, stats, list(dict.fromkeys([*KEYS, *(COMPARED if "status" in stats else PLAIN), args.sort])))


def steps(args: Namespace) -> None:
    from profnb.cli.output import emit

    emit(args, _open(args).step_breakdown(args.ranks, args.steps), ["rank", "step", *STEP_PARTS, "remainder_ns"])


def findings(args: Namespace) -> None:
    from profnb.cli.output import emit

    found = _open(args).findings(args.ranks, args.steps, args.top)
    entries = []
    for number, row in enumerate(found.itertuples(), 1):
        cost = f"{duration(row.cost_ns)}, {row.share:.1%} of a step" if row.cost_ns else "no time measured"
        lines = (textwrap.fill(printable(text), 110) for text in (row.evidence, f"Try: {row.advice}"))
        entries.append(printable(f"{number}. {row.title} ({cost})") + textwrap.indent("\n".join(["", *lines]), "   "))
    emit(args, found, text="\n\n".join(entries) or "No rule fired.")


def compare(args: Namespace) -> int:
    from profnb.cli.output import emit, readable
    from profnb.ui.cells import Col

    if args.base is not None and args.baseline is not None:
        raise ProfnbError("The baseline is given twice. Leave out --baseline.")
    args.baseline, limit = args.baseline or args.base, args.fail_above
    if not (args.baseline or args.base_ranks or args.base_steps):
        raise ProfnbError("There is nothing to compare with. Give a BASELINE, --base-steps or --base-ranks.")
    run = _open(args)
    options = _given(args, "baseline ranks steps base_ranks base_steps")
    options |= {"tolerance": limit} if limit is not None and limit < 0.01 else {}
    tree = run.compare(by=args.by or None, **options)
    largest = tree.loc[tree["depth"] > 1, "time_ns_diff"].abs().nlargest(CHANGES_SHOWN).index
    shown = tree[(tree["depth"] <= 1) | tree.index.isin(largest)]
    shown = shown.assign(name=["  " * depth + name for depth, name in zip(shown["depth"], shown["name"], strict=True)])
    change = Col("change", format=lambda share: f"{share * 100:+,.1f} %")
    columns = [Col("time_ns_base", "Baseline"), Col("time_ns", "This run"), Col("time_ns_diff"), change]
    emit(args, tree, text=f"{tree.attrs['summary']}\n\n{readable(shown, ['name', *columns, 'verdict'])}")
    for note in tree.attrs["notes"]:
        say(f"note: {note}")
    # With one step on a side nothing can be called noise, and the measured change decides.
    if limit is not None and tree.attrs["verdict"] in ("regression", "unknown") and tree.attrs["change"] > limit:
        say(f"regression: a step takes {tree.attrs['change']:.1%} longer, and the limit is {limit * 100:g}%")
        return REGRESSED
    return 0


def sql(args: Namespace) -> None:
    from profnb.cli.output import emit

    run = _open(args)
    emit(args, (run.raw_sql if args.raw else run.sql)(sys.stdin.read() if args.query == "-" else args.query))


def report(args: Namespace) -> None:
    run = _open(args)
    _wrote(share.report(run, args.output, **_given(args, "baseline ranks steps base_ranks base_steps anonymize")))


def export(args: Namespace) -> None:
    _wrote(share.export(args.notebook, args.output, **_given(args, "execute no_input anonymize")))


def trace(args: Namespace) -> None:
    _wrote(share.trace(_open(args), args.output, **_given(args, "ranks steps start_ns end_ns align anonymize")))


def mstx2commop(args: Namespace) -> None:
    from profnb.cli.output import emit

    done = profnb.mstx2commop(args.src, args.out, in_place=args.in_place, step=args.step)
    emit(args, done, [name for name in done if done[name].notna().any()])


def cache(args: Namespace) -> None:
    import pandas as pd

    from profnb.cli.output import emit
    from profnb.store.cache import Cache

    if args.output is not None:
        destination(args.output)
    store = Cache.default()
    if args.action == "clear":
        store.clear()
    entries = store.entries()
    used = sum(entry.size for entry in entries)
    facts = {"folder": str(store.root), "entries": len(entries), "used_bytes": used, "limit_bytes": store.limit}
    emit(args, pd.DataFrame([facts]), list(facts))
