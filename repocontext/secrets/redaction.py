"""Finding secrets in a repository's text, and keeping them out of everything we store.

`find_secrets` is strict, because each finding raises a flag. `redact` is broad, because hiding
a harmless value in a command line costs little. Patterns are RE2 or cannot backtrack, so no file
can make them slow. Raise `manifest.REDACTION_VERSION` with any change to the rules.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gateways.core.secret_names import (
    KNOWN_TOKEN,
    NAME_HINT,
    PRIVATE_KEY_START,
    STRONG_NAME_HINT,
    NameStrength,
    is_plain,
    is_reference,
    is_secret,
    name_strength,
)
from repocontext.secrets.assignments import AFTER_NAME, Assignment, assignments
from repocontext.secrets.commands import COMMAND_HINT, Span, in_arguments, in_script
from repocontext.secrets.known_values import (
    NONE_KNOWN,
    REDACTED,
    KnownSecrets,
    compile_re2,
    is_distinctive,
)
from repocontext.secrets.phrases import PHRASE_HINT, in_phrases

_BETWEEN_LINES = r"""(?:\\[rn]|[\s"'+,\\])"""
_PRIVATE_KEY = compile_re2(
    rf"{PRIVATE_KEY_START}(?:{_BETWEEN_LINES}|[A-Z][\w-]+: [^\n]*\n)*[A-Za-z0-9+/=]{{8}}"
    rf"(?:[A-Za-z0-9+/=]|{_BETWEEN_LINES})*(?:-----END [A-Z0-9 ]*-----)?"
)
_KNOWN_TOKEN = compile_re2(rf"\b(?:{KNOWN_TOKEN})")
_URL_PASSWORD = compile_re2(
    r"""://(?:[^\s/:"'`]*:([^\s/"'`]+)|[\w.-]*:([^\s@,"'`]+))@(sha256:|[\w\[${])"""
)
_PORT_AND_PATH = re.compile(r"(?:\d*|[$%{<:].*?)[/?]")
_URL_USER = compile_re2(r"""(?:https?|nats)://([\w.~%-]{8,})(?::|:x-oauth-basic)?@[\w\[${]""")
_NAMES_IN_CODE = compile_re2(rf"[\w-]*{STRONG_NAME_HINT}[\w-]*{AFTER_NAME}")
_NAMES = compile_re2(rf"[\w.-]*{NAME_HINT}[\w.-]*{AFTER_NAME}")
_SPACED_ENV = compile_re2(rf"""(?m)^[ \t]*(?i:ENV)[ \t]+(\w*{NAME_HINT}\w*)[ \t]+["']?([^\s"']+)""")
_COMMAND_HINT = compile_re2(f"(?m){COMMAND_HINT}")
_HINT = compile_re2(rf"(?m){NAME_HINT}|://[^\s]*@|{KNOWN_TOKEN}|{COMMAND_HINT}|{PHRASE_HINT}")

_PLAINLY_SECRET = re.compile(
    r"(?i)(?:password|passwd|passphrase|secret|token|(?:api|private|secret|access)[_-]?key)$"
)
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


class Secret(NamedTuple):
    rule: str
    start: int
    end: int


def takes_bare_values(path: str) -> bool:
    """In settings files and scripts `token = abc` gives a value. In code it names a variable."""
    return not path.lower().endswith(_CODE_ENDINGS)


def find_secrets(content: bytes, *, bare_values: bool) -> list[Secret]:
    if not _HINT.search(content):
        return []
    text = content.decode("latin-1")  # so that a place in it is the same place in the bytes
    found = [Secret("private_key", *match.span()) for match in _PRIVATE_KEY.finditer(content)]
    found += [
        Secret("token", *match.span())
        for match in _KNOWN_TOKEN.finditer(content)
        if b"xxxxxxxx" not in match[0].lower()
    ]
    found += [
        Secret("url_password", start, end)
        for start, end in _in_urls(content)
        if not _PLACEHOLDER.search(text[start:end])
    ]
    found += [
        Secret("secret_name", one.start, one.end)
        for one in _in_assignments(content, text, _NAMES if bare_values else _NAMES_IN_CODE)
        if _looks_secret(one, text[one.start : one.end], bare_values=bare_values)
    ]
    found += [
        Secret("command", start, end)
        for start, end, certain in _in_commands(content, text)
        if _could_be_real(text[start:end]) and (certain or _looks_generated(text[start:end]))
    ]
    return found


def redact_file(path: str, text: str, known: KnownSecrets) -> str:
    """A whole file with exactly its findings replaced, so that code in it stays as written."""
    content = text.encode(errors="replace")
    found = find_secrets(content, bare_values=takes_bare_values(path))
    return _replace(content, known.spans(content) + [(one.start, one.end) for one in found])


def redact(text: str, known: KnownSecrets = NONE_KNOWN) -> str:
    content = text.encode(errors="replace")
    return _replace(content, known.spans(content) + _suspect_spans(content))


def redact_setting(name: str, value: str) -> str:
    return REDACTED if is_secret(name, value) else redact(value)


def suspected_secrets(text: str) -> list[str]:
    """The values that `redact` hides by its rules."""
    content = text.encode(errors="replace")
    return [content[start:end].decode(errors="replace") for start, end in _suspect_spans(content)]


def _suspect_spans(content: bytes) -> list[tuple[int, int]]:
    if not _HINT.search(content):
        return []
    text = content.decode("latin-1")
    spans = [(secret.start, secret.end) for secret in find_secrets(content, bare_values=True)]
    spans += _in_urls(content)
    spans += [(one.start, one.end) for one in _in_commands(content, text)]
    spans += [
        (one.start, one.end)
        for one in _in_assignments(content, text, _NAMES)
        if one.form != "spaced" and not (one.form == "line" and _is_code(text[one.start : one.end]))
    ]
    return spans


def distinctive_secrets(path: str, content: bytes) -> set[str]:
    values: list[str] = []
    for rule, start, end in find_secrets(content, bare_values=takes_bare_values(path)):
        value = content[start:end].decode(errors="replace")
        # A key may be repeated without its header, or with other line ends.
        values += _KEY_LINE.findall(value.replace("\\n", " ")) if rule == "private_key" else [value]
    return set(filter(is_distinctive, values))


def redact_data(data: Any, known: KnownSecrets = NONE_KNOWN) -> Any:
    """Redact every string in JSON-like data, and the `known` values wherever they turn up."""
    if isinstance(data, str):
        return redact(data, known)
    if isinstance(data, dict):
        # A member that is one word is a name or a state, on which other facts depend.
        return {
            key: value if _is_name(key, value) else redact_data(value, known)
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return [redact_data(item, known) for item in redact_arguments(data)]
    return data


def redact_arguments(items: Sequence[Any]) -> list[Any]:
    """Redact the items that are secret by their position, as after `--password` in an argv."""
    hidden = list(items)
    if len(items) > 1 and all(isinstance(item, str) for item in items):
        for position, offset, _ in in_arguments(items):
            hidden[position] = hidden[position][:offset] + REDACTED
    return hidden


def _is_name(key: str, value: object) -> bool:
    is_word = isinstance(value, str) and re.fullmatch(r"[a-z_-]{,15}", value)
    return bool(is_word) and key not in ("value", "command")


def _in_urls(content: bytes) -> Iterator[tuple[int, int]]:
    for match in _URL_PASSWORD.finditer(content):
        group = 1 if match[1] else 2  # the second has a slash that was not escaped
        password = match[group].decode(errors="replace")
        is_address = match[3] == b"sha256:" or (group == 2 and _PORT_AND_PATH.match(password))
        if not is_address and not is_reference(password):
            yield match.span(group)
    for match in _URL_USER.finditer(content):
        if not is_plain(match[1].decode()):
            yield match.span(1)


def _in_assignments(content: bytes, text: str, names: Any) -> Iterator[Assignment]:
    yield from assignments(text, (match.start() for match in names.finditer(content)))
    for match in _SPACED_ENV.finditer(content) if names is _NAMES else ():
        name, value = (part.decode("latin-1") for part in match.groups())
        if is_secret(name, value):
            yield Assignment(name, match.start(2), match.end(2), "spaced")


def _in_commands(content: bytes, text: str) -> Iterator[Span]:
    yield from in_phrases(content)
    joined = text.replace("\\\r\n", "   ").replace("\\\n", "  ")
    lines, position = joined.encode("latin-1"), 0
    while position < len(lines) and (hint := _COMMAND_HINT.search(lines, position)):
        start = joined.rfind("\n", 0, hint.end() - 1) + 1
        position = joined.find("\n", hint.end()) + 1 or len(joined)
        yield from in_script(joined, start, position)


def _is_code(value: str) -> bool:
    return bool(re.search(r"\w[(\[]|^[|>{\[]", value))


def _could_be_real(value: str) -> bool:
    return len(value) >= 6 and value.isascii() and not _PLACEHOLDER.search(value)


def _looks_generated(value: str) -> bool:
    is_mixed = re.search(r"\d", value) and not re.search(
        r"[(\[\]):,\\`]|^[a-z]+_\w+$|^[a-z_]+\.", value
    )
    return bool(is_mixed) and not is_plain(value)


def _looks_secret(assignment: Assignment, value: str, *, bare_values: bool) -> bool:
    name, form = assignment.name, assignment.form
    if not _could_be_real(value):
        return False
    if form != "quoted" and not bare_values and not (form != "spaced" and _looks_generated(value)):
        return False  # in code, it is an expression
    is_variable = name.isupper() and form != "quoted"
    if not (is_variable or _PLAINLY_SECRET.search(name) or _looks_generated(value)):
        return False  # passwordLabel = "Password", credentials: "include"
    if form == "spaced" and name_strength(name) is NameStrength.HINT:
        return False  # prose, such as "Release key: ..."
    name_letters, letters = (re.sub(r"[\W_]", "", text).lower() for text in (name, value))
    if letters in name_letters:
        return False  # ACCESS_TOKEN = "access_token" is a field's name
    is_token = name_letters.endswith(("token", "tokens"))
    if re.fullmatch(r"[A-Za-z_]+(?:[.:-][A-Za-z_]+)+|[a-z]+(?:_[a-z]+)+", value):
        return not ("." in value or name_strength(value) is NameStrength.ENDS or is_token)
    # Parsers have tokens too, but theirs are words or punctuation.
    return not is_token or len(letters) >= 16 or not letters.isalpha()


def _replace(content: bytes, spans: Iterable[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += [content[position:start], REDACTED.encode()]
        position = max(position, end)
    return b"".join([*pieces, content[position:]]).decode(errors="replace")
