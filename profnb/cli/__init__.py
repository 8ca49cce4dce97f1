"""The `profnb` command. Nothing heavy is imported until the arguments are understood."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence

from profnb.cli.arguments import FAILED, parse
from profnb.cli.table_commands import TABLE_COMMANDS
from profnb.cli.terminal import say
from profnb.errors import ProfnbError, ProfnbWarning

INTERRUPTED, PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = parse(sys.argv[1:] if argv is None else list(argv))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", ProfnbWarning)
            warnings.showwarning = lambda message, *_: say(f"warning: {message}")
            from profnb.cli import commands

            run = commands.table if args.command in TABLE_COMMANDS else getattr(commands, args.command)
            status = run(args)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        say("interrupted")
        return INTERRUPTED
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except Exception as error:
        if os.environ.get("PROFNB_DEBUG"):
            raise
        unexpected = f"{type(error).__name__}: {error} (set PROFNB_DEBUG=1 for a traceback)"
        say(f"error: {error if isinstance(error, ProfnbError) else unexpected}")
        return FAILED
