"""Finding secrets in a repository's text, and keeping them out of everything we store.

`find_secrets` is picky, because each finding raises a flag. `redact` is generous, because hiding
a harmless value in a command line costs little. Patterns are RE2, so no file can make them slow.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import re2

REDACTED = "[redacted]"
VERSION = 3  # part of every probe's cache key: raise it with any change to the rules

_NAME = r"(?i:password|passwd|secret|token|(?:api|private|secret|access)[_-]?key)"
# Too loose to raise a flag, but hidden: DB_PASS, -storepass, --requirepass, PASSPHRASE.
_LOOSE_NAME = rf"(?:{_NAME}|(?i:(?:[_.-]|store|key|require)pass|passphrase|_pwd))"
_TOKEN = "|".join(
    [
        r"gh[pousr]_[A-Za-z0-9]{30,}",
        r"github_pat_\w{22,}",
        r"gl(?:pat|dt|rt|ptt)-[\w-]{20,}",
        r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",
        r"xox[abeprs]-\d[A-Za-z0-9-]{9,}",
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
        r"sk-(?:ant|proj|svcacct)-[\w-]{20,}",
        r"sk-[A-Za-z0-9]{40,}",
        r"AIza[\w-]{35}",
        r"(?:npm|hf)_[A-Za-z0-9]{34,}",
        r"pypi-AgE[\w-]{30,}",
        r"dckr_pat_[\w-]{20,}",
        r"SG\.[\w-]{20,}\.[\w-]{20,}",
        r"iris_[0-9a-f]{32}\.[\w-]{16,}",
    ]
)
_KEY_START = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_BETWEEN_LINES = r"""(?:\\[rn]|[\s"'+,\\])"""
_QUOTED = r""""((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'"""


def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # any bytes, valid UTF-8 or not
    options.max_mem = 64 * 2**20
    return re2.compile(pattern.encode(), options)


_PRIVATE_KEY = _compile(
    rf"{_KEY_START}(?:{_BETWEEN_LINES}|[A-Z][\w-]+: [^\n]*\n)*[A-Za-z0-9+/=]{{8}}"
    rf"(?:[A-Za-z0-9+/=]|{_BETWEEN_LINES})*(?:-----END [A-Z0-9 ]*-----)?"
)
_KNOWN_TOKEN = _compile(rf"\b(?:{_TOKEN})")
_URL_PASSWORD = _compile(r"""://[^\s/:@"'`]*:([^\s/"'`]+)@[\w\[${]""")
_QUOTED_LITERAL = _compile(
    rf"""([\w-]*{_NAME})["']?\]?(?: *: *&?\w+)?[ \t]*(?::=|=>|=|:)[ \t]*[bru]?(?:{_QUOTED})"""
)
_BARE_LITERAL = _compile(
    rf"""(?m)([\w-]*{_NAME})(?:=([^\s"'`=;&][^\s"'`;&]*)"""
    r"""|[ \t]*[:=][ \t]+([^\s"'`]+)[ \t]*(?:[ \t]#.*)?\r?$)"""
    rf"""|^[ \t]*(?i:ENV)[ \t]+(\w*{_NAME})[ \t]+["']?([^\s"']+)"""
)
_IN_COMMANDS = _compile(
    rf"""(?:{_LOOSE_NAME}=|(?:^|\s)--?[\w-]*{_LOOSE_NAME} +|(?i:config +set) +\S*{_NAME} +"""
    r"""|\b(?:mysql|mariadb)[\w-]*(?: [^\n|;&]*?)?? -p|\b(?:sshpass|login)(?: [^\n|;&]*?)?? -p +)"""
    rf"""(?:{_QUOTED}|([^\s"'=;&|<>-][^\s"';&|]*))"""
    rf"""|(?i:authorization: *(?:bearer|basic|token)|-{_NAME}:) +([^\s"']+)"""
    r"""|\bcurl\b[^\n|;&]* (?:-u|--user)[ =]?["']?[^\s:"']+:([^\s"']+)"""
    r"""|\becho +["']?[^\s:"']+:([^\s"'|]+)["']? *\| *(?:sudo +)?chpasswd"""
)
_HINT = rf"{_NAME}|://[^\s/]*@|PRIVATE KEY|{_TOKEN}"
_FILE_HINT = _compile(_HINT)
_TEXT_HINT = _compile(rf"{_HINT}|{_LOOSE_NAME}|(?i:authorization)|curl| -p")

_SECRET_NAME = re.compile(rf"{_LOOSE_NAME}$")
_SECRET_OPTION = re.compile(rf"--?[\w-]*{_LOOSE_NAME}")
_REFERENCE = re.compile(r""""?(?:\$\w+|\$\{\w+\}|\$\{\{.*|\$\(.*|\[redacted\])?"?|''""")
_PLACEHOLDER = re.compile(
    r"^[$<{\[(%*@!&|>~^/\\.#:]|\$[{(]|\{\{|\{\w*\}|%[s(]|\.\.\.|\w\(|://|\s|[,(\[{]$|^[A-Z]+(_[A-Z]+)+$"
    r"|^v?\d+\.[\dx]+(\.|$)|^(.)\3+$"
    r"|(?i:xxxx|^your|change[_-]?(me|this|it)|placeholder|replace|redacted|^(workspace|npm|catalog):"
    r"|^(example|dummy|sample|fake|test|my|some|the|new|old)?[_-]?"
    r"(pass|password|passwd|pwd|pw|secret|token|key|api[_-]?key|value|string|bar)?$"
    r"|^(true|false|null|none|required|optional|inherit|undefined|default|string[!;])$)"
)
_CODE_ENDINGS = tuple(
    f".{ending}"
    for ending in re.findall(
        r"\w+",
        "py pyi ipynb js jsx mjs cjs ts tsx mts cts vue svelte go java kt kts scala groovy gradle "
        "rs rb php c h cc cpp hpp cs swift dart ex exs lua pl tf toml json lock html css sql proto",
    )
)
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{16,}")
# These keep a pattern of literals within RE2's memory. A longer value is hidden piece by piece.
_FORMS_IN_A_PATTERN = 2000
_LONGEST_FORM = 256


class Secret(NamedTuple):
    rule: str
    start: int
    end: int


class KnownSecrets:
    """Values to hide wherever they turn up: as they are, or escaped for a URL or for JSON."""

    def __init__(self, values: Iterable[str] = (), *others: "KnownSecrets") -> None:
        forms = {piece for value in values for piece in _forms(value) if is_distinctive(piece)}
        literals = [re.escape(form) for form in sorted(forms, key=lambda form: (-len(form), form))]
        self._patterns: list[Any] = [pattern for other in others for pattern in other._patterns]
        for start in range(0, len(literals), _FORMS_IN_A_PATTERN):
            self._patterns.append(_compile("|".join(literals[start : start + _FORMS_IN_A_PATTERN])))

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def found_in(self, content: bytes) -> set[str]:
        return {content[start:end].decode() for start, end in self.spans(content)}

    def spans(self, content: bytes) -> list[tuple[int, int]]:
        return [match.span() for pattern in self._patterns for match in pattern.finditer(content)]


NONE_KNOWN = KnownSecrets()


def _forms(value: str) -> Iterator[str]:
    for form in {value, unquote(value), quote(value, safe="", errors="replace")}:
        # Twice, since stored JSON is searched as it is, and may quote a JSON file.
        for written in {form, _escaped(form), _escaped(_escaped(form))}:
            for start in range(0, len(written), _LONGEST_FORM):
                yield written[start : start + _LONGEST_FORM]


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def takes_bare_values(path: str) -> bool:
    """In settings files and scripts `token = abc` gives a value. In code it names a variable."""
    return not path.lower().endswith(_CODE_ENDINGS)


def find_secrets(content: bytes, *, bare_values: bool) -> list[Secret]:
    if not _FILE_HINT.search(content):
        return []
    found = [Secret("private_key", *match.span()) for match in _PRIVATE_KEY.finditer(content)]
    found += [
        Secret("token", *match.span())
        for match in _KNOWN_TOKEN.finditer(content)
        if b"xxxxxxxx" not in match[0].lower()
    ]
    found += [
        Secret("url_password", *match.span(1))
        for match in _URL_PASSWORD.finditer(content)
        if not _PLACEHOLDER.search(match[1].decode(errors="replace"))
    ]
    found += _named_literals(_QUOTED_LITERAL, content)
    if bare_values:
        found += _named_literals(_BARE_LITERAL, content)
    return found


def redact_file(path: str, text: str, known: KnownSecrets) -> str:
    """A whole file with exactly its findings replaced, so that code in it stays as written."""
    content = text.encode(errors="replace")
    found = find_secrets(content, bare_values=takes_bare_values(path))
    return _replace(content, known.spans(content) + [(one.start, one.end) for one in found])


def redact(text: str, known: KnownSecrets = NONE_KNOWN) -> str:
    content = text.encode(errors="replace")
    spans = known.spans(content)
    if not _TEXT_HINT.search(content):
        return _replace(content, spans)
    spans += [(secret.start, secret.end) for secret in find_secrets(content, bare_values=True)]
    for pattern in (_IN_COMMANDS, _URL_PASSWORD):
        values = (match.span(match.lastindex) for match in pattern.finditer(content))
        spans += [(a, b) for a, b in values if not is_reference(content[a:b].decode())]
    return _replace(content, spans)


def is_reference(value: str) -> bool:
    """Whether a value is empty or only says where the real one is, like `$TOKEN`."""
    return bool(_REFERENCE.fullmatch(value))


def distinctive_secrets(path: str, content: bytes) -> set[str]:
    values: list[str] = []
    for rule, start, end in find_secrets(content, bare_values=takes_bare_values(path)):
        value = content[start:end].decode(errors="replace")
        # A key may be repeated without its header, or with other line ends.
        values += _KEY_LINE.findall(value.replace("\\n", " ")) if rule == "private_key" else [value]
    return set(filter(is_distinctive, values))


def is_distinctive(secret: str) -> bool:
    """Whether a value could not also be an ordinary word, such as `postgres`, or a path."""
    return not re.fullmatch(r"[a-z_-]{,15}|.{,6}|\.?/.*", secret)


def redact_data(data: Any, known: KnownSecrets = NONE_KNOWN) -> Any:
    """Redact every string in JSON-like data, and the `known` values wherever they turn up."""
    if isinstance(data, str):
        return redact(data, known)
    if isinstance(data, dict):
        return {key: redact_data(value, known) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [
            REDACTED if _is_option_value(before, item) else redact_data(item, known)
            for before, item in zip([None, *data], data, strict=False)
        ]
    return data


def _is_option_value(option: object, value: object) -> bool:
    if not (isinstance(option, str) and isinstance(value, str)):
        return False
    return bool(_SECRET_OPTION.fullmatch(option)) and not (value[:1] == "-" or is_reference(value))


def _named_literals(pattern: Any, content: bytes) -> Iterator[Secret]:
    for match in pattern.finditer(content):
        name, value = (part.decode(errors="replace") for part in match.groups() if part is not None)
        if _looks_secret(name, value):
            yield Secret("secret_name", *match.span(match.lastindex))


def _looks_secret(name: str, value: str) -> bool:
    if len(value) < 6 or not value.isascii() or _PLACEHOLDER.search(value):
        return False
    name_letters, letters = (re.sub(r"[\W_]", "", text).lower() for text in (name, value))
    if letters in name_letters:
        return False  # ACCESS_TOKEN = "access_token" is a field's name
    if re.fullmatch(r"[A-Za-z_]+(?:[.:-][A-Za-z_]+)+|[a-z]+(?:_[a-z]+)+", value):
        names_a_field = re.search(rf"{_NAME}$|\.", value)
        return not names_a_field and not name_letters.endswith("token")
    # Parsers have tokens too, but theirs are words or punctuation.
    return not name_letters.endswith("token") or len(letters) >= 16 or not letters.isalpha()


def _replace(content: bytes, spans: Iterable[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += [content[position:start], REDACTED.encode()]
        position = max(position, end)
    return b"".join([*pieces, content[position:]]).decode(errors="replace")
