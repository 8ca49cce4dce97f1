"""How a source names the directory of each slice, and back."""

from __future__ import annotations

import calendar
import re
import time
from collections.abc import Iterable, Iterator

from profnb.epochs.errors import SettingError
from profnb.epochs.folder import Folder
from profnb.epochs.schedule import DAY
from profnb.epochs.settings import shown, text
from profnb.epochs.threads import in_parallel

_SHORTHAND = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y"}
_DIGITS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3, "H": 2, "M": 2, "S": 2}
_OTHER_FIELDS = "sbBaAIpuwUWVGez%"
_FIELD = re.compile(r"%(-?)(.?)")
_PROBE = 1_565_654_400  # any midnight


class Layout:
    """A strftime format, applied in a fixed zone to a grid of slices."""

    def __init__(self, path_format: str, slice_seconds: int, zone_seconds: int) -> None:
        spelt_out = _FIELD.sub(lambda m: _SHORTHAND.get(m[0], m[0]), text("path_format", path_format))
        self.format, self.slice_seconds, self.zone_seconds = spelt_out.lstrip("/"), slice_seconds, zone_seconds
        fields = [field for _, field in _FIELD.findall(self.format)]
        for field in fields:
            if not field or (field not in _DIGITS and field not in _OTHER_FIELDS):
                raise SettingError("path_format", f"has the unknown field %{field}; use %Y %m %d %H %M %S")
        if not set(fields) - {"%"}:
            raise SettingError("path_format", f"must hold a time, as '%Y%m%d/%H%M' does, not {shown(path_format)}")
        self._zoned = bool({"s", "z"} & set(fields))
        if any(len(part.encode()) > 255 for part in self.name(_PROBE).split("/")):
            raise SettingError("path_format", "gives a directory name longer than 255 bytes")

    def name(self, start: int) -> str:
        path_format = self.format
        if self._zoned:  # C's strftime would use the process's zone for these two
            hours, minutes = divmod(abs(self.zone_seconds) // 60, 60)
            known = {"%s": str(start), "%z": f"{'-' if self.zone_seconds < 0 else '+'}{hours:02}{minutes:02}"}
            path_format = _FIELD.sub(lambda m: known.get(m[0], m[0]), path_format)
        return time.strftime(path_format, time.gmtime(start + self.zone_seconds))

    def named(self, starts: range) -> Iterator[tuple[int, str]]:
        """Start and directory of each slice. A directory that several slices name belongs to the first of them."""
        seen = {self.name(max(starts.start - self.slice_seconds, 0))} if starts.start else set()
        for start in starts:
            if (name := self.name(start)) not in seen:
                seen.add(name)
                yield start, name

    def is_too_coarse(self) -> bool:
        """Whether the format gives several slices the same name."""
        first = _PROBE // self.slice_seconds * self.slice_seconds
        gaps = {max(gap // self.slice_seconds, 1) * self.slice_seconds for gap in (1, 60, 3600, DAY // 2, DAY)}
        starts = {first + i * self.slice_seconds + gap for i in range(3) for gap in (0, *gaps)}
        return len({self.name(start) for start in starts}) < len(starts)

    def starts_in(self, root: Folder) -> list[int]:
        """The times that the directories under `root` stand for."""
        paths = [""]
        levels = self.format.rstrip("/").split("/")
        for depth in range(1, len(levels) + 1):
            pattern = _pattern("/".join(levels[:depth]))
            listings = in_parallel(root.directories, paths, root.listing_threads)
            children = (parent + name for parent, names in zip(paths, listings, strict=True) for name in names)
            matches = [match for child in children if (match := pattern.fullmatch(child))]
            paths = [match[0] + "/" for match in matches]
        return list(self._times(matches))

    def _times(self, matches: Iterable[re.Match[str]]) -> Iterator[int]:
        for match in matches:
            fields = {field: int(digits) for field, digits in match.groupdict().items()}
            if "s" in fields:
                yield fields["s"]
                continue
            year = fields.get("Y", 2000 + fields["y"] if "y" in fields else 0)
            if "m" in fields:
                month, day, last_day = fields["m"], fields.get("d", 1), 31
            else:  # by day of the year
                month, day, last_day = 1, fields.get("j", 1), 366
            if 1971 <= year <= 2200 and 1 <= month <= 12 and day <= last_day:
                clock = fields.get("H", 0), fields.get("M", 0), fields.get("S", 0)
                yield calendar.timegm((year, month, day, *clock)) - self.zone_seconds


def _pattern(path_format: str) -> re.Pattern[str]:
    """A regular expression with a group for each numeric field. Unlike strptime's, a field may repeat."""
    parts = _FIELD.split(path_format)
    pattern, seen = "", set()
    for literal, unpadded, field in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
        pattern += re.escape(literal)
        if field in seen or (field not in _DIGITS and field != "s"):
            pattern += "[^/]+?"
        else:
            if field == "s":
                width = "9,10"
            elif unpadded:
                width = f"1,{_DIGITS[field]}"
            else:
                width = str(_DIGITS[field])
            pattern += rf"(?P<{field}>\d{{{width}}})"
            seen.add(field)
    return re.compile(pattern + re.escape(parts[-1]))
