"""From a command's paths to a profile or, for a pattern, to many runs."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Any

import profnb
from profnb.errors import ProfnbError
from profnb.profile import Profile
from profnb.query.export import destination
from profnb.runs import Runs, open_many
from profnb.runs.labels import is_pattern


def opened(args: Namespace) -> Profile | Runs:
    """What `args.path` stands for. `args.baseline` is opened too, and `args.output` is checked."""
    paths = [args.path] if isinstance(args.path, str) else args.path
    options = {"step": args.step_name, "memory_limit": args.memory_limit}
    run: Profile | Runs
    if any(map(is_pattern, paths)):
        run = open_many(paths[0] if len(paths) == 1 else paths, capture=args.capture, warm_up=args.warm_up, **options)
    elif args.warm_up:
        raise ProfnbError("--warm-up is for a pattern of runs. For one run, choose --steps.")
    else:
        run = profnb.open(paths, capture=args.capture, **options)
    given = getattr(args, "baseline", None)
    among_runs = _among(run, given) if isinstance(run, Runs) and given is not None else None
    args.baseline = None if given is None else among_runs or profnb.open(given, **options)
    if args.output is not None:
        destination(args.output)
    return run


def _among(runs: Runs, text: str) -> Any:
    """A baseline that is a run's name, or labels such as `impl=naive,batch=8`; None if it is a path."""
    if text in runs:
        return text
    if "=" not in text or os.path.exists(text):
        return None
    labels = {}
    for name, _, value in (part.partition("=") for part in text.split(",")):
        known = runs.labels[name].tolist() if name in runs.labels else []
        labels[name] = next((label for label in known if str(label) == value), value)
    return labels
