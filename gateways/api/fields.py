"""Serializer fields that take only their own JSON type and never repeat a rejected value."""

import unicodedata
from datetime import UTC, datetime
from typing import Any

from django.core.validators import RegexValidator
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.exceptions import ErrorDetail, ValidationError

from gateways.validation import UNKNOWN_MEMBER


class Document(serializers.Serializer[Any]):
    """A JSON object. Unknown members are refused, and unset ones are left out of a response."""

    default_error_messages = {"invalid": "Must be an object."}

    def to_internal_value(self, data: Any) -> Any:
        errors: dict[str, Any] = {}
        if isinstance(data, dict):
            unknown = [ErrorDetail("There is no such member.", UNKNOWN_MEMBER)]
            known = {name for name, field in self.fields.items() if not field.read_only}
            errors = {name: unknown for name in data if name not in known}
        try:
            values = super().to_internal_value(data)
        except ValidationError as error:
            raise ValidationError({**dict(error.detail), **errors}) from None  # type: ignore[arg-type]
        if errors:
            raise ValidationError(errors)
        return values

    def to_representation(self, instance: Any) -> dict[str, Any]:
        members = super().to_representation(instance)
        return {name: value for name, value in members.items() if value not in (None, "")}


class Text(serializers.CharField):
    default_error_messages = {"invalid": "Must be a string."}

    def __init__(self, *, pattern: str = "", rule: str = "", **options: Any) -> None:
        super().__init__(**{"trim_whitespace": False, **options})
        if pattern:
            self.validators.append(RegexValidator(rf"^(?:{pattern})\Z", rule))

    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            self.fail("invalid")
        return super().to_internal_value(data)


class ClearableText(Text):
    """`null` and the empty string both clear it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"required": False, "allow_blank": True, "allow_null": True, **options})

    def run_validation(self, data: Any = serializers.empty) -> Any:
        return super().run_validation(data) or ""


class Name(Text):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"max_length": 128, **options})

    def to_internal_value(self, data: Any) -> str:
        name = super().to_internal_value(data)
        if not name.strip():
            self.fail("blank")
        if any(unicodedata.category(letter) in ("Cc", "Zl", "Zp") for letter in name):
            raise ValidationError("Must not hold control characters or line breaks.")
        return name


class DatabaseId(Text):
    def __init__(self, **options: Any) -> None:
        rule = "Use 1-32 letters, digits and hyphens."
        super().__init__(**{"pattern": "[A-Za-z0-9-]{1,32}", "rule": rule, **options})

    def to_internal_value(self, data: Any) -> str:
        return super().to_internal_value(data).lower()


class Revision(Text):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"pattern": "[0-9a-f]{32}", "rule": "Must be 32 hex digits.", **options})


class Flag(serializers.BooleanField):
    def to_internal_value(self, data: Any) -> bool:
        if not isinstance(data, bool):
            raise ValidationError("Must be true or false.")
        return data

    def validate_empty_values(self, data: Any) -> tuple[bool, Any]:
        return serializers.Field.validate_empty_values(self, data)


class Integer(serializers.IntegerField):
    def to_internal_value(self, data: Any) -> int:
        if isinstance(data, str | bool):
            self.fail("invalid")
        return super().to_internal_value(data)


class Choice(serializers.ChoiceField):
    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, str) or data not in self.choices:
            raise ValidationError(f"Must be one of: {', '.join(map(str, self.choices))}.")
        return data


class Switch(Choice):
    """A boolean that the API spells ENABLED or DISABLED."""

    def __init__(self, **options: Any) -> None:
        super().__init__(["ENABLED", "DISABLED"], **options)

    def to_internal_value(self, data: Any) -> Any:
        return super().to_internal_value(data) == "ENABLED"

    def to_representation(self, value: Any) -> str:
        return "ENABLED" if value else "DISABLED"


@extend_schema_field({"type": "integer", "minimum": 1, "maximum": 253402300799})
class UnixTime(serializers.Field[datetime, int, int, Any]):
    def to_internal_value(self, data: Any) -> datetime:
        if type(data) is not int or not 0 < data <= 253402300799:  # the end of the year 9999
            raise ValidationError("Must be a time in whole Unix seconds.")
        return datetime.fromtimestamp(data, UTC)

    def to_representation(self, value: datetime) -> int:
        return int(value.timestamp())


class RateLimit(Document):
    """Stored as the bare number. `null` removes the limit."""

    callsPerMinute = Integer(min_value=1, max_value=1_000_000)

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"required": False, "allow_null": True, **options})

    def validate(self, values: dict[str, Any]) -> Any:
        return values["callsPerMinute"]

    def to_representation(self, instance: int) -> dict[str, Any]:
        return {"callsPerMinute": instance}


class Since(serializers.DateTimeField):
    """A query parameter that filters a log."""

    def __init__(self) -> None:
        super().__init__(source="at__gte", required=False, help_text="An RFC 3339 time.")
