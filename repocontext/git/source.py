"""Where a repository comes from, and which of its refs to read."""

import os
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote, urlsplit

_SCP_FORM = re.compile(r"(?P<login>(?:[^@/:]+@)?(?:\[[^\]]+\]|[^@/:]+)):(?!//|:)(?P<path>.+)")
_HOST = re.compile(r"[a-z0-9_][a-z0-9_-]*(\.[a-z0-9_-]+)*|[0-9a-f]*:[0-9a-f:.]+")
_USER = re.compile(r"\w[\w.-]*")
_BAD_REF = re.compile(r"^[-+/.]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|[/.]$|\.lock$")
_FORMS = "Give an https URL, an ssh URL or the absolute path of a local repository."


@dataclass(frozen=True)
class GitSource:
    protocol: Literal["https", "ssh", "file"]
    location: str
    host: str = ""
    port: int = 0


def parse_source(text: str) -> GitSource:
    """Raises ValueError with a message that never repeats the text, which may hold a password."""
    if text.startswith("-") or not text.isprintable():
        raise ValueError("A source cannot start with a hyphen or hold control characters.")
    if text.startswith("file:///"):
        text = unquote(text.removeprefix("file://"))
    if text.startswith("/"):
        return GitSource("file", os.path.realpath(text))
    scp = _SCP_FORM.fullmatch(text)
    try:
        url = urlsplit(f"ssh://{scp['login']}/{scp['path']}" if scp else text)
        host, port = url.hostname or "", url.port
    except ValueError:
        raise ValueError(f"The source is not a valid URL. {_FORMS}") from None
    if url.scheme not in ("https", "ssh") or not _HOST.fullmatch(host) or "\\" in text:
        raise ValueError(_FORMS)
    if url.query or url.fragment or (scp and "@" in scp["path"]):
        raise ValueError("A source URL cannot have a query, a fragment or a password.")
    if url.scheme == "https":
        if "@" in url.netloc:
            raise ValueError("Leave the user and password out of the URL, and use a credential.")
        return GitSource("https", url.geturl(), host, port or 443)
    if url.password is not None or not _USER.fullmatch(url.username or "git"):
        raise ValueError("An ssh URL takes a plain user name and no password.")
    return GitSource("ssh", text, host, port or 22)


def check_ref(ref: str) -> None:
    """An empty ref stands for the source's HEAD."""
    if _BAD_REF.search(ref):
        raise ValueError("A ref is the name of a branch or a tag, or a full commit id.")
