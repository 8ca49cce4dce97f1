"""Text for the terminal."""

import sys


def say(text: str) -> None:
    """One line on stderr."""
    print("profnb:", printable(" ".join(text.split())), file=sys.stderr)


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
