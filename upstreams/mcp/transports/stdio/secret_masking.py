"""Keeps the secrets of a stdio server's entry out of the texts that quote it."""

import re
from collections.abc import Iterator
from itertools import pairwise

from upstreams.auth.url_secrets import SECRET_NAME, encodings_of, looks_random, split_secrets
from upstreams.mcp.transports.stdio.servers import Command

# Shorter values are switches such as "1" or "true", and hiding them would garble every message.
SHORTEST_SECRET = 6
URL_PASSWORD = re.compile(r"(?<=://)[^\s/@]+(?=@)")
OPTION = re.compile(r"-{1,2}[\w-]+")
ASSIGNMENT = re.compile(r"([\w-]+)[=:]\s*(?:Bearer |Basic )?(.+)")


def without_secrets(text: str, command: Command) -> str:
    secrets = {*command.env.values(), *secrets_in_arguments(command)}
    for value in sorted(secrets, key=len, reverse=True):
        if len(value) >= SHORTEST_SECRET:
            text = text.replace(value, "[redacted]")
    return URL_PASSWORD.sub("[redacted]", text)


def secrets_in_arguments(command: Command) -> Iterator[str]:
    for previous, argument in pairwise(("", *command.args)):
        assignment = ASSIGNMENT.fullmatch(argument)
        if assignment and SECRET_NAME.search(assignment[1]):
            yield assignment[2]
        elif "://" in argument:
            split = split_secrets(argument)
            yield from encodings_of(split.query, split.placeholders)
        elif OPTION.fullmatch(previous) and SECRET_NAME.search(previous):
            yield argument
        elif "/" not in argument and looks_random(argument):
            yield assignment[2] if assignment else argument
