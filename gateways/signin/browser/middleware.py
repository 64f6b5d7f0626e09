from collections.abc import Callable
from functools import partial

from django.contrib import auth
from django.contrib.auth.base_user import AbstractBaseUser
from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest, HttpResponse
from django.utils.functional import SimpleLazyObject

from gateways.signin.idp.account_check import confirmed_until

Handler = Callable[[HttpRequest], HttpResponse]


def confirm_sessions(get_response: Handler) -> Handler:
    """Middleware: end a person's browser session when their confirmation expires."""

    def middleware(request: HttpRequest) -> HttpResponse:
        request.user = SimpleLazyObject(partial(confirmed_user, request))  # type: ignore[assignment]
        return get_response(request)

    return middleware


def confirmed_user(request: HttpRequest) -> AbstractBaseUser | AnonymousUser:
    user = auth.get_user(request)
    if (person := getattr(user, "person", None)) and not confirmed_until(person):
        request.session.flush()
        return AnonymousUser()
    return user
