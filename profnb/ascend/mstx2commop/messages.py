"""The two forms of message with which torch_npu marks a communication op."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

KEYS = ("streamId", "count", "dataType", "groupName", "opName")
QUOTED_KEY = re.compile(rf'"({"|".join(KEYS)})"\s*:')
PREFIX_LENGTH = len("comm:Hccl")
ELEMENT_TYPE = re.compile(r"u?int\d+|b?fp\d\w*|hif8", re.IGNORECASE)
NUMBER = re.compile(r"\s*[0-9]{1,19}\s*")


class Message(NamedTuple):
    op_type: str
    group: str
    data_type: str
    elements: int
    stream: int | None


class Malformed(ValueError):
    """A message that is meant to mark communication, but cannot be read."""


def parse(text: str) -> Message | None:
    """None for a message about something else."""
    plain = text.replace('\\"', '"')
    keys = set(QUOTED_KEY.findall(plain))
    if len(keys) > 2 and keys & {"streamId", "groupName"}:
        return _from_json(text, plain)
    fields = [field.strip() for field in text.split(",")]
    names_hccl = len(fields) > 1 and fields[0][PREFIX_LENGTH - 4 : PREFIX_LENGTH].lower() == "hccl"
    if len(fields) == 4 and len(fields[0]) > PREFIX_LENGTH and fields[1] and not text.startswith("{"):
        op, group, data_type, count = fields
        if (elements := _number(count)) is not None and (names_hccl or ELEMENT_TYPE.fullmatch(data_type)):
            return Message(f"hcom_{op[PREFIX_LENGTH:]}_", group, data_type, elements, None)
    if names_hccl:
        raise Malformed
    return None


def _from_json(*spellings: str) -> Message:
    for text in spellings:
        try:
            fields = json.loads(text)
            stream, count, data_type, group, op = (fields[key] for key in KEYS)
            f"{op}{group}".encode()  # JSON can spell text that no file can hold
        except (ValueError, KeyError, TypeError, RecursionError):
            continue
        if isinstance(op, str) and op and isinstance(group, str | int) and (elements := _number(count)) is not None:
            return Message(f"{op}_", str(group), str(data_type), elements, _number(stream))
    raise Malformed


def _number(value: object) -> int | None:
    return int(str(value)) if NUMBER.fullmatch(str(value)) and int(str(value)) < 2**63 else None
