"""Asks the person who runs a command, if there is one."""

import sys
from pathlib import Path

from django.core.management.base import CommandError


def confirm(question: str, *, input_is_taken: bool = False) -> None:
    """Raises CommandError unless they agree. A script has no terminal, and is not asked."""
    if not (sys.stderr if input_is_taken else sys.stdin).isatty():
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if input_is_taken:
        with Path("/dev/tty").open() as terminal:
            answer = terminal.readline()
    else:
        answer = sys.stdin.readline()
    if answer.strip().lower() not in ("y", "yes"):
        raise CommandError("nothing was sent or changed")
