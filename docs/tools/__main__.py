"""`python -m docs.tools [--check] [PAGE ...]`: bring the manual, or the examples of some pages, up to date."""

import argparse
import difflib
import sys
from collections.abc import Iterator
from pathlib import Path

from docs.tools import reference
from docs.tools.examples import with_output

DOCS = Path(__file__).parents[1]
#: The exit status of `--check` if all examples run, but a page is out of date.
STALE = 3


def current_texts(pages: list[Path]) -> Iterator[tuple[Path, str]]:
    if not pages:
        yield from ((DOCS / "reference" / name, text) for name, text in reference.pages().items())
    for page in pages or sorted([*DOCS.parent.glob("README*.md"), *DOCS.glob("*.md")]):
        yield page, with_output(page)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pages", nargs="*", type=Path, metavar="PAGE")
parser.add_argument("--check", action="store_true", help="show what would change, and write nothing")
args = parser.parse_args()

status = 0
for path, new in current_texts(args.pages):
    old = path.read_text("utf-8") if path.exists() else ""
    if new != old and args.check:
        sys.stdout.writelines(difflib.unified_diff(old.splitlines(True), new.splitlines(True), path.name, "now"))
        status = STALE
    elif new != old:
        path.write_text(new, "utf-8")
        print(f"Updated {path.name}")
sys.exit(status)
