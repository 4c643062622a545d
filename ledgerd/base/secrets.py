"""Finds what looks like a password, a token or a key. Signed history can never lose one."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

# The variables that hold a bucket's secrets, which no record, log or run may get.
BUCKET_CREDENTIALS = frozenset(
    {
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_SECURITY_TOKEN",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
    }
)


_KEY = r"(api|access|secret|private|licen[sc]e|auth|account|signing|encryption|master|subscription)"
_SECRET_NAME = re.compile(
    rf"(?i:pass(word|wd|phrase)|secret|token|credentials?|auth(orization)?|cookie|webhook"
    rf"|{_KEY}[-_]?key|(\A|[-_.]|ssh)pass|[-_.](pwd|pat))\Z|\A[Pp]wd\Z|[A-Z]_KEY\Z"
    # A variable often ends with what it is for, as in DB_PASSWORD_PROD.
    rf"|(\A|_)(PASSWORD|SECRET|TOKEN|(?i:{_KEY})_?KEY)_[A-Z0-9_]+\Z"
)
# Of a switch, of a language model, of a table, and of what is only about a secret.
_NOT_SECRET = re.compile(
    r"(?i:(\A|-)no-|(eos|bos|pad|unk|sep|cls|mask|start|end|stop|special|max|num|per)[-_]?token"
    r"|(sort|join|group|primary|foreign|cache|partition)_key"
    r"|(one|two|first|second|single|multi)[-_]?pass"
    r"|_(file|path|dir|name|id|ids|url|type|len|length|limit|count|size|budget|env|ttl)\Z)"
)
_NAME, _VALUE = r"(?P<name>(?<![\w.-])[\w.-]{1,100})", r"""(?P<value>[^\s"'&;,|)\\]+)"""
_SCHEME = r"(?i:(?:bearer|basic|token)\s+)?"
_BY_NAME = [
    rf"""{_NAME}\\?["']?(?:=|\s*=\s*(?=\\?["']))\\?["']?{_SCHEME}{_VALUE}""",
    # A header, or JSON. A task such as auth:test and a line such as PASS: all are neither.
    rf"""(?!(?i:auth|pass):){_NAME}\\?["']?\s*:(?!:)\s*\\?["']?{_SCHEME}{_VALUE}""",
    rf"""(?=-){_NAME}\s+["']?{_VALUE}""",
]
_BY_PLACE = {
    "URL": (
        r"://[^/\s:@]*:(?P<value>[^/\s@]+)@",
        r"https?://(?P<value>(?=[^/\s:@]*[0-9_])[^/\s:@]{8,}|[^/\s:@]{20,})@",
        r"://[^\s?]{1,2000}\?(?:[^\s&]{1,2000}&){0,50}?(?i:key|sig|[\w-]{0,20}signature)=(?P<value>[^\s&'\"]{8,})",
        r"hooks\.slack\.com/services/(?P<value>\S+)",
    ),
    "Bearer": (r"\b[Bb]earer\s+(?P<value>(?=\S*[0-9])[\w.~+/=-]{6,})",),
    "-u": (
        r"""\bcurl\b[^;|\n]{0,2000}?\s(?:-[a-zA-Z]{0,5}u\s*|--user[\s=])["']?"""
        r"""(?:[^\s:"']*:(?=[^\s"'])|(?=[^\s:"']+:))(?P<value>[^\s"']+)""",
    ),
    "-p": (
        r"\b(?:sshpass|twine|(?:docker|podman|az|registry) login)\b"
        rf"""[^;&|\n]{{0,200}}?\s-p\s*["']?{_VALUE}""",
        rf"""\b(?:mysql|mariadb)\w*\b[^;&|\n]{{0,200}}?\s-p["']?{_VALUE}""",
    ),
    "-a": (rf"""\bredis-cli\b[^;&|\n]{{0,200}}?\s-a\s+["']?{_VALUE}""",),
    "key": (
        r"\b(?P<value>(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|pypi-Ag)[\w-]{6,}"
        r"|(?:hf_|npm_)[A-Za-z0-9]{30,}|sk-(?=\S*[0-9])[\w-]{20,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35})",
        r"(?P<value>PRIVATE KEY-----)",
    ),
}
# A variable, a parameter, the next flag, a file, or a switch.
_NO_VALUE = re.compile(
    r"[`{<-].*|\$([{(0-9@*].*|[A-Z_0-9]+\b.*|[a-z_]+)|@\D*|.*\.(pem|key|json|txt|ya?ml|toml|env|p12)"
    r"|\.{0,2}/[^/]*/.*|[.~]/.*|\.\./.*|(env|file):.*|[0-9]{1,3}"
    r"|(?i:true|false|yes|no|on|off|none|null|bearer|basic|token)",
    re.DOTALL,
)
# A shorter value turns up by chance. One that nothing but `pass_env` marks must be longer.
_SHORTEST, _SHORTEST_PASSED = 4, 6


class Secret(NamedTuple):
    name: str
    """What a message calls it, and what `not_secret` takes. It is never the value."""
    value: str


def without_credentials(text: str, *more: str | None) -> str:
    """Return a server's error with a bucket's secrets starred out, since it may quote them."""
    for secret in (*map(os.environ.get, BUCKET_CREDENTIALS), *more):
        if secret and len(secret) >= _SHORTEST:
            text = text.replace(secret, "***")
    return text


def is_secret_name(name: str) -> bool:
    is_like = _SECRET_NAME.search(name) and not _NOT_SECRET.search(name)
    return bool(is_like) or name in BUCKET_CREDENTIALS


def found_in(text: str) -> Iterator[Secret]:
    """Yield each secret after a flag, in a header, a URL or an assignment, or of a known form."""
    for pattern in _BY_NAME:
        # A match may start inside another, as in CFLAGS=-DPASSWORD=x.
        for match in re.finditer(f"(?={pattern})", text):
            if is_secret_name(match["name"]) and not _NO_VALUE.fullmatch(match["value"]):
                yield Secret(match["name"], match["value"])
    for name, patterns in _BY_PLACE.items():
        for match in (match for pattern in patterns for match in re.finditer(pattern, text)):
            if not _NO_VALUE.fullmatch(match["value"]):
                yield Secret(name, match["value"])


def of_caller() -> list[Secret]:
    """Return the values of the variables whose names say that they are secret."""
    # Words such as "postgres" are passwords too, but a path only leads to one.
    return [
        Secret(name, value)
        for name, value in os.environ.items()
        if is_secret_name(name) and len(value) >= _SHORTEST_PASSED
        if not _NO_VALUE.fullmatch(value)
    ]


def of_variables(names: Iterable[str]) -> list[Secret]:
    """Return the values of these variables, and the passwords within those."""
    found = []
    for name in names:
        value = os.environ.get(name, "")
        shortest = _SHORTEST if is_secret_name(name) else _SHORTEST_PASSED
        if len(value) >= shortest and not name.endswith("_VISIBLE_DEVICES"):
            inner = (one.value for one in found_in(value) if len(one.value) >= _SHORTEST)
            found += [Secret(name, text) for text in dict.fromkeys([value, *inner])]
    return found


def first_in(text: str, known: Iterable[Secret], allowed: Collection[str] = ()) -> str | None:
    """Return the name of a secret in the text, `known` or not, that is not allowed, or None."""
    every = [*(one for one in known if one.value in text), *found_in(text)]
    harmless = {one.value for one in every if one.name in allowed}
    return next((one.name for one in every if one.value not in harmless), None)
