"""The fields of a DocumentForm. Each takes its JSON Pointer, its label and a line of help."""

import json
from datetime import UTC, datetime
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.html import format_html

from gateways.core.encryption import UnreadableSecrets, decrypt, encrypt

BLANK_KEEPS_STORED = "Blank keeps the stored one"


class DocumentField(forms.Field):
    """
    pointer  "" for a field that the form's own `document()` reads from `cleaned_data`
    section  the title of the group that it is shown in
    when     `("other_field", value, ...)`: it is shown and sent only for these values
    clears   where `null` is sent when a stored value is erased; by default its own pointer
    """

    layout = "stacked"

    def __init__(
        self,
        pointer: str,
        label: str,
        help_text: str = "",
        *,
        section: str = "",
        when: tuple[Any, ...] = (),
        clears: str | None = None,
        placeholder: str = "",
        **options: Any,
    ) -> None:
        super().__init__(label=label, help_text=help_text, **{"required": False, **options})
        self.pointer, self.section, self.when = pointer, section, when
        self.clears = pointer if clears is None else clears
        if placeholder:
            self.widget.attrs["placeholder"] = placeholder

    def from_json(self, value: Any) -> Any:
        return value

    def to_json(self, value: Any) -> Any:
        """None leaves the member out."""
        return None if value in self.empty_values else value


class Line(DocumentField, forms.CharField):
    widget = forms.TextInput({"autocomplete": "off", "spellcheck": "false"})

    def from_json(self, value: Any) -> str:
        """Turn line breaks into spaces, since a browser would drop them."""
        return " ".join(str(value).splitlines())


class Paragraph(DocumentField, forms.CharField):
    widget = forms.Textarea({"rows": 3})

    def to_python(self, value: Any) -> str:
        return str(super().to_python(value)).replace("\r\n", "\n")


class Lines(Paragraph):
    """A list of strings, one a line."""

    def from_json(self, value: list[str]) -> str:
        return "\n".join(value)

    def to_json(self, value: str) -> list[str] | None:
        return [line.strip() for line in value.split("\n") if line.strip()] or None


class Json(Paragraph):
    """For a value of any shape, where no other field will do."""

    widget = forms.Textarea({"rows": 5, "class": "mono", "spellcheck": "false"})

    def from_json(self, value: Any) -> str:
        return json.dumps(value, indent=2, ensure_ascii=False)

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            parsed = json.loads(text) if text else None
            json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            raise ValidationError(f"Not valid JSON: {error}.") from None
        return parsed

    def to_json(self, value: Any) -> Any:
        return value


class Number(DocumentField, forms.IntegerField):
    pass


class Moment(DocumentField, forms.DateTimeField):
    """A time in UTC, sent as Unix seconds."""

    widget = forms.DateTimeInput({"type": "datetime-local", "step": 1}, "%Y-%m-%dT%H:%M:%S")

    def from_json(self, value: int) -> datetime:
        return datetime.fromtimestamp(value, UTC)

    def to_json(self, value: datetime | None) -> int | None:
        return int(value.timestamp()) if value else None


class Toggle(DocumentField, forms.BooleanField):
    layout = "toggle"

    def __init__(self, *arguments: Any, on: Any = True, off: Any = False, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.on, self.off = on, off

    def from_json(self, value: Any) -> bool:
        # A member that is left out when on may still have been set outright over REST.
        return bool(value != self.off if self.on is None else value == self.on)

    def to_json(self, value: bool) -> Any:
        return self.on if value else self.off


class Select(DocumentField, forms.ChoiceField):
    pass


class Options(Select):
    """A choice among a few, all in view."""

    widget = forms.RadioSelect({"class": "options"})


class Checkboxes(DocumentField, forms.MultipleChoiceField):
    widget = forms.CheckboxSelectMultiple({"class": "options"})


class SecretInput(forms.Widget):
    """Never shows a secret. What was typed survives a refused form, encrypted."""

    def __init__(self, *, multiline: bool = False) -> None:
        super().__init__({"autocomplete": "new-password"})
        self.control = forms.Textarea({"rows": 3}) if multiline else forms.PasswordInput()

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        try:
            return data.get(name) or decrypt(data.get(f"{name}-typed", "")).get("typed")
        except (UnreadableSecrets, ValueError):
            return None

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> Any:
        attrs = self.attrs | (attrs or {})
        if not value:
            return self.control.render(name, None, attrs)
        control = self.control.render(name, None, attrs | {"placeholder": "Kept as you typed it"})
        sealed = encrypt({"typed": value})
        return format_html(
            '{}<input type="hidden" name="{}-typed" value="{}">', control, name, sealed
        )


class Secret(Paragraph):
    """Write-only. Left blank it is not sent, which keeps the stored one."""

    def __init__(self, *arguments: Any, multiline: bool = False, **options: Any) -> None:
        super().__init__(*arguments, widget=SecretInput(multiline=multiline), clears="", **options)

    def from_json(self, value: Any) -> None:
        return None


class Password(DocumentField, forms.CharField):
    widget = forms.PasswordInput

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, strip=False, **options)


class Rows(DocumentField):
    """A list of objects, each edited with `form`, a DocumentForm. Rows may hold Rows."""

    layout = "rows"
    widget = forms.MultipleHiddenInput

    def __init__(
        self, *arguments: Any, form: type[forms.Form], add: str = "Add", **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self.form, self.add = form, add

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool(data)
