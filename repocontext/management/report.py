"""The four views as text for a terminal."""

import json
from collections.abc import Iterator
from typing import Any

from gateways.core.errors import printable

View = dict[str, Any]


def one_line(text: str) -> str:
    """A repository's text must not reach a terminal as control codes."""
    return printable(text, limit=2000)


def report(context: dict[str, Any], warnings: dict[str, list[str]]) -> str:
    views = context["views"]
    lines = [f"{context['repo']} at {context['commit'][:12]} (gather {context['gather']})"]
    for name, title, section in (
        ("entrypoint", "Entrypoint", _entrypoint),
        ("risk_flags", "Risk flags", _risk_flags),
        ("available_skills", "Available skills", _skills),
        ("confidence_summary", "Confidence summary", _summary),
    ):
        body = list(section(views[name])) or ["none"]
        if omitted := views[name]["omitted"]:
            body.append(f"and {omitted:,} more")
        lines += ["", title, *(f"  {line}" for line in body)]
    if noted := [f"  {probe}: {one}" for probe, listed in warnings.items() for one in listed]:
        lines += ["", "Warnings", *noted]
    return "\n".join(map(one_line, lines))


def _entrypoint(view: View) -> Iterator[str]:
    for image in view["images"]:
        yield image["dockerfile"] + " (primary)" * (image["dockerfile"] == view["primary"])
        facts = {
            "stage": image["stage"],
            "base image": image["final_base_image"],
            "entrypoint": _start(image["entrypoint"]),
            "cmd": _start(image["cmd"]),
            "script": image["script"],
            "user": image["user"],
            "workdir": image["workdir"],
            "ports": ", ".join(image["ports"]),
            "confidence": image["confidence"],
        }
        yield from (f"  {name:<12}{value}" for name, value in facts.items() if value)


def _start(start: View | None) -> str | None:
    if start is None:
        return None
    if start["form"] == "shell":
        return f"{start['command']} (shell form)"
    return json.dumps(start["argv"], ensure_ascii=False)


def _risk_flags(view: View) -> Iterator[str]:
    for flag in view["flags"]:
        yield f"{flag['severity']:<8}{flag['id']}: {flag['detail']}"
        yield f"{'':<8}{', '.join(flag['evidence'])}"
    if view["unchecked"]:
        yield f"not fully checked: {', '.join(view['unchecked'])}"


def _skills(view: View) -> Iterator[str]:
    for skill in view["skills"]:
        yield f"{skill['name']} ({skill['origin']}): {skill['description']}"


def _summary(view: View) -> Iterator[str]:
    health = view["index_health"]
    reasons = f" ({', '.join(health['reasons'])})" if health["reasons"] else ""
    yield f"{view['overall']} overall, {health['status']}{reasons}, as of {health['gathered_at']}"
    for name, probe in view["probes"].items():
        if probe["status"] != "not_applicable":
            yield f"  {name:<16}{probe['status']:<9}{probe['confidence']}"
