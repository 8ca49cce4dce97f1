"""What is taken out of a file before it is shared."""

from __future__ import annotations

import base64
import html
import ipaddress
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from markupsafe import escape

from profnb.store import Store
from profnb.ui.export.paths import Folders
from profnb.ui.saved import hosts_of

IPV4 = r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)"
IPV6 = r"(?<![A-Za-z\d:])(?:[\dA-Fa-f]{0,4}:){2,7}[\dA-Fa-f]{0,4}(?![A-Za-z\d:])"
MAC = re.compile(r"(?:[\dA-Fa-f]{2}:){5}[\dA-Fa-f]{2}")
ADDRESS = re.compile(f"{IPV4}|{IPV6}")
#: torch_npu and MindSpore name a rank folder by host, process and time.
HOST_IN_FOLDER = re.compile(r"(?<![\w.-])([A-Za-z\d][\w.-]*?)_\d+_\d{14,17}_ascend_(?:pt|ms)")
#: The ends of an address that a label has cut off.
CUT_ADDRESS = re.compile(r"(?<![\d.])\d{1,3}\.\d{1,3}\.[\d.]*(?=…)|(?<=…)[\d.]+(?=%\w)")
CUTS = ("…", "...")
SHORTEST_FRAGMENT = 3
#: A secret of this length is replaced even inside a longer word.
UNMISTAKABLE = 8

MARKUP = re.compile(r"<(style|script)\b.*?</\1>|<[^<>]*>|[^<]+", re.DOTALL)
ATTRIBUTE = re.compile(r'(\s(?:title|alt|value|href|aria-label|placeholder|data-badge)=")([^"]*)')
SVG_SOURCE = re.compile(r"(data:image/svg\+xml;base64,)([A-Za-z\d+/=]+)")
PACKED_KEYS = ("bdata", "buffers")
PACKED_NUMBERS = re.compile(r"[A-Za-z\d+/]{200,}=*")


def in_markup(markup: str, change: Callable[[str], str]) -> str:
    """Change what a reader sees, in pictures too. Tags stay, so a host named `table` breaks nothing."""

    def escaped(text: str) -> str:
        plain = html.unescape(text)
        return text if (changed := change(plain)) == plain else str(escape(changed))

    def picture(match: re.Match[str]) -> str:
        drawing = base64.b64decode(match[2]).decode(errors="replace")
        return match[1] + base64.b64encode(in_markup(drawing, change).encode()).decode()

    def piece(match: re.Match[str]) -> str:
        if not match[0].startswith("<"):
            return escaped(match[0])
        return SVG_SOURCE.sub(picture, ATTRIBUTE.sub(lambda found: found[1] + escaped(found[2]), match[0]))

    return MARKUP.sub(piece, str(markup))


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return bool(MAC.fullmatch(text))
    return text[0].isdigit() or text.lower().startswith(("fe80:", "fd", "fc"))  # unlike `::add`


def _splits_a_word(text: str, at: int) -> bool:
    return 0 < at < len(text) and text[at - 1 : at + 1].isalnum()


