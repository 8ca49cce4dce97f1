"""What each command accepts. Options have the names of the API's arguments."""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import Any, NoReturn

from profnb.cli.table_commands import TABLE_COMMANDS, count

#: Exit statuses. A CI job can tell a slower run from a broken one.
REGRESSED, FAILED = 1, 2
FORMATS = ("table", "csv", "json", "parquet")
#: Endings that promise something else than the text table, which any other ending gets.
OTHER_FORMATS = ("xlsx", "xls", "ods", "tsv", "jsonl", "html", "htm", "xml", "feather", "gz", "bz2", "xz", "zst", "zip")
PATH_HELP = "a file, rank or run folder; or a pattern of many runs in quotes, such as 'bench/{impl}_b{batch}'"
LAB_FLAGS = ("--no-browser", "--allow-root", "--debug", "--collaborative", "--expose-app-in-browser", "-y")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(FAILED, f"profnb: error: {message} (see {self.prog} --help)\n")


def percentage(text: str) -> float:
    """`5%` as 0.05. A bare number is refused: 0.05 could mean either."""
    try:
        number = float(text.strip().removesuffix("%")) if text.strip().endswith("%") else math.nan
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage. Write it like 5%")
    return number / 100


def levels(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def _profile(command: Parser, *, several: bool = True) -> None:
    command.add_argument("path", nargs="+" if several else None, metavar="PATH", help=PATH_HELP)
    group = command.add_argument_group("opening")
    group.add_argument("--capture", type=int, default=-1, metavar="N", help="which capture (default: the newest)")
    group.add_argument("--step-name", metavar="NAME", help="an MSTX range or host op that stands for a step")
    group.add_argument("--warm-up", type=int, default=0, metavar="N", help="of many runs: first steps to leave out")
    group.add_argument("--memory-limit", metavar="SIZE", help="such as 2GB; work beyond it spills to the cache")


def _selection(command: Parser, *, ranks: bool = True) -> None:
    if ranks:
        command.add_argument("--ranks", metavar="IDS", help="such as 0-3,8 or pp=1 (default: all)")
    command.add_argument("--steps", metavar="IDS", help="such as 10-12 or decode (default: all)")


def _baseline(command: Parser) -> None:
    command.add_argument(
        "--baseline",
        metavar="PATH",
        help="the run to compare with; of many runs also a name, or labels such as impl=naive",
    )
    command.add_argument("--base-ranks", metavar="IDS", help="the baseline's ranks; without --baseline, this run's")
    command.add_argument("--base-steps", metavar="IDS", help="the baseline's steps; without --baseline, this run's")


def _table(command: Parser) -> None:
    command.add_argument("--format", type=str.lower, choices=FORMATS, help="default: by the file's ending, or table")
    command.add_argument("-o", "--output", metavar="FILE", help="write to a file in place of stdout")


def _file(command: Parser, name: str, default: str) -> None:
    command.add_argument("-o", "--output", metavar=name, help=f"default: {default}")
    command.add_argument("--anonymize", action="store_true", help="replace host names, addresses and absolute paths")


def build() -> Parser:
    parser = Parser(prog="profnb", description="Explore Huawei Ascend NPU profiles.", allow_abbrev=False)
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add(name: str, summary: str, **options: Any) -> Parser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False, **options)

    command = add("lab", "Open JupyterLab on a starter notebook for PATH, or on the tour")
    command.add_argument("path", nargs="?", metavar="PATH", help="a profile, or a notebook")
    command.epilog = "Other options, such as --no-browser and --port 8890, go to JupyterLab."

    command = add("info", "Ranks, steps and what the capture lacks")
    _profile(command)
    _table(command)

    for name, declared in TABLE_COMMANDS.items():
        command = add(name, declared.summary)
        _profile(command)
        _selection(command, ranks=declared.takes_ranks)
        if declared.compared_columns:
            _baseline(command)
        for option, settings in declared.options.items():
            command.add_argument(f"--{option.replace('_', '-')}", **settings)
        _table(command)

    command = add("findings", "What slows the run down, by what each fix would gain")
    _profile(command)
    _selection(command)
    command.add_argument("--top", type=count, metavar="K", help="keep K findings (default: all)")
    command.add_argument("--minor", action="store_true", help="also list what gains under 0.5 %% of a step")
    _table(command)

    command = add("compare", "What changed in step time since a baseline")
    _profile(command, several=False)
    command.add_argument("base", nargs="?", metavar="BASELINE", help="the run to compare with")
    _baseline(command)
    _selection(command)
    command.add_argument(
        "--by",
        type=levels,
        metavar="LEVELS",
        help="type (default), name, shape, op, module, source, phase, layer, block, direction, microbatch; or op,type",
    )
    gate = f"exit with {REGRESSED} if the mean or typical step takes longer by more than this, such as 5%%"
    command.add_argument("--fail-above", type=percentage, metavar="PERCENT", help=gate)
    _table(command)

    command = add("sql", "Run DuckDB SQL on the model tables")
    _profile(command)
    command.add_argument("query", metavar="QUERY", help="the SQL, or - to read it from stdin")
    command.add_argument("--raw", action="store_true", help="query each rank's vendor tables")
    _table(command)

    command = add("report", "Write a report as one HTML file")
    _profile(command)
    _baseline(command)
    _selection(command)
    _file(command, "OUT.html", "NAME-report.html")

    command = add("export", "Write a notebook as one HTML file")
    command.add_argument("notebook", metavar="NOTEBOOK")
    command.add_argument("--execute", action="store_true", help="run it first; the notebook file is not changed")
    command.add_argument("--no-input", action="store_true", help="leave the code out")
    _file(command, "OUT.html", "the notebook's name, ending in .html")

    command = add("trace", "Write steps or a window as a Chrome trace, for Perfetto")
    _profile(command)
    _selection(command)
    command.add_argument("--start-ns", type=int, metavar="NS", help="start of the window, in Unix nanoseconds")
    command.add_argument("--end-ns", type=int, metavar="NS", help="end of the window")
    command.add_argument("--align", action="store_true", help="correct for the hosts' different clocks")
    _file(command, "OUT.json", "NAME-trace.json; an ending of .gz compresses it")

    command = add("mstx2commop", "Rebuild COMMUNICATION_OP from MSTX markers, for other tools")
    command.add_argument("src", metavar="SRC", help="a file, rank or run folder")
    where = command.add_mutually_exclusive_group()
    where.add_argument(
        "-o", "--output", dest="out", metavar="OUT", help="default: SRC/cluster_analysis_output/Mstx2Commop"
    )
    where.add_argument("--in-place", action="store_true", help="change the capture's own files")
    command.add_argument("--step", type=int, metavar="N", help="convert only this step")
    command.add_argument("--format", type=str.lower, choices=FORMATS[:3], help="of the summary (default: table)")
    command.set_defaults(output=None)

    command = add("cache", "Show or clear the cache")
    command.add_argument("action", nargs="?", choices=("info", "clear"), default="info")
    _table(command)
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    parser = build()
    if argv[:1] == ["lab"] and not {"-h", "--help"} & set(argv):
        return _lab(argv[1:])
    args = parser.parse_args(argv)
    if args.version:
        args.command = "version"
    elif not args.command:
        parser.print_help()
        parser.exit(FAILED)
    elif "format" in args and not args.format:
        ending = Path(args.output or "").suffix.lower().removeprefix(".")
        if ending in OTHER_FORMATS:
            parser.error(f"profnb writes no .{ending} file. End {args.output} in .csv, .json, .parquet or .txt")
        args.format = ending if ending in FORMATS else "table"
    return args


def _lab(argv: list[str]) -> argparse.Namespace:
    """PATH is the first word that is neither an option nor an option's value."""
    words = [word for word in argv if word != "--"]
    for i, word in enumerate(words):
        before = words[i - 1] if i else ""
        is_value = before.startswith("-") and "=" not in before and before not in LAB_FLAGS
        if not word.startswith("-") and not is_value:
            return argparse.Namespace(command="lab", path=word, options=words[:i] + words[i + 1 :])
    return argparse.Namespace(command="lab", path=None, options=words)
