"""Asks the person who runs a command, if there is one."""

import os
import sys

from django.core.management.base import CommandError


def confirm(question: str, *, input_is_taken: bool = False) -> None:
    """Raises CommandError unless they agree.

    A program may hand its terminal down, but then takes the output or is a CI job. It is not asked.
    """
    # A terminal is open for reading too, so the answer can be read where the question goes.
    keyboard = sys.stderr if input_is_taken else sys.stdin
    if os.environ.get("CI") or not all(
        stream.isatty() for stream in (keyboard, sys.stdout, sys.stderr)
    ):
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = os.read(keyboard.fileno(), 1024).decode(errors="replace")
    if answer.strip().lower() not in ("y", "yes"):
        raise CommandError("nothing was sent or changed")