class Scrubber:
    """Replaces known texts, also where a label shows only their beginning or end."""

    def __init__(self) -> None:
        self._stand_ins: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None
        self._done: dict[str, str] = {}
        self._is_anonymous = False
        self._folders = Folders()
        self._secrets: re.Pattern[str] | None = None

    @staticmethod
    def of(profiles: Sequence[Store], content: Any = None) -> Scrubber:
        """Shortens the profiles' locations and, given the `content` to learn from, anonymizes."""
        scrubber = Scrubber()
        for path in (path for profile in profiles for path in profile.registry.paths):
            scrubber.replace(str(path), path.name)
        if content is not None:
            scrubber.anonymize(hosts_of(profiles), content)
        return scrubber

    def replace(self, text: str, stand_in: str) -> None:
        self._stand_ins.setdefault(text.lower(), stand_in)
        self._pattern, self._done = None, {}

    def mask(self, secrets: Iterable[str], mask: str) -> None:
        """Replace these before anything else can take them apart."""
        longest_first = sorted(secrets, key=len, reverse=True)
        for secret in longest_first:
            self.replace(secret, mask)  # for their cut-off ends
        unmistakable = [re.escape(secret) for secret in longest_first if len(secret) >= UNMISTAKABLE]
        self._secrets, self._mask = re.compile("|".join(unmistakable) or "(?!)"), mask

    def anonymize(self, hosts: Iterable[str], content: Any) -> None:
        """Hide absolute paths, and the hosts and addresses in `content`. Those that differ get different stand-ins."""
        self._is_anonymous = True
        whole = "\n".join(html.unescape(text) for text in set(strings(content)) if not PACKED_NUMBERS.fullmatch(text))
        named = HOST_IN_FOLDER.findall(whole) if "_ascend_" in whole else []
        names = sorted({*hosts, *named}, key=lambda name: (name.isdigit(), len(name), name))
        for number, name in enumerate([*names, socket.gethostname()], 1):
            for spelling in {name, name if _is_address(name) else name.partition(".")[0]}:
                if len(spelling) > 1 and spelling != "localhost":
                    self.replace(spelling, f"host-{number}")
        for number, address in enumerate(sorted(filter(_is_address, set(ADDRESS.findall(whole)))), 1):
            self.replace(address, f"address-{number}")

    def _compile(self) -> re.Pattern[str]:
        self._heads: dict[str, str] = {}
        self._tails: dict[str, str] = {}
        options = []
        for text, stand_in in sorted(self._stand_ins.items(), key=lambda item: -len(item[0])):
            before = r"(?<![a-z\d])" if text[0].isalnum() else ""
            after = r"(?![a-z\d])" if text[-1].isalnum() else ""
            options.append(before + re.escape(text) + after)
            for length in range(SHORTEST_FRAGMENT, len(text)):
                self._heads[text[:length]] = self._tails[text[-length:]] = stand_in
        self._longest = max(map(len, self._stand_ins), default=0)
        return re.compile("|".join(options) or "(?!)", re.IGNORECASE)

    def text(self, text: str) -> str:
        if self._secrets:
            text = self._secrets.sub(self._mask, text)
        if not (self._stand_ins or self._is_anonymous) or PACKED_NUMBERS.fullmatch(text):
            return text
        if text not in self._done:
            self._pattern = self._pattern or self._compile()
            clean = self._pattern.sub(lambda match: self._stand_ins.get(match[0].lower(), "…"), text)
            if self._is_anonymous:
                clean = CUT_ADDRESS.sub("address", self._folders.hidden(clean))
            for cut in CUTS:
                if cut in clean:
                    pieces = clean.split(cut)
                    clean = cut.join(self._trim(p, i > 0, i < len(pieces) - 1) for i, p in enumerate(pieces))
            self._done[text] = clean
        return self._done[text]

    def _trim(self, piece: str, follows_cut: bool, precedes_cut: bool) -> str:
        """Without the fragments that touch a cut."""
        lengths = range(min(len(piece), self._longest), SHORTEST_FRAGMENT - 1, -1)
        for n in lengths if follows_cut else ():
            if piece[:n].lower() in self._tails and not _splits_a_word(piece, n):
                piece = piece[n - 1 :] if piece[n - 1] == "/" else piece[n:]
                break
        for n in lengths if precedes_cut else ():
            if piece[-n:].lower() in self._heads and not _splits_a_word(piece, len(piece) - n):
                return piece[:-n]
        return piece

    def html(self, markup: str) -> str:
        return in_markup(markup, self.text) if self._stand_ins or self._is_anonymous else markup

    def data(self, value: Any) -> Any:
        """JSON values. Keys and packed numbers stay."""
        if isinstance(value, dict):
            return {key: item if key in PACKED_KEYS else self.data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.data(item) for item in value]
        return self.text(value) if isinstance(value, str) else value
