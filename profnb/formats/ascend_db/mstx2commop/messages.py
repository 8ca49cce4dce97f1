"""The two forms of message with which torch_npu marks a communication op."""

from __future__ import annotations

import json
import re
from operator import itemgetter
from typing import NamedTuple

KEYS = ("streamId", "count", "dataType", "groupName", "opName")
QUOTED_KEY = re.compile(rf'"({"|".join(KEYS)})"\s*:')
PREFIX_LENGTH = len("comm:Hccl")
ELEMENT_TYPE = re.compile(r"u?int\d+|b?fp\d\w*|hif8", re.IGNORECASE)
_fields = itemgetter(*KEYS)


class Message(NamedTuple):
    op_type: str
    group: str
    data_type: str
    elements: int
    stream: int | None
    peer: int | None = None  # of a send or receive, numbered within the group


class Malformed(ValueError):
    """A message that is meant to mark communication, but cannot be read."""


def parse(text: str) -> Message | None:
    """None for a message about something else."""
    if "{" not in text and '":' not in text:
        return _from_commas(text)
    plain = text.replace('\\"', '"')
    if message := _from_json(plain) or _from_json(text):
        return message
    keys = set(QUOTED_KEY.findall(plain))
    if len(keys) > 2 and keys & {"streamId", "groupName"}:
        raise Malformed
    return None if text.startswith("{") else _from_commas(text)


def _from_json(text: str) -> Message | None:
    try:
        content = json.loads(text)
        stream, count, data_type, group, op = _fields(content)
        f"{op}{group}".encode()  # JSON can spell text that no file can hold
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    if isinstance(op, str) and op and isinstance(group, (str, int)) and (elements := _number(count)) is not None:
        peer = content.get("srcRank" if "recv" in op.lower() else "destRank")
        return Message(f"{op}_", str(group), str(data_type), elements, _number(stream), _number(peer))
    return None


def _from_commas(text: str) -> Message | None:
    """Any prefix will do, so a message must name HCCL or an element type to tell it from a user's own."""
    op, *rest = map(str.strip, text.split(","))
    names_hccl = op[PREFIX_LENGTH - 4 : PREFIX_LENGTH].lower() == "hccl"
    if len(rest) == 3 and len(op) > PREFIX_LENGTH and rest[0]:
        group, data_type, count = rest
        if (elements := _number(count)) is not None and (names_hccl or ELEMENT_TYPE.fullmatch(data_type)):
            return Message(f"hcom_{op[PREFIX_LENGTH:]}_", group, data_type, elements, None)
    if names_hccl and rest:
        raise Malformed
    return None


def _number(value: object) -> int | None:
    digits = str(value).strip()
    return int(digits) if digits.isdecimal() and len(digits) < 19 else None
