"""`%%profnb_sql`, and pictures beside plotly's figures. `import profnb` loads both in a notebook."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from profnb.errors import ProfnbError

if TYPE_CHECKING:
    import pandas as pd


def load_if_running() -> None:
    if shell := sys.modules["IPython"].get_ipython():
        load_ipython_extension(shell)


def load_ipython_extension(shell: Any) -> None:
    def profnb_sql(line: str, cell: str) -> pd.DataFrame:
        """%%profnb_sql [PROFILE] [--raw] [-o NAME]: run the cell's SQL on a profile.

        PROFILE is a variable, needed only if there are several profiles. `$name` binds the variable `name`.
        --raw queries the vendor tables, and -o also keeps the frame in a variable.
        """
        return _query(line, cell, shell.user_ns)

    def display_figure(figure: Any) -> None:
        from profnb.ui.renderer import install

        install()
        figure._ipython_display_()

    shell.register_magic_function(profnb_sql, "cell")
    # By name, so that plotly is not loaded before the user loads it.
    formatter = shell.display_formatter.ipython_display_formatter
    formatter.for_type_by_name("plotly.graph_objs._figure", "Figure", display_figure)


def _query(line: str, query: str, variables: dict[str, Any]) -> pd.DataFrame:
    import duckdb
    from IPython.core.magic_arguments import MagicArgumentParser

    from profnb.store import Store

    parser = MagicArgumentParser("%%profnb_sql")
    parser.add_argument("profile", nargs="?")
    parser.add_argument("--raw", action="store_true")
    parser.add_argument("-o", "--output")
    args = parser.parse_argstring(line)
    profiles = {
        name: value
        for name, value in variables.items()
        if isinstance(getattr(value, "_store", None), Store) and name[0] != "_"
    }
    is_clear = args.profile is None and len(set(map(id, profiles.values()))) == 1
    profile = next(iter(profiles.values())) if is_clear else variables.get(args.profile)
    if profile is None or not isinstance(getattr(profile, "_store", None), Store):
        advice = f"Name one of: {', '.join(profiles)}." if profiles else "Open one first: run = profnb.open(path)."
        given = f", not {args.profile!r}" if args.profile else ""
        raise ProfnbError(f"%%profnb_sql needs a profile{given}. {advice}")
    try:
        names = {name for statement in duckdb.extract_statements(query) for name in statement.named_parameters}
    except duckdb.Error:
        names = set()  # running it gives the usual message
    if unknown := names - variables.keys():
        raise ProfnbError(f"The query uses ${min(unknown)}, but there is no variable {min(unknown)!r}.")
    frame = (profile.raw_sql if args.raw else profile.sql)(query, **{name: variables[name] for name in names})
    if args.output:
        variables[args.output] = frame
    return frame
