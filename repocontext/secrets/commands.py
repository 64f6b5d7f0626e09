"""Secrets that a command takes as arguments, such as those of `--password` and `curl -u`."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from gateways.core.secret_names import (
    NAME_HINT,
    STRONG_NAME_HINT,
    SUBSTITUTION,
    NameStrength,
    is_plain,
    is_reference,
    is_secret,
    name_strength,
    words_of,
)

# By program, the short options that take a password as the next word or joined to them.
_PASSWORD_OPTIONS = {
    **dict.fromkeys(("login", "sshpass", "useradd", "usermod", "twine", "cqlsh"), ("-p",)),
    **dict.fromkeys(("mongo", "mongosh", "mongodump", "mongorestore", "mongoimport"), ("-p",)),
    **dict.fromkeys(("sqlcmd", "bcp", "zip", "unzip", "ipmitool"), ("-P",)),
    **dict.fromkeys(("mosquitto_pub", "mosquitto_sub"), ("-P",)),
    **dict.fromkeys(("ldapsearch", "ldapadd", "ldapmodify"), ("-w",)),
    **dict.fromkeys(("redis-cli", "valkey-cli"), ("-a",)),
    "nuget": ("-k", "-p"),
    "ssh-keygen": ("-N", "-P"),
    "htpasswd": (),
    **dict.fromkeys(("curl", "http", "https", "lftp", "smbclient"), ()),
}
# By program and subcommand, which of the operands after it is the password.
_PASSWORD_OPERANDS = {
    **{program: {"login": 0} for program in ("vault", "cargo", "wandb")},
    **{program: {"password": 0} for program in ("mysqladmin", "mariadb-admin")},
    "rabbitmqctl": {"add_user": 1, "change_password": 1},
    "openssl": {"passwd": 0},
    "ngrok": {"authtoken": 0},
    "cf": {"auth": 1},
    "net": {"user": 1},
    "mc": {"set": 3},
}
_OPTIONS_WITH_VALUES = {"-salt", "-in", "--registry", "--host", "-address"}
_NO_OPERAND = re.compile(r"\d?[<>#]|/[a-z]+(?::|$)|[a-z_]+=[^=]")
# Their arguments name files and packages, so that `find /etc/mysql -print` runs no mysql.
_TAKE_NO_CREDENTIALS = {"find", "install", "mkdir", "cp", "chown", "date", "sort", "apt-get", "apk"}
_NO_PASSWORD = re.compile(r"[*!]+|(?:[\d.]+:)?\d{2,5}:\d{2,5}(?:/\w+)?")  # a locked account, ports
_JOINED_PASSWORD = re.compile(r"(?:mysql|mariadb)[\w-]*|7z[ar]?")  # a lone -p asks for it
_RUNS_AS_USER = re.compile(r"docker|docker-compose|podman|nerdctl|buildah|chroot|python[\d.]*")
_USER_OPTION = re.compile(r"--(?:proxy-)?user(?:=|$)|-[sSfLkvigGIOJ#]*[uU]")
_USER_SEPARATORS = {"lftp": ",", "smbclient": "%"}
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_TAKES_NO_VALUE = re.compile(r"^(?:no|disabled?|enable|with|without|ask|skip|use|allow)\b|stdin$")
_SETTERS = {"set", "config", "setx", "setenv"}
_READS_SECRET = re.compile(
    r"(?:^|bin/| )(?:ch|smb|vnc)?passwd(?: |$)|--[\w-]{0,30}(?:password|token)-stdin|--with-token"
    r"|--passphrase-fd|sudo -S"
)
_ECHO_TO_FILE = re.compile(r"(?:echo(?: -n)?|printf(?: %s)?) ([^\s\[>]++) >>? ?(\S++)")

# A line without this, or a secret option, has no such arguments. It suits RE2 and `re` alike.
COMMAND_HINT = (
    rf"""(?:^|[\s"'])(?:-[\w.-]*{NAME_HINT}|-[sSfLkvigGIOJ#]*[uU]|--(?:proxy-)?user)|passwd"""
    rf"|sudo -S|\b(?:echo|printf) [^\n]*>[^\n]*{STRONG_NAME_HINT}"
    rf"|\b(?:{'|'.join(_PASSWORD_OPERANDS)}) [^\n]*(?:login|pass|user|auth|set)"
    rf"|\b(?:{'|'.join(_PASSWORD_OPTIONS)}|mysql|mariadb|7z)[^\n]*[\s\"']-|pass:"
    rf"|\b(?:{'|'.join(sorted(_SETTERS))}) [^\n]*{NAME_HINT}"
)

_QUOTED = r"""\\"(?:[^"\\\n]|\\[^"\n])*+\\"|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_TOKEN = re.compile(
    rf"""(?P<operator>[|;&\n()`]+)|\[?(?P<item>{_QUOTED})(?=[,\]}}])"""
    rf"""|(?P<word>(?:{_QUOTED}|(?!`)(?:{SUBSTITUTION})|\\.|[^\s|;&()`,\[]|(?<=\S)[,\[](?![\s"]))++"""
    r"""|\[redacted\])""",
    re.ASCII,
)
_NESTED = re.compile(rf"{_QUOTED}|\$\(.*\)")
_MAX_DEPTH = 4


class Argument(NamedTuple):
    """The word at `position` is a secret from `offset` on."""

    position: int
    offset: int
    certain: bool = True  # prose such as "the --token option" looks like the uncertain ones


class Span(NamedTuple):
    start: int
    end: int
    certain: bool = True


def in_arguments(words: Sequence[str]) -> Iterator[Argument]:
    """The secrets among the words of one command, which have no quotes around them."""
    for found in _candidates(words):
        if found.position < len(words):
            value = _unquoted(words[found.position][found.offset :])
            if not is_reference(value) and not _NO_PASSWORD.fullmatch(value):
                yield found


def _candidates(words: Sequence[str]) -> Iterator[Argument]:
    if words and words[0] in _TAKE_NO_CREDENTIALS and "-exec" not in words:
        return
    yield from _written_to_secret_file(words)
    program, is_setting = "", False
    for index, word in enumerate(words):
        following = words[index + 1] if index + 1 < len(words) else ""
        name = word.rpartition("/")[2].lower().strip("${}").removesuffix(".exe")
        if word.startswith("-"):
            yield from _of_option(program, index, word, following)
            if program == "htpasswd" and re.fullmatch(r"-\w*b\w*", word):
                yield Argument(len(words) - 1, 0)
                program = ""
            elif program == "sshpass" and word.startswith("-p"):
                program = ""  # the options that follow are those of the program it runs
        elif word.startswith("pass:"):
            yield Argument(index, len("pass:"))
        elif word in _PASSWORD_OPERANDS.get(program, ()):
            yield from _operand(words, index + 1, _PASSWORD_OPERANDS[program][word])
        elif is_setting and "=" not in word and _is_value_of(word, following):
            yield Argument(index + 1, 0, certain=False)
        elif name in _PASSWORD_OPTIONS or _JOINED_PASSWORD.fullmatch(name):
            # In `docker run --name mongo -p 1:1` it is no program.
            program = program if index and words[index - 1] == "--name" else name
        elif name in _PASSWORD_OPERANDS or _RUNS_AS_USER.fullmatch(name):
            program = name
        is_setting = word in _SETTERS or (is_setting and word.startswith("-"))


def _operand(words: Sequence[str], start: int, number: int) -> Iterator[Argument]:
    nearby = range(start, min(start + 8, len(words)))
    operands = [
        at
        for at in takewhile(lambda at: not _NO_OPERAND.match(words[at]), nearby)
        if not words[at].startswith("-") and words[at - 1] not in _OPTIONS_WITH_VALUES
    ]
    if number < len(operands):
        yield Argument(operands[number], 0, certain=False)


def _written_to_secret_file(words: Sequence[str]) -> Iterator[Argument]:
    if not (echo := _ECHO_TO_FILE.fullmatch(" ".join(words))):
        return
    value, file = echo[1], echo[2].rpartition("/")[2]
    if value not in words:  # it is a part of a quoted text
        return
    if file == ".pgpass":
        yield Argument(words.index(value), value.rfind(":") + 1)
    elif name_strength(file) is NameStrength.ENDS and not re.search(r":|=[^=]", value):
        yield Argument(words.index(value), 0, certain=False)


def _of_option(program: str, index: int, option: str, following: str) -> Iterator[Argument]:
    if option in (options := _PASSWORD_OPTIONS.get(program, ())):
        yield Argument(index + 1, 0)
    elif option[:2] in options or (option[:2] == "-p" and _JOINED_PASSWORD.fullmatch(program)):
        yield Argument(index, 2)
    elif program == "curl" and option in ("-b", "--cookie") and "=" in following:
        yield Argument(index + 1, following.index("=") + 1)
    elif program in ("http", "https") and option == "-a" and ":" in following:
        yield Argument(index + 1, following.index(":") + 1)
    elif (user := _USER_OPTION.match(option)) and not _RUNS_AS_USER.fullmatch(program):
        at, word, offset = (
            (index, option, user.end()) if option[user.end() :] else (index + 1, following, 0)
        )
        account, colon, password = word[offset:].partition(_USER_SEPARATORS.get(program, ":"))
        if password.startswith("//"):
            return  # pip install -U https://...
        if colon and not password and not is_plain(account):
            yield Argument(at, offset)  # a key in place of the user's name
        elif colon and (program == "curl" or not (password == account or password.isdecimal())):
            yield Argument(at, offset + len(account) + 1)
    elif _takes_value(option) and _is_value_of(option, following):
        yield Argument(index + 1, 0, certain=False)


def _takes_value(option: str) -> bool:
    return bool(_OPTION.fullmatch(option)) and not _TAKES_NO_VALUE.search(words_of(option))


def _is_value_of(name: str, word: str) -> bool:
    return not re.match(r"[-<>]|\d>|(?:id|type)=|pass:|env:|file:", word) and is_secret(name, word)


def in_script(text: str, start: int, end: int, depth: int = 0) -> Iterator[Span]:
    """The secret arguments of a piece of shell text, and of the commands that it quotes."""
    words: list[Span] = []
    echoed: Span | None = None
    for token in (*_TOKEN.finditer(text, start, end), None):
        if token and not token["operator"]:
            first, last = token.span(token.lastgroup or 0)
            words.append(_inside_quotes(text, first, last))
            if depth < _MAX_DEPTH and " " in token[0]:
                for nested in _NESTED.finditer(text, first, last):
                    inner = _inside_quotes(text, *nested.span())
                    skipped = 2 * nested[0].startswith("$(")
                    yield from in_script(text, inner.start + skipped, inner.end, depth + 1)
            continue
        argv = [text[word.start : word.end] for word in words]
        for index, offset, certain in in_arguments(argv):
            first, last, _ = _inside_quotes(text, words[index].start + offset, words[index].end)
            # In --user="a:b" the closing quote belongs to an opening one before the secret.
            if text[last - 1] in "\"'" and text.count(text[last - 1], first, last) == 1:
                last -= text[last - 1] in argv[index][:offset]
            yield Span(first, last, certain)
        echoed = _here_string(text, words) or echoed
        if echoed and _READS_SECRET.search(" ".join(argv)):
            first = echoed.start
            if any(word.endswith("chpasswd") for word in argv):
                first = max(first, text.find(":", first, echoed.end) + 1)
            if not is_reference(text[first : echoed.end]):
                yield Span(first, echoed.end)
        is_piped = token is not None and token["operator"] == "|"
        echoed = words[-1] if is_piped and {"echo", "printf"} & set(argv[:-1]) else None
        words = []


def _here_string(text: str, words: list[Span]) -> Span | None:
    for word, following in zip(words, [*words[1:], None], strict=False):
        if text.startswith("<<<", word.start):
            is_joined = word.end > word.start + 3
            return _inside_quotes(text, word.start + 3, word.end) if is_joined else following
    return None


def _inside_quotes(text: str, start: int, end: int) -> Span:
    for quote in ('\\"', '"', "'"):
        size = len(quote)
        if (
            end - start >= 2 * size
            and text.startswith(quote, start)
            and text.endswith(quote, start, end)
        ):
            return Span(start + size, end - size)
    return Span(start, end)


def _unquoted(word: str) -> str:
    start, end, _ = _inside_quotes(word, 0, len(word))
    return word[start:end]
