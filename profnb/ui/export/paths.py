"""Absolute paths in text, and what stands in for them."""

from __future__ import annotations

import re

NAME = r"""[^/\\\s"'<>…:;,()|`]+"""
#: A folder's name may hold a few spaces.
FOLDER = rf"{NAME}(?: {NAME}){{0,2}}"
REST = rf"""(?:{FOLDER}[/\\]+)*(?:{FOLDER}(?=["'])|{NAME})?"""
ROOTS = (
    r"(?<![\w./<~)\]}*%…:])/+(?=[^\W\d]\w|\.\w|\w+/\w)",  # unlike a division, a unit or a closing tag
    r"(?:(?<=:)|(?<=\\[nt])|(?<=\s-[A-Za-z]))/(?=\w)",  # in a list of paths, after an escape, after an option
    r"(?<=[\u3400-\u9fff])/(?=[A-Za-z]\w*/)",  # Chinese puts no space before it
    r"\b(?!https?:)[a-z][a-z\d]{1,9}://[^/\s\"'<>]*/+",  # file://, hdfs://
    r"(?<![\w.])~\w+/",
    r"\b[A-Za-z]:(?:\\+|/(?!/))",
    r"(?<![\w\\])\\{2,4}[\w.-]{2,}\\+",
)
#: The last option is the end of a path whose beginning a label has cut off.
PATH = re.compile(rf"(?:{'|'.join(ROOTS)}){REST}|(?<=…)(?:{NAME})?/{REST}")
#: What is kept: a file of an installed package with its package, or else a file's name.
KEPT = re.compile(
    r"(?<=-packages[/\\]).+|(?<=[/\\])[^/\\]+\.(?:pyc?|ipynb|so|c|cc|cpp|h|cu|db|csv|json|gz|ya?ml|sh|log|txt)$"
)


class Folders:
    """Gives each folder a number, so that files that lie together are still seen to."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def hidden(self, text: str) -> str:
        return PATH.sub(self._stand_in, text) if "/" in text or "\\" in text else text

    def _stand_in(self, path: re.Match[str]) -> str:
        kept = KEPT.search(path[0])
        folder = path[0][: kept.start()] if kept else path[0]
        number = self._numbers.setdefault(folder.rstrip("/\\"), len(self._numbers) + 1)
        return f"folder-{number}/{kept[0]}" if kept else f"folder-{number}"
