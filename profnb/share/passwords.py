"""Finding the secrets in a notebook: by the name that they are given, or by the shape of a provider's token.

General scanners do not serve here: they miss most named secrets, and Kingfisher, which knows the most shapes, needs
a newer C library than the rest of profnb.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

MASK = "***"
#: A shorter value is masked only where it is named: elsewhere it is probably something else.
SHORTEST_ECHO = 4

SECRET_NAME = r"""(?!(?:OLD)?PWD\b) (?i:
    (?![\w-]{0,40}(?:[beu]os|pad|unk|sep|cls|mask|image|video|stop|start|end|next|first|last|per|special)_token\b)
    [\w-]{0,60}? (?: (?:password|passwd|passphrase|secret)(?:[_-](?!file|path|dir|name|env|len|id)\w{1,20})?
        | pwd | [_-]pass | credentials? | token(?:_\d+|_value)? | authorization | cookie | ugis?
        | (?:api|access|account|secret|private|auth)[_-]?key(?:_id)? )
    | auth | ak | sk )"""
LITERAL = r"""[rRbBfFuU]{0,2}(?:"{3}[\s\S]*?"{3} | '{3}[\s\S]*?'{3} | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*')"""
LITERALS = rf"{LITERAL} (?:[ \t]*(?:\+\s*|\\\n\s*)?{LITERAL})*"
QUOTED = rf"(?P<quoted> {LITERALS} | \(\s*(?:{LITERAL}[\s,+]*)+\) | \[\s*(?:{LITERAL}[\s,]*)+\] )"
BARE = r"""(?P<bare> [^\s"'$({\[<*=|>-] [^\s"'&]* )"""
PROVIDER_TOKEN = r"""
    hf_[A-Za-z\d]{30,}                                  # Hugging Face
    | ms-[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}       # ModelScope
    | wandb_v1_\w{30,}                                  # Weights & Biases
    | gh[pousr]_\w{36,} | github_pat_\w{50,} | glpat-[\w-]{20,}
    | sk-[\w-]{30,}                                     # OpenAI, Anthropic, DeepSeek and others
    | (?:AKIA|ASIA)[A-Z\d]{16}\b | AIza[\w-]{35}        # AWS, Google
    | xox[abprs]-[\w-]{20,} | pypi-AgE[\w-]{50,}        # Slack, PyPI
    | eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]*              # JSON Web Token
"""
START = r"(?<![\w-])"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.VERBOSE | re.MULTILINE)


def _quoted_forms(name: str) -> list[re.Pattern[str]]:
    return [
        _pattern(
            rf"""{START}(?:{name}) ["']?\]? [ \t]* (?::[ \t]*[\w.\[\]| ]+?)? (?:[:=]|:=) \s* (?:\w+\()? {QUOTED}"""
        ),
        # setdefault("HF_TOKEN", "x") and ["--password", "x"]
        _pattern(rf"""(?:\(\s*["'](?:[\w.]*\.)? | ["'](?=--)) (?:{name}) ["'] \s*,\s* (?:default=)? {QUOTED}"""),
        _pattern(rf"(?:{START}(?=--)|%(?:set_)?env[ \t]+) (?:{name}) [ \t]+ {QUOTED}"),
    ]


#: Forms that hold in Python and in any other text.
ANYWHERE = [
    *_quoted_forms(SECRET_NAME),
    _pattern(rf"{START}(?P<bare>{PROVIDER_TOKEN})"),
    _pattern(r"""://[^/:@\s"']*: (?P<bare>[^\s"'/{]+) (?=@)"""),
    _pattern(r"\b(?:Bearer|(?i:authorization):[ ]*\w+) [ ]+ (?P<bare>(?!tokens?\b)[\w.~+/=-]{4,})"),
    _pattern(r"-----BEGIN[ A-Z]*PRIVATE[ ]KEY[ A-Z]*----- (?P<bare>[\s\S]*?) (?:-----END|\Z)"),
]
#: Unquoted values, which in Python would be variables.
IN_TEXT = [
    _pattern(rf"{START}(?:{SECRET_NAME}) (?:=|[ ]=[ ]|:[ ]+) (?!Bearer\b|Basic\b) {BARE}"),
    _pattern(rf"(?:{START}(?=--)|%(?:set_)?env[ \t]+) (?:{SECRET_NAME}) [ \t]+ {BARE}"),
    _pattern(rf"^(?:{SECRET_NAME}) [ \t]{{2,}} {BARE} $"),
    _pattern(rf"\b(?:curl\b[^\n]*[ ](?:-u|--user)[ ]+[\"']?[^\s:]+:|sshpass[ ]+-p[ ]*) {BARE}"),
]
#: A feed config's `ugis` maps each file system to `user,password`, in braces or in an indented block.
UGIS = _pattern(
    r"""^([ \t]*) [^\n]*? \bugis\b["']?\]? [ ]*[:=][ ]* (?P<block> \{[^}]*\} | (?:[^\n]*\n\1[ \t])*[^\n]* )"""
)
UGI = _pattern(r"""(?::[ ]+["']?|["'][ ]*:["']) [\w.@-]+ ,[ ]? (?P<bare>[^\s"'}]+)""")
ENVIRONMENT_VALUE = _pattern(rf"""["'][A-Z][A-Z\d_]*["']:[ ]* {QUOTED}""")
TEXT_IN_CODE = _pattern(rf"^[ \t]*(?:\w+[ ]*=[ ]*)?[!%](?:\\\n|[^\n])* | \#[^\n]* | {LITERAL}")
OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture|prun)")
#: `login(token=t)` makes `t` a secret's name too.
PASSED_ON = _pattern(rf"""{START}(?:{SECRET_NAME}) ["']?\]? [ ]*[:=][ ]* ([A-Za-z_]\w*) [ ]*(?:[,)}}]|$)""")
NO_SECRET = re.compile(r"\d{0,5}(\.\d+)?|None|null|True|False|true|false|str|Bearer|Basic|\W*|<.*>|\$\w+")
Span = tuple[int, int]


