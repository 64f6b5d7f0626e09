"""One HTTP client for all tests: no proxy, no redirects, no cookies."""

import re
import ssl
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

# For clients that speak only plain HTTP: loading the authorities takes 20 ms each time.
NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

http = httpx2.Client(
    trust_env=False,
    timeout=60,
    cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
    # Give up an idle connection well before the server does, or the two race.
    limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
)

PREFIX = "/iris/v1/context-gateway"
_documented_paths = {}


def expect(response, status):
    """Check the status, showing the body if it is wrong, and return the parsed body."""
    assert response.status_code == status, f"{response.status_code}: {response.text[:2000]}"
    return response.json() if response.content else None


def problem(response, status, kind):
    """Check that the response is the problem document `/errors/<kind>`, and return it."""
    body = expect(response, status)
    assert response.headers["content-type"].partition(";")[0] == "application/json"
    assert body["type"].endswith(f"/errors/{kind}"), body
    assert body["status"] == status and body["title"], body
    if isinstance(response, httpx2.Response):  # Django's test client has no server to ask
        check_documented(response)
    return body


def check_documented(response):
    """The OpenAPI document must list the status, if it has the operation."""
    request = response.request
    if not _documented_paths:
        _documented_paths.update(
            http.get(request.url.join(f"{PREFIX}/openapi.json")).json()["paths"]
        )
    for template, operations in _documented_paths.items():
        operation = operations.get(request.method.lower())
        if operation and re.fullmatch(re.sub(r"{\w+}", "[^/]+", template), request.url.path):
            assert str(response.status_code) in operation["responses"], operation["operationId"]


def blamed(response, kind="invalid-data"):
    """The JSON Pointers and parameter names that a 400 complains of."""
    errors = problem(response, 400, kind)["errors"]
    assert all(error["detail"] for error in errors), errors
    return {error.get("pointer", error.get("parameter")) for error in errors}
