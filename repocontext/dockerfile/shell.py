"""Just enough of the shell's grammar to tell which programs a command line runs."""

import posixpath
import re
from collections.abc import Iterator, Sequence

SHELLS = frozenset({"sh", "bash", "ash", "dash", "zsh"})

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<redirect>\d*[<>]&[\d-]+|(?:\d*|&)>>?[ \t]*[^\s;&|()]+)
      | (?P<operator>&&|\|\||[$<]\(|\|&?|[;&()`\n])
      | (?P<word>(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|\\.|\$(?!\()|[^\s;&|()`\\$])++)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTING = re.compile(r""""((?:[^"\\]|\\.)*+)"|'([^']*+)'|\\(.)""", re.DOTALL)
_HEREDOC = re.compile(r"""(?<!<)<<-?[ \t]*["'\\]?([A-Za-z_]\w*)""")
_ASSIGNMENT = re.compile(r"\w+=")
_KEYWORDS = frozenset({"if", "then", "elif", "else", "do", "while", "until", "!", "{", "time"})
_MAX_DEPTH = 4

# Programs that start another: their options that take a value, and their own operands.
_LAUNCHERS: dict[str, tuple[tuple[str, ...], int]] = {
    "tini": (("-p", "-e"), 0),
    "tini-static": (("-p", "-e"), 0),
    "dumb-init": (("-r", "--rewrite"), 0),
    "env": (("-u", "--unset", "-C", "--chdir"), 0),
    "exec": (("-a",), 0),
    "gosu": ((), 1),
    "su-exec": ((), 1),
    "sudo": (("-u", "-g"), 0),
    "xargs": (("-a", "-n", "-I", "-P", "-d"), 0),
    "timeout": (("-s", "-k"), 1),
    "nice": (("-n",), 0),
    **dict.fromkeys(("busybox", "command", "eatmydata", "nohup"), ((), 0)),
}

Command = list[str]
Pipeline = list[Command]


def program_name(command: Sequence[str]) -> str:
    return posixpath.basename(command[0]) if command else ""


def is_shell(command: Sequence[str]) -> bool:
    return program_name(command) in SHELLS


def strip_launchers(argv: Sequence[str]) -> Command:
    """Remove wrappers such as tini and gosu, with their arguments, from the front of a command."""
    at = 0
    while launcher := _LAUNCHERS.get(program_name(argv[at : at + 1])):
        valued, operands = launcher
        at += 1
        while at < len(argv):
            word = argv[at]
            if word.startswith("-") or _ASSIGNMENT.match(word):
                at += 2 if word in valued else 1
            elif operands:
                at, operands = at + 1, operands - 1
            else:
                break
    return list(argv[at:])


def shell_operand(command: Sequence[str]) -> tuple[str | None, str | None]:
    """What a shell is told to run, as (its `-c` text, its script file)."""
    letters, words = "", iter(command[1:])
    for word in words:
        if word in ("--rcfile", "--init-file"):
            next(words, None)
        elif re.fullmatch(r"[-+][A-Za-z]+", word):
            letters += word
            if word[-1] in "oO":
                next(words, None)
        elif not word.startswith("-"):
            return (word, None) if "c" in letters else (None, None if "s" in letters else word)
    return None, None


def has_shell_shebang(text: str) -> bool:
    first_line = text.partition("\n")[0]
    words = first_line[2:].split() if first_line.startswith("#!") else []
    return any(is_shell([word]) for word in words)


def pipelines(script: str, depth: int = 0) -> Iterator[Pipeline]:
    """Each pipeline of a script, those in `sh -c` text included, without launchers."""
    for pipeline in _split(_without_data_heredocs(script.replace("\\\n", ""))):
        yield from expand(pipeline, depth)


def expand(pipeline: Pipeline, depth: int = 0) -> Iterator[Pipeline]:
    commands = [command for command in map(_strip_prefixes, pipeline) if command]
    if commands:
        yield commands
    for command in commands:
        if (text := _text_to_run(command)) and depth < _MAX_DEPTH:
            inner = list(pipelines(text, depth + 1))
            # `sh -c "$(curl ...)"` runs the output, just as `curl ... | sh` does.
            if inner and text.startswith(("$(", "`")):
                inner[0].append(["sh"])
            yield from inner


def _text_to_run(command: Command) -> str | None:
    if is_shell(command):
        return shell_operand(command)[0]
    if program_name(command) == "su" and "-c" in command[:-1]:
        return command[command.index("-c") + 1]
    return " ".join(command[1:]) if command[0] == "eval" else None


def _without_data_heredocs(script: str) -> str:
    """Drop the heredocs that no shell reads: they hold no commands, and may hold lone quotes."""
    lines = script.split("\n")
    last = {line.strip(): number for number, line in enumerate(lines)}
    kept, closer = [], None
    for number, line in enumerate(lines):
        if closer:
            closer = None if line.strip() == closer else closer
            continue
        kept.append(line)
        opening = _HEREDOC.search(line)
        if opening and last.get(opening[1], 0) > number:
            closer = None if any(is_shell([word]) for word in line.split()) else opening[1]
    return "\n".join(kept)


def _strip_prefixes(command: Command) -> Command:
    for at, word in enumerate(command):
        if word not in _KEYWORDS and not _ASSIGNMENT.match(word):
            return strip_launchers(command[at:])
    return []


def _split(script: str) -> Iterator[Pipeline]:
    pipeline: Pipeline = [[]]
    reader: Pipeline = []  # the shell in `bash <(curl ...)`, which reads what follows it
    group: Pipeline = []  # the commands since `(`, whose output a `|` after the `)` takes
    for token in _TOKEN.finditer(script):
        if token["word"]:
            pipeline[-1].append(_QUOTING.sub(lambda m: m[m.lastindex or 0], token["word"]))
        elif token["operator"] in ("|", "|&"):
            if not pipeline[-1]:
                pipeline, group = pipeline + group, []
            pipeline.append([])
        elif token["operator"] == "(" and not pipeline[-1]:
            group = []
        elif token["operator"] and (pipeline[-1] or token["operator"] != "\n"):
            yield pipeline + reader
            group += pipeline[-1:]
            feeds_shell = token["operator"] == "<(" and is_shell(_strip_prefixes(pipeline[-1]))
            pipeline, reader = [[]], pipeline[-1:] if feeds_shell else []
    yield pipeline + reader
