"""Turns whatever a view raised into a problem document."""

import logging
from typing import Any

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.defaults import page_not_found
from rest_framework.exceptions import MethodNotAllowed, ValidationError

from gateways.core.errors import Problem, RecordsUnavailable
from gateways.validation import invalid_data

logger = logging.getLogger(__name__)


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
