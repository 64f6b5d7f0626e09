"""Serializer fields that take their type and bounds from where a setting is declared."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import msgspec
from django.db import models
from msgspec import inspect
from rest_framework.exceptions import ValidationError
from rest_framework.fields import ListField

from gateways.api.fields import Choice, ClearableText, Document, Flag, Integer, Text


def setting(attribute: Any, field_class: Any = None, **options: Any) -> Any:
    """The field for a model's attribute, such as `Gateway.cache`. One left out gets its default."""
    column = attribute.field
    options = {"required": not (column.has_default() or column.blank), **options}
    if "_" in column.name:  # DRF refuses a source that is the member's own name
        options["source"] = column.name
    if column.choices:
        return Choice([value for value, _ in column.choices], **options)
    if isinstance(column, models.BooleanField):
        return (field_class or Flag)(**options)
    if isinstance(column, models.IntegerField):
        return Integer(**bounds_of(attribute), **options)
    field_class = field_class or (ClearableText if column.blank else Text)
    return field_class(max_length=column.max_length, **options)


def bounds_of(attribute: Any) -> dict[str, Any]:
    """The `min_value` and `max_value` of a model's integer attribute."""
    return {validator.code: validator.limit_value for validator in attribute.field.validators}


class ParsedText(Text):
    """Text that `parser` must accept. The message of its ValueError is the fault."""

    def __init__(self, *, parser: Callable[[str], object], **options: Any) -> None:
        super().__init__(**options)
        self.parser = parser

    def to_internal_value(self, data: Any) -> str:
        text = super().to_internal_value(data)
        try:
            self.parser(text[: self.max_length])
        except ValueError as error:
            raise ValidationError(str(error)) from None
        return text


# Reads and writes a msgspec struct. A docstring would show in the OpenAPI document.
class StructDocument(Document):
    struct: ClassVar[type[msgspec.Struct]]

    def get_fields(self) -> dict[str, Any]:
        fields = {}
        for member in msgspec.structs.fields(self.struct):
            source = None if member.name == member.encode_name else member.name
            declared = inspect.type_info(member.type)
            fields[member.encode_name] = field_of(declared, source=source, required=member.required)
        return fields

    def validate(self, values: dict[str, Any]) -> Any:
        try:
            return self.struct(**values)
        except ValueError as error:  # from `__post_init__`
            raise ValidationError(str(error)) from None

    def to_representation(self, instance: msgspec.Struct) -> dict[str, Any]:
        return dict(msgspec.to_builtins(instance))


@cache
def document_of(struct: type[msgspec.Struct]) -> type[StructDocument]:
    return type(struct.__name__, (StructDocument,), {"struct": struct})


def field_of(declared: inspect.Type, **options: Any) -> Any:
    """The field for a struct's member. `Meta(extra=...)` holds further options of the field."""
    match declared:
        case inspect.Metadata(type=inner, extra_json_schema=schema, extra=extra):
            help_text = (schema or {}).get("description")
            return field_of(inner, help_text=help_text, **(extra or {}), **options)
        case inspect.UnionType(types=(inner, inspect.NoneType())):
            return field_of(inner, **options)
        case inspect.BoolType():
            return Flag(**options)
        case inspect.IntType(ge=least, le=most):
            options.update(min_value=least, max_value=most)
            return Integer(**options)
        case inspect.StrType(max_length=most):
            return (ParsedText if "parser" in options else Text)(max_length=most, **options)
        case inspect.LiteralType(values=values):
            return Choice(values, **options)
        case inspect.ListType(item_type=item, min_length=least, max_length=most):
            child = field_of(item)
            return ListField(child=child, allow_empty=not least, max_length=most, **options)
        case inspect.StructType(cls=struct):
            return document_of(struct)(**options)
    raise TypeError(f"No serializer field for {declared}")
