"""Validates a request document with a serializer, for the REST API and the console alike."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rest_framework import serializers

from gateways.core.errors import Faults, InvalidData, Problem
from gateways.core.json_pointer import pointer
from gateways.models import Tenant

UNKNOWN_MEMBER = "unknown_member"

SerializerClass = Callable[..., serializers.Serializer[Any]]
# An action's own checks, for the well-formed members of a request that will be refused anyway.
FurtherCheck = Callable[[dict[str, Any]], object]


def validated(
    serializer: SerializerClass, data: Any, tenant: Tenant, check: FurtherCheck | None = None
) -> dict[str, Any]:
    """Return the document's values under the actions' names, or raise InvalidData."""
    if not isinstance(data, dict):
        raise InvalidData({"": "Must be an object."})
    document = serializer(data=data, context={"tenant": tenant})
    if document.is_valid():
        return dict(document.validated_data)
    invalid, check_faults = invalid_data(document.errors), Faults()
    well_formed = {name: value for name, value in data.items() if name not in document.errors}
    rest = serializer(data=well_formed, context={"tenant": tenant}, partial=True)
    if check and rest.is_valid():
        with suppress(Problem), check_faults.collect():
            check(dict(rest.validated_data))
    # To the check, a malformed member looked absent.
    malformed = tuple(f"{pointer(name)}/" for name in document.errors)
    more = {
        place: fault
        for place, fault in check_faults.items()
        if not f"{place}/".startswith(malformed)
    }
    raise InvalidData(invalid.faults | more, invalid.kind)


def invalid_data(errors: Any) -> InvalidData:
    """Turn a serializer's nested errors into faults by JSON Pointer."""
    faults: dict[str, str] = {}
    kind = "invalid-data"
    for place, detail in flatten(errors, ""):
        faults.setdefault(place, str(detail))
        if getattr(detail, "code", None) == UNKNOWN_MEMBER:
            kind = "unknown-request-member"
    return InvalidData(faults, kind)


def flatten(errors: Any, place: str) -> Iterator[tuple[str, Any]]:
    if isinstance(errors, str):
        yield place, errors
    elif isinstance(errors, dict):
        for name, inner in errors.items():
            yield from flatten(inner, place + ("" if name == "non_field_errors" else pointer(name)))
    else:
        for index, inner in enumerate(errors):
            yield from flatten(inner, place + ("" if isinstance(inner, str) else pointer(index)))
