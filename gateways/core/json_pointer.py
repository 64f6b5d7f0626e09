"""JSON Pointers (RFC 6901). Those that read and write here follow object members only."""

import contextlib
from typing import Any


def pointer(*steps: str | int) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def pointer_steps(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def get_at(document: Any, pointer: str) -> Any:
    for step in pointer_steps(pointer):
        document = document.get(step) if isinstance(document, dict) else None
    return document


def set_at(document: dict[str, Any], pointer: str, value: Any) -> None:
    *parents, last = pointer_steps(pointer)
    for step in parents:
        if document.get(step) is None:
            document[step] = {}
        document = document[step]
    document[last] = value


def remove_at(document: dict[str, Any], pointer: str) -> None:
    with contextlib.suppress(AttributeError):
        get_at(document, pointer.rpartition("/")[0]).pop(pointer_steps(pointer)[-1], None)
