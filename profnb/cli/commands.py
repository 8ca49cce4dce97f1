"""One function for each command. Each calls the API of the same name, and imports only what it needs."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import profnb
from profnb import share
from profnb.cli import printable, say
from profnb.model.units import counted, duration, size
from profnb.share.target import checked

if TYPE_CHECKING:
    from profnb import Profile

KEYS = ["rank", "op_type", "name", "input_shapes", "group_name", "core"]
PLAIN = ["count", "total_ns", "share", "mean_ns", "min_ns", "median_ns", "max_ns"]
COMPARED = ["status", "count_base", "count", "total_ns_base", "total_ns", "total_ns_diff", "mean_ns_diff"]


def _open(args: Namespace) -> Profile:
    """The profile; `args.baseline` is opened too, and `args.output` checked against both."""
    options = {"step": args.step_name, "memory_limit": args.memory_limit}
    run = profnb.open(args.path, capture=args.capture, **options)
    path = getattr(args, "baseline", None)
    args.baseline = None if path is None else profnb.open(path, **options)
    if args.output is not None:
        checked(args.output, [run, args.baseline])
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


def sql(args: Namespace) -> None:
    from profnb.cli.output import emit

    run = _open(args)
    emit(args, (run.raw_sql if args.raw else run.sql)(sys.stdin.read() if args.query == "-" else args.query))


def report(args: Namespace) -> None:
    run = _open(args)
    _wrote(share.report(run, args.output, **_given(args, "baseline ranks steps anonymize")))


def export(args: Namespace) -> None:
    _wrote(share.export(args.notebook, args.output, **_given(args, "execute no_input anonymize")))


def trace(args: Namespace) -> None:
    _wrote(share.trace(_open(args), args.output, **_given(args, "ranks steps start_ns end_ns align anonymize")))


def cache(args: Namespace) -> None:
    import pandas as pd

    from profnb.cli.output import emit
    from profnb.store.cache import Cache

    if args.output is not None:
        checked(args.output)
    store = Cache.default()
    if args.action == "clear":
        store.clear()
    entries = store.entries()
    used = sum(entry.size for entry in entries)
    facts = {"folder": str(store.root), "entries": len(entries), "used_bytes": used, "limit_bytes": store.limit}
    emit(args, pd.DataFrame([facts]), list(facts))
