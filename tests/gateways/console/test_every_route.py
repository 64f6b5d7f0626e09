"""Walks the URL configuration, so a new route is covered without being listed here."""

import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gateways.core.paths import CONTROL_PLANE
from tests.support.clients.console import Console, secret
from tests.support.clients.http import http
from tests.support.routes import PARAMETER, survey_routes
from tests.support.samples import one_of_everything

PUBLIC = re.compile(
    rf"/|/admin/login/|.*/health/\w+|{CONTROL_PLANE}/(docs|openapi\.json)"
    r"|/oauth/.*|/connect/callback/.*|/.*\.well-known/.*"
)
# A viewer may post to these, which touch only their own login.
OWN_ACCOUNT = {"/admin/logout/", "/admin/password/"}
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
MARK = "confidential"  # in the name of everything that the owner has


@pytest.fixture(scope="module")
def walk(start_module_server, start_module_upstream, idp, tmp_path_factory):
    """A tenant with one of every record, and each route's path to those records."""
    root = tmp_path_factory.mktemp("repos")
    server = start_module_server(env=idp.env() | {"CONTEXTGW_REPO_ROOTS": root})
    samples = one_of_everything(server, start_module_upstream(), idp, root / "repo", MARK)
    owner, key = server.admin, samples.key
    ids = samples.ids | {name.replace("Id", "_id"): value for name, value in samples.ids.items()}

    operator = Console.of_operator(server)
    operator.submit("tokens/new/", name=MARK)
    viewer = Console(server).log_in(*operator.create_user(MARK, "VIEWER"))
    other_token = secret(operator.submit("tenants/new/", name="other"))
    switch = re.search(r"tenants/\d+/choose/", operator.get("tenants/").text)[0]
    operator.submit(switch)
    other = Console(server).log_in(*operator.create_user("other", "ADMINISTRATOR"))

    surveyed = survey_routes(server)
    paths = {
        route: page["path"] or PARAMETER.sub(lambda name: str(ids.get(name[1], 1)), route)
        for route, page in surveyed.items()
        if not PUBLIC.fullmatch(route) and route != "/admin/logout/"
    }
    return SimpleNamespace(**locals(), audit=owner.items("/audit"))


def send_all(walk, routes, client=http, methods=(), **headers):
    """Each route's answer to each method. Posts carry a CSRF token, so that is not what refuses."""
    if token := client.cookies.get("csrftoken"):
        headers["X-CSRFToken"] = token

    def send(request):
        method, route = request
        address = walk.server.url + walk.paths[route]
        query = {"expectedRevision": "0" * 32} if method == "DELETE" else None
        return client.request(
            method, address, params=query, headers=headers, follow_redirects=False
        )

    requests = [(method, route) for route in routes for method in methods or methods_of(route)]
    with ThreadPoolExecutor(16) as pool:
        answers = dict(zip(requests, pool.map(send, requests), strict=True))
    assert walk.owner.items("/audit") == walk.audit
    return answers


def methods_of(route):
    return METHODS[:2] if route.startswith("/admin/") else METHODS


def console_routes(walk):
    return [route for route in walk.paths if route.startswith("/admin/")]


def other_routes(walk):
    return [route for route in walk.paths if not route.startswith("/admin/")]


def refused(answer):
    to_login = answer.status_code == 302 and re.search("/login|^/me/$", answer.headers["location"])
    asks_to_sign_in = "Sign in to connect" in answer.text and MARK not in answer.text
    return to_login or asks_to_sign_in or answer.status_code in (401, 403, 404, 405)


def test_the_walk_reaches_real_records(walk):
    assert len(console_routes(walk)) > 50
    assert len(other_routes(walk)) > 20
    assert sum("status" in page for page in walk.surveyed.values()) > 50
    assert [route for route, page in walk.surveyed.items() if page.get("status", 0) >= 500] == []
    known = [route for route in other_routes(walk) if route.endswith("Id>")]
    answers = send_all(walk, known, methods=["GET"], Authorization=f"Bearer {walk.owner.token}")
    assert sum(MARK in answer.text for answer in answers.values()) >= 6


def test_a_stranger_is_refused_everywhere(walk):
    stranger = Console(walk.server)
    stranger.get("login/")
    for answers in (
        send_all(walk, walk.paths, stranger.http),
        send_all(walk, other_routes(walk), Authorization=f"Bearer {walk.key['token']}"),
    ):
        assert [request for request, answer in answers.items() if not refused(answer)] == []


def test_another_tenant_finds_nothing_of_the_owners(walk):
    answers = send_all(walk, console_routes(walk), walk.other.http)
    answers |= send_all(walk, other_routes(walk), Authorization=f"Bearer {walk.other_token}")

    for (method, route), answer in answers.items():
        assert answer.status_code < 500, (method, route)
        assert MARK not in answer.text.lower(), (method, route)
        assert refused(answer) or "<" not in route, (method, route)
        if "<" in route and route.startswith("/admin/") and method == "GET":
            assert answer.status_code == 404 or "/tenants/" in route, (method, route)


def test_a_viewer_reads_and_changes_nothing(walk):
    answers = send_all(walk, walk.paths.keys() - OWN_ACCOUNT, walk.viewer.http)

    for (method, route), answer in answers.items():
        reads_console = method == "GET" and route.startswith("/admin/")
        assert refused(answer) or (reads_console and answer.is_success), (method, route)
    for route in ("/admin/users/", "/admin/tokens/", "/admin/tenants/"):
        assert answers["GET", route].status_code == 403
    assert MARK in answers["GET", "/admin/gateways/<str:pk>/settings/"].text


def test_a_form_from_another_site_is_refused(walk):
    def post(route):
        return walk.operator.http.post(walk.server.url + walk.paths[route]).status_code

    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(post, console_routes(walk))) == {403}
