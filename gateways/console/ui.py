"""The parts that pages are made of. Each escapes any text that is not itself such a part."""

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec
from django.db.models import Model
from django.http import HttpRequest
from django.middleware.csrf import get_token
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.html import conditional_escape, format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.timesince import timesince

from gateways.console.site import url_of

Tone = Literal["good", "warning", "bad", "info", "plain"]
NOTICE_ICONS = {"good": "check_circle", "warning": "warning", "bad": "error"}


def join(parts: Iterable[Any]) -> SafeString:
    return SafeString("".join([conditional_escape(part) for part in parts if is_shown(part)]))


def is_shown(part: Any) -> bool:
    """False, as from `condition and part`, is left out. Zero is not."""
    return part is not None and part is not False and part != ""


def tag(name: str, style: str, *parts: Any) -> SafeString:
    """An element with classes from console.css, or nothing if it would be empty."""
    inner = join(parts)
    return SafeString(f'<{name} class="{html.escape(style)}">{inner}</{name}>') if inner else inner


def partial(template: str, context: Mapping[str, Any], request: HttpRequest | None = None) -> str:
    return render_to_string(template, context, request)


# Within a line


def icon(name: str) -> str:
    markup = '<span class="material-symbols-outlined" aria-hidden="true">{}</span>'
    return format_html(markup, name) if name else ""


def link(label: Any, address: str) -> str:
    return format_html('<a class="link" href="{}">{}</a>', address, label)


def record(target: Model) -> str:
    return link(str(target), url_of(target))


def badge(label: Any, tone: Tone = "plain") -> str:
    return tag("span", f"badge {tone}", label)


def code(text: Any) -> str:
    return tag("code", "mono", text)


def muted(text: Any) -> str:
    return tag("span", "muted", text)


def stacked(first: Any, second: Any) -> str:
    """A table cell's main line, over a muted one."""
    return join([tag("div", "first", first), tag("div", "second", second)])


def group(*parts: Any) -> str:
    return tag("div", "group-of", *parts)


def first_few(items: Sequence[Any], limit: int, render: Callable[[Any], str]) -> str:
    more = len(items) - limit
    return join([*map(render, items[:limit]), more > 0 and muted(f"and {more} more")])


def when(moment: datetime | None, otherwise: str = "Never") -> str:
    if moment is None:
        return muted(otherwise)
    now = timezone.now()
    if moment > now:
        words = f"in {timesince(now, moment, depth=1)}"
    elif (now - moment).total_seconds() < 60:
        words = "just now"
    else:
        words = f"{timesince(moment, now, depth=1)} ago"
    exact = f"{moment:%Y-%m-%d %H:%M:%S} UTC"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(), exact, words)


def moment(at: datetime) -> str:
    markup = '<time class="muted" datetime="{}">{}</time>'
    return format_html(markup, at.isoformat(), f"{at:%d %b %H:%M:%S}")


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    value, unit = (microseconds / 1e6, "s") if microseconds >= 1e6 else (microseconds / 1e3, "ms")
    return f"{value:.1f} {unit}" if value < 10 else f"{value:,.0f} {unit}"


def size(length: int) -> str:
    for scale, unit in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if length >= scale:
            return f"{length / scale:.1f} {unit}"
    return f"{length} B"


def as_json(value: Any) -> str:
    return indented(msgspec.json.encode(value).decode())


def indented(json_text: str) -> str:
    return msgspec.json.format(json_text, indent=2)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def copyable(text: str) -> str:
    return tag("span", "copyable", code(text), copy_button())


def copy_button(label: str = "") -> str:
    """Copies the `code` element beside it."""
    markup = '<button type="button" class="copy" data-copy aria-label="Copy">{}{}</button>'
    return format_html(markup, icon("content_copy"), label)


def button(label: str, address: str, *, icon: str = "", style: str = "") -> str:
    """`style` is any of primary, danger and small."""
    return format_html('<a class="btn {}" href="{}">{}</a>', style, address, labelled(icon, label))


def post_button(
    request: HttpRequest,
    label: str,
    address: str,
    *,
    icon: str = "",
    style: str = "",
    values: Mapping[str, str] | None = None,
) -> str:
    sent = {"csrfmiddlewaretoken": get_token(request), **(values or {})}
    return format_html(
        '<form method="post" action="{}">{}<button class="btn {}">{}</button></form>',
        address,
        format_html_join("", '<input type="hidden" name="{}" value="{}">', sent.items()),
        style,
        labelled(icon, label),
    )


def labelled(icon_name: str, label: str) -> str:
    return join([icon(icon_name), label])


# Blocks


def card(title: Any, *body: Any, note: Any = "", actions: Any = "") -> str:
    titles = tag("div", "", tag("h2", "", title), tag("p", "muted", note))
    return tag("section", "card", tag("header", "", titles, group(actions)), *body)


def text(*parts: Any) -> str:
    """A paragraph in a card."""
    return tag("p", "text", *parts)


def columns(*blocks: str) -> str:
    return tag("div", "side-by-side", *blocks)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Nothing if there are no rows. A heading that starts with ">" aligns its column right."""
    styles = ["right" if heading.startswith(">") else "" for heading in headings]
    names = [heading.lstrip(">") for heading in headings]

    def line(cell: str, values: Iterable[Any]) -> str:
        shown = (value if is_shown(value) else "" for value in values)
        markup = f'<{cell} class="{{}}" data-heading="{{}}">{{}}</{cell}>'
        return tag("tr", "", format_html_join("", markup, zip(styles, names, shown, strict=True)))

    body = tag("tbody", "", *(line("td", row) for row in rows))
    head = tag("thead", "", line("th", names))
    return body and tag("div", "scrolls", tag("table", "data", head, body))


def facts(values: Mapping[str, Any]) -> str:
    shown = ((name, value) for name, value in values.items() if is_shown(value))
    return tag("dl", "facts", format_html_join("", "<dt>{}</dt><dd>{}</dd>", shown))


def notice(tone: Tone, title: Any, detail: Any = "", action: str = "") -> str:
    words = tag("div", "words", tag("strong", "", title), tag("div", "", detail))
    return tag("div", f"notice {tone}", icon(NOTICE_ICONS.get(tone, "info")), words, group(action))


def empty(icon_name: str, title: str, detail: Any = "", action: str = "") -> str:
    parts = icon(icon_name), tag("h2", "", title), tag("p", "muted", detail), group(action)
    return tag("div", "empty", *parts)


def code_block(source: str) -> str:
    return tag("div", "code-block", tag("pre", "", code(source)), copy_button())


def folded(title: Any, *body: Any) -> str:
    return tag("details", "folded", tag("summary", "", title), *body)


def secret(value: str) -> str:
    markup = '<div class="secret" data-shown-once>{}{}</div>'
    return card(
        "Copy it now",
        format_html(markup, code(value), copy_button("Copy")),
        note="It is shown this once, and cannot be looked up later.",
    )
