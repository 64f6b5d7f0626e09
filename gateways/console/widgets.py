"""Renders the common widgets without templates.

Django renders two templates for each control and each choice, and a form may have thousands.
"""

from typing import Any

from django.forms.renderers import DjangoTemplates
from django.forms.utils import flatatt
from django.utils.html import format_html, format_html_join


class Renderer(DjangoTemplates):
    def render(self, template_name: str, context: dict[str, Any], request: Any = None) -> str:
        if draw := FAST_RENDERERS.get(template_name):
            widget = context["widget"]
            return draw(widget, flatatt({"name": widget["name"], **widget["attrs"]}))
        return super().render(template_name, context, request)


def select(widget: dict[str, Any], attributes: str) -> str:
    options = (
        (option["value"], " selected" if option["selected"] else "", option["label"])
        for _, group, _ in widget["optgroups"]
        for option in group
    )
    markup = format_html_join("", '<option value="{}"{}>{}</option>', options)
    return format_html("<select{}>{}</select>", attributes, markup)


def textarea(widget: dict[str, Any], attributes: str) -> str:
    # Browsers drop one leading line break, so the text's own survives.
    return format_html("<textarea{}>\n{}</textarea>", attributes, widget["value"] or "")


def plain_input(widget: dict[str, Any], attributes: str) -> str:
    own = flatatt({"type": widget["type"], "value": widget["value"]})
    return format_html("<input{}{}>", own, attributes)


FAST_RENDERERS = {
    "django/forms/widgets/select.html": select,
    "django/forms/widgets/textarea.html": textarea,
    "django/forms/widgets/text.html": plain_input,
    "django/forms/widgets/checkbox.html": plain_input,
}
