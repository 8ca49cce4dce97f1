"""Passwords and keys that a notebook spells out."""

import re

SECRET_NAME = r"(?:password|passwd|secret|credential|(?:api|access|account|secret|private)[_-]?key)"
QUOTED_SECRET = re.compile(rf"""((?:{SECRET_NAME}|token)["']?\]?\s*[:=]\s*(["']))(?:(?!\2).)+""", re.IGNORECASE)
BARE_SECRET = re.compile(rf"""(?m)((?:(?i:{SECRET_NAME})|TOKEN)(?:=|: +))[^\s"'(\[{{,)]+$""")
URL_PASSWORD = re.compile(r"""(://[^/:@\s"']*:)[^\s"'/]+(?=@)""")
VARIABLE = re.compile(r"""((["'])[A-Z][A-Z\d_]*\2: *(["']))(?:(?!\3).)+""")


def without_secrets(text: str, *, is_environment: bool = False) -> str:
    """Without passwords and keys and, where the text lists environment variables, without their values."""
    for pattern in (QUOTED_SECRET, BARE_SECRET, URL_PASSWORD):
        text = pattern.sub(r"\1***", text)
    return VARIABLE.sub(r"\1***", text) if is_environment else text
