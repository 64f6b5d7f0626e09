"""Turns whatever a view raised into a problem document."""

import logging
from collections.abc import Iterator
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.defaults import page_not_found
from rest_framework.exceptions import MethodNotAllowed, ValidationError

from gateways.core.errors import InvalidData, Problem, RecordsUnavailable, pointer

logger = logging.getLogger(__name__)

UNKNOWN_MEMBER = "unknown_member"


def problem_response(error: Exception, context: Any = None) -> JsonResponse:
    problem = as_problem(error)
    return JsonResponse(problem.document(), status=problem.status, headers=problem.headers)


def no_such_route(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith("/admin/"):
        return page_not_found(request, exception)
    return problem_response(Problem(404, "resource-not-found", "There is no such route."))


def as_problem(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, ValidationError):
        return invalid_data(error.detail)
    if isinstance(error, MethodNotAllowed):
        return Problem(405, "method-not-allowed", str(error.detail))
    if isinstance(error, OperationalError | InterfaceError):
        logger.warning("Cannot use the database: %r", error)
        return RecordsUnavailable()
    logger.error("A request failed", exc_info=error)
    return Problem(500, "unexpected-error", "Something went wrong; the server's log has more.")


def invalid_data(errors: Any) -> InvalidData:
    """From a serializer's nested errors."""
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