class Secrets:
    """The secrets of one notebook. `values` has each in the spellings in which it may be echoed."""

    def __init__(self, code: Iterable[str], texts: Iterable[str]) -> None:
        code, texts = list(code), list(texts)
        aliases = {name for source in code for name in PASSED_ON.findall(source) if not NO_SECRET.fullmatch(name)}
        self._alias_forms = _quoted_forms("|".join(sorted(aliases)))[:1] if aliases else []
        found = {source[start:end] for source in code for start, end in self._in_code(source)}
        found |= {text[start:end] for text in texts for start, end in _in_text(text)}
        found |= {value for name, value in os.environ.items() if re.fullmatch(SECRET_NAME, name, re.VERBOSE)}
        self.values = {spelling for value in found for spelling in _spellings(value)}

    def masked_code(self, source: str) -> str:
        return _masked(source, self._in_code(source))

    def _in_code(self, source: str) -> Iterator[Span]:
        if OTHER_LANGUAGE.match(source):
            yield from _in_text(source)
            return
        yield from _spans([*ANYWHERE, *self._alias_forms], source)
        yield from _ugi_passwords(source)
        for text in TEXT_IN_CODE.finditer(source):
            yield from _spans(IN_TEXT, source, *text.span())


def without_secrets(text: str, *, is_environment: bool = False) -> str:
    """Without named secrets and, where the text lists environment variables, without their values."""
    variables = _spans([ENVIRONMENT_VALUE], text, keeps_plain=False) if is_environment else ()
    return _masked(text, [*_in_text(text), *variables])


def _in_text(text: str) -> Iterator[Span]:
    yield from _spans([*ANYWHERE, *IN_TEXT], text)
    yield from _ugi_passwords(text)


def _ugi_passwords(text: str) -> Iterator[Span]:
    for ugis in UGIS.finditer(text) if "ugis" in text else ():
        yield from _spans([UGI], text, *ugis.span("block"))


def _spans(
    patterns: Iterable[re.Pattern[str]], text: str, start: int = 0, end: int | None = None, *, keeps_plain: bool = True
) -> Iterator[Span]:
    """Where the values are, without their quotes. Plain ones, such as None or a small number, are no secrets."""
    for pattern in patterns:
        for match in pattern.finditer(text, start, len(text) if end is None else end):
            if match.lastgroup == "bare":
                spans = [(match.start("bare"), match.start("bare") + len(match["bare"].rstrip(",;)")))]
            else:
                spans = [_inside(literal) for literal in _pattern(LITERAL).finditer(text, *match.span("quoted"))]
            yield from ((a, b) for a, b in spans if not (keeps_plain and NO_SECRET.fullmatch(text[a:b])))


def _inside(literal: re.Match[str]) -> Span:
    unprefixed = literal[0].lstrip("rRbBfFuU")
    quotes = 3 if unprefixed.startswith(('"""', "'''")) else 1
    return literal.end() - len(unprefixed) + quotes, literal.end() - quotes


def _masked(text: str, spans: Iterable[Span]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _spellings(value: str) -> Iterator[str]:
    """Each line and each fixed part of an f-string: as written, as printed, in a repr, in JSON and in a URL."""
    for part in map(str.strip, re.split(r"\n|\\n|\{[^{}]*\}|^(?:Bearer|Basic) ", value)):
        if len(part) >= SHORTEST_ECHO and not NO_SECRET.fullmatch(part):
            printed = re.sub(r"""\\(["'\\])""", r"\1", part)
            yield from (part, printed, repr(printed)[1:-1], json.dumps(printed)[1:-1], quote(printed, safe=""))
