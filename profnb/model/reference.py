"""The table reference of docs/sql.md. `python -m profnb.model.reference docs/sql.md` brings that page up to date."""

import sys
from pathlib import Path

from profnb.model import TABLES

HEADING = "## Tables\n"


def reference() -> str:
    lines = [HEADING]
    for table in TABLES.values():
        origin = f"Recorded with `{table.recorded_by}`." if table.recorded_by else "Derived."
        lines += [
            f"### {table.name}\n",
            f"A row is {table.row}. {origin}\n",
            "| Column | Type | Meaning |",
            "|---|---|---|",
        ]
        for column in table.all_columns[1:]:
            lines.append(
                f"| `{column.name}`{'' if column in table.columns else ' †'} | {column.type} | {column.meaning} |"
            )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    page = Path(sys.argv[1])
    page.write_text(page.read_text("utf-8").partition(HEADING)[0] + reference(), "utf-8")
