"""Takes the secrets out of a URL, and puts them back for a request.

A secret query parameter leaves the URL. Any other secret leaves a `{placeholder}` behind.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from yarl import URL

URL_PARTS = re.compile(r"([^/?#]*(?://[^/?#]*)?)([^?#]*)\??([^#]*)")
PLACEHOLDER_NAME = r"[A-Za-z0-9_]{1,64}"
PLACEHOLDER = re.compile(rf"\{{({PLACEHOLDER_NAME})\}}")
MAX_NAME_LENGTH = 128
MAX_QUERY_SECRETS = 16
# Servers call their secrets anything, so a parameter is one unless it is plainly a setting.
SETTING_NAME = re.compile(
    r"(api|protocol)?[-_]?version|(exclude|include)?[-_]?tool(set)?s|features|format|lang(uage)?"
    r"|locale|mode|profile|region|transport([-_]?type)?"
    r"|(env(ironment)?|org(anization)?|project|team|tenant|workspace)([-_]?(id|name|ref))?",
    re.IGNORECASE,
)
SETTING_VALUE = re.compile(
    r"(?:(?:^|,|%2C)(?:"  # a list of
    r"[A-Z]?[a-z]{1,12}(?:[-_][a-z]{1,12})?"  # words,
    r"|v?\d{1,5}(?:\.\d{1,2}){0,2}|\d{4}-\d\d-\d\d"  # numbers, versions or dates
    r"))+"
)
SWITCH = re.compile(r"true|false|yes|no|on|off|\d{1,3}|\d\.\d", re.IGNORECASE)
SECRET_NAME = re.compile("auth|code|cred|key|pass|pin|pw|secret|sig|token", re.IGNORECASE)
# Names under which even a plain word may be a secret.
SUSPECT_NAME = re.compile("^.?$|access|bearer|hash|jwt|licen|otp|sess|sid|ticket", re.IGNORECASE)
FLAG = re.compile(r"[a-z]{0,12}([-_A-Z][a-z]{1,12}){0,3}")
RANDOM_TEXT = re.compile(
    r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}"  # letters and digits, unbroken
    r"|(?=[\w-]*\d)(?=[\w-]*[a-z][A-Z])[\w-]{20}"  # base64url
    r"|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
)
GATEWAY_ID = re.compile("gw_[0-9a-f]{32}")


class SplitUrl(NamedTuple):
    url: str
    query: dict[str, str]  # decoded
    placeholders: dict[str, str]  # as they were written


def split_secrets(url: str, known: Collection[str] = ()) -> SplitUrl:
    """`known` are texts that are secret whatever they look like. A fragment is never sent."""
    origin, path, query = parts_of(url)
    known = {piece.strip("/") for secret in known for piece in re.split("[?&#]", secret)} - {""}
    names = (f"secret{number if number > 1 else ''}" for number in count(1))
    placeholders: dict[str, str] = {}

    def replaced(secret: str) -> str:
        name = next(name for name in names if f"{{{name}}}" not in url)
        placeholders[name] = secret
        return f"{{{name}}}"

    def segment(found: re.Match[str]) -> str:
        text = found[0]
        is_secret = any(secret in text for secret in known) or looks_random(text)
        return replaced(text) if is_secret else text

    # A known secret may span several segments.
    longest_first = map(re.escape, sorted(known, key=len, reverse=True))
    path = re.sub(f"(?:{'|'.join([*longest_first, '[^/]'])})+", segment, path)
    pairs = query.split("&")
    secret_pairs = [pair for pair in pairs if is_secret_parameter(pair, known)]
    public_pairs = [pair for pair in pairs if pair not in secret_pairs]
    parameters = named_parameters(secret_pairs, public_pairs, known)
    if parameters is None:
        query, parameters = replaced(query), {}
    else:
        query = "&".join(public_pairs)
    return SplitUrl(joined(origin + path, query), parameters, placeholders)


def with_secrets(url: str, query: Mapping[str, str], placeholders: Mapping[str, str]) -> str:
    if not (query or placeholders):
        return url
    origin, *rest = parts_of(url)
    path, public = (
        PLACEHOLDER.sub(lambda found: placeholders.get(found[1], found[0]), part) for part in rest
    )
    return joined(origin + path, public, *encoded_pairs(query))


def with_missing_parameters(url: URL, query: Mapping[str, str]) -> URL:
    """For an address that the server announced, which may or may not repeat them."""
    missing = {name: value for name, value in query.items() if name not in url.query}
    if not missing:
        return url
    return URL(joined(str(url.with_query(None)), *encoded_pairs(missing), url.raw_query_string))


def placeholders_in(url: str) -> list[str]:
    return PLACEHOLDER.findall("?".join(parts_of(url)[1:]))


def encodings_of(query: Mapping[str, str], placeholders: Mapping[str, str]) -> set[str]:
    """The ways in which a server might repeat these secrets, encoded or not."""
    values = {*query.values(), *placeholders.values(), *map(unquote, placeholders.values())}
    for text in placeholders.values():  # one may stand for a whole query
        pairs = filter(is_secret_parameter, text.split("&"))
        values |= {unquote_plus(pair.partition("=")[2]) for pair in pairs}
    found = set(values)
    for value in values:
        as_sent = URL(f"?{encoded(value)}").raw_query_string
        found |= {as_sent, encoded(value), quote_plus(value), quote(value), quote(value, safe="")}
    return found - {""}


def parts_of(url: str) -> tuple[str, str, str]:
    """Its origin, path and query, exactly as written. It need not be valid."""
    found = URL_PARTS.match(url)
    assert found  # every part may be empty
    return found[1], found[2], found[3]


def joined(address: str, *query_parts: str) -> str:
    query = "&".join(filter(None, query_parts))
    return f"{address}?{query}" if query else address


def encoded(text: str) -> str:
    return quote_plus(text, safe="=")


def encoded_pairs(query: Mapping[str, str]) -> Iterator[str]:
    return (f"{quote_plus(name)}={encoded(value)}" for name, value in query.items())


def looks_random(text: str) -> bool:
    return bool(RANDOM_TEXT.search(PLACEHOLDER.sub("", text))) and not GATEWAY_ID.fullmatch(text)


def is_secret_parameter(pair: str, known: Collection[str] = ()) -> bool:
    name, _, value = pair.partition("=")
    if any(secret in pair for secret in known) or looks_random(name):
        return True
    if PLACEHOLDER.fullmatch(value or name):
        return False
    if not value:
        return not FLAG.fullmatch(name)
    if SETTING_NAME.fullmatch(name):
        return False
    if SECRET_NAME.search(pair):
        return True
    is_plain = SETTING_VALUE.fullmatch(value) and not SUSPECT_NAME.search(name)
    return not (is_plain or SWITCH.fullmatch(value))


def named_parameters(
    secret_pairs: list[str], public_pairs: list[str], known: Collection[str]
) -> dict[str, str] | None:
    """None unless each has a harmless name of its own, and text for a value."""
    taken = {unquote_plus(pair.partition("=")[0]) for pair in public_pairs}
    parameters: dict[str, str] = {}
    for pair in secret_pairs:
        name, value = map(unquote_plus, pair.partition("=")[::2])
        is_text = (name + value).isprintable() and "\N{REPLACEMENT CHARACTER}" not in name + value
        is_harmless = not (looks_random(name) or any(secret in name for secret in known))
        is_named = name.strip() and len(name) <= MAX_NAME_LENGTH and name not in taken
        if not (is_text and is_harmless and is_named and value.strip("=")):
            return None
        taken.add(name)
        parameters[name] = value
    return parameters if len(parameters) <= MAX_QUERY_SECRETS else None
