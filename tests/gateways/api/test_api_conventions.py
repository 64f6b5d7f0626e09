"""What holds on every route of the control plane."""

import re

import pytest

from tests.support.clients.admin import DATA_PREFIX, PREFIX, Admin, grant
from tests.support.clients.http import blamed, expect, http, problem

JSON = {"Content-Type": "application/json"}
G, U, K = "/gateways/{g}", "/gateways/{g}/upstreams/{u}", "/v1/api-keys/{k}"
OBJECT_ROUTES = [
    *[(verb, path) for path in (G, U, K) for verb in ("GET", "PATCH", "DELETE")],
    ("GET", f"{G}/upstreams"),
    ("POST", f"{G}/upstreams"),
    ("POST", f"{U}/refresh"),
    ("GET", f"{U}/tools"),
    ("POST", f"{K}/rotate"),
]
ROUTES = [
    *[(verb, path) for path in ("/gateways", "/v1/api-keys") for verb in ("GET", "POST")],
    ("GET", "/databases"),
    *OBJECT_ROUTES,
]


class Estate:
    """One of each object, and a well-formed request for each route."""

    def __init__(self, admin, server):
        self.admin = admin
        self.gateway = admin.create_gateway()
        self.upstream = self.gateway.add(server)
        self.key = self.gateway.create_key()
        self.ids = {"g": self.gateway.id, "u": self.upstream.id, "k": self.key["keyId"]}
        self.before = self.state()

    def state(self):
        return [expect(self.admin.get(path.format(**self.ids)), 200) for path in (G, U, K)]

    def send(self, client, verb, path, **ids):
        owner = {G: self.gateway, U: self.upstream}.get(path)
        revision = {"expectedRevision": owner["revision"]} if owner else {}
        body = {"name": "taken", **revision} if verb == "PATCH" else None
        if (verb, path) == ("POST", f"{G}/upstreams"):
            body = {"name": "new", "kind": "MCP", "mcp": self.upstream["mcp"]}
        params = revision if verb == "DELETE" else None
        return client.request(verb, path.format(**self.ids | ids), body, params=params)


@pytest.fixture(scope="module")
def estate(admin, start_module_upstream):
    return Estate(admin, start_module_upstream())


@pytest.mark.parametrize(("verb", "path"), ROUTES)
def test_only_an_admin_token_opens_a_route(server, estate, verb, path):
    for token in ("wrong", estate.key["token"]):
        response = estate.send(Admin(server.url, token), verb, path)

        problem(response, 401, "authentication-failed")
        assert response.headers["www-authenticate"].startswith("Bearer")
    assert estate.state() == estate.before


@pytest.mark.parametrize("value", [None, "", "Bearer", "Basic YTpi", "Bearer a b", b"Bearer \xff"])
def test_a_missing_or_malformed_credential_is_refused(server, value):
    headers = {} if value is None else {"Authorization": value}

    response = http.get(f"{server.url}{PREFIX}/gateways", headers=headers)

    problem(response, 401, "authentication-failed")


@pytest.mark.parametrize(("verb", "path"), OBJECT_ROUTES)
def test_another_tenants_object_looks_like_a_missing_one(stranger, estate, verb, path):
    missing = {"g": "gw_" + "0" * 32, "u": "up_" + "0" * 32, "k": "0" * 32}
    kind = "resource-not-found" if path.startswith(K) else "gateway-not-found"

    theirs = problem(estate.send(stranger, verb, path), 404, kind)
    nobodys = problem(estate.send(stranger, verb, path, **missing), 404, kind)

    assert theirs["title"] == nobodys["title"]
    assert estate.state() == estate.before


def test_an_upstream_is_reached_only_through_its_own_gateway(admin, stranger, estate):
    for client in (admin, stranger):
        other = client.create_gateway()
        for verb, path in OBJECT_ROUTES:
            if path.startswith(U):
                problem(estate.send(client, verb, path, g=other.id), 404, "upstream-not-found")
    assert estate.state() == estate.before


def test_lists_show_nothing_of_another_tenant(stranger, estate):
    assert estate.gateway.id not in str(stranger.items("/gateways"))
    assert estate.key["keyId"] not in stranger.get("/v1/api-keys").text
    by_gateway = stranger.get("/v1/api-keys", params={"resourceId": estate.gateway.id})
    assert expect(by_gateway, 200) == {"apiKeys": []}


def test_a_key_cannot_be_granted_another_tenants_gateway(stranger, estate):
    body = {"name": "sneaky", "grants": [grant(estate.gateway)]}

    assert blamed(stranger.post("/v1/api-keys", body)) == {"/grants/0/resourceId"}


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b'{"name": ',
        b'{"name": "\xff"}',
        b'{"name": NaN}',
        b'{"name": ' + b"9" * 5000 + b"}",
        b"[]",
        b"null",
        b'{"name": ' + b"[" * 200 + b"]" * 200 + b"}",
        b"[" * 500_000,
    ],
    ids=lambda body: repr(body[:14]),
)
def test_a_body_that_is_not_a_json_object_is_a_400(admin, body):
    problem(admin.post("/gateways", content=body, headers=JSON), 400, "invalid-data")


def test_json_as_editors_and_javascript_write_it_is_understood(admin):
    body = b'\xef\xbb\xbf{\r\n"name": "cut \\ud83d"}\r\n'

    assert expect(admin.post("/gateways", content=body), 201)["name"] == "cut \ufffd"


def test_a_body_over_two_mebibytes_is_a_413(admin):
    body = b'{"name": "big"}' + b" " * 2**21

    problem(admin.post("/gateways", content=body, headers=JSON), 413, "payload-too-large")


def test_an_unknown_member_is_named(admin, estate):
    created = admin.post("/gateways", {"name": "ok", "a/b~c": 1})
    nested = estate.upstream.try_change(mcp={"endpiont": "x"})
    read_only = estate.gateway.try_change(gatewayId="gw_1")

    assert blamed(created, "unknown-request-member") == {"/a~1b~0c"}
    assert blamed(nested, "unknown-request-member") == {"/mcp/endpiont"}
    assert blamed(read_only, "unknown-request-member") == {"/gatewayId"}


@pytest.mark.parametrize("path", ["/gateways", f"{G}/upstreams", f"{U}/tools"])
def test_paging_parameters_are_checked(admin, estate, path):
    path = path.format(**estate.ids)

    for limit in ("0", "201", "-1", "ten", "1.5"):
        assert blamed(admin.get(path, params={"limit": limit})) == {"limit"}
    for cursor in ("not a cursor!", "é", "\x00", "AAAA"):
        problem(admin.get(path, params={"cursor": cursor}), 400, "invalid-cursor")
    expect(admin.get(path, params={"cursor": "A" * 1025}), 400)
    expect(admin.get(path, params={"limit": 200}), 200)


def test_project_ids_are_not_implemented(admin):
    problem(admin.get("/gateways?projectId=1"), 501, "not-implemented")


@pytest.mark.parametrize("path", ["/nowhere", "/gateways/%00", "/gateways/x", "/v1/api-keys/%00"])
def test_a_wrong_path_gets_a_problem_document(admin, path):
    response = admin.get(path)

    assert response.status_code in (400, 404)
    assert response.json()["status"] == response.status_code


def test_a_wrong_verb_gets_a_problem_document(admin):
    assert expect(admin.request("PUT", "/gateways", {}), 405)["status"] == 405


@pytest.mark.parametrize(
    "path",
    [
        "/health/liveness",
        "/health/readiness",
        *[
            f"{plane}/health/{probe}"
            for plane in (PREFIX, DATA_PREFIX)
            for probe in ("live", "ready")
        ],
    ],
)
def test_health_needs_no_credential(server, path):
    assert expect(http.get(server.url + path), 200) == {"status": "UP"}


def test_the_openapi_document_describes_every_route(admin):
    def shape(path):
        return re.sub(r"\{\w+\}", "{}", path.removeprefix(PREFIX))

    paths = expect(admin.get("/openapi.json"), 200)["paths"]

    described = {(verb.upper(), shape(path)) for path in paths for verb in paths[path]}
    assert {(verb, shape(path)) for verb, path in ROUTES} <= described


def test_the_api_page_loads_everything_from_this_server(server):
    page = http.get(f"{server.url}{PREFIX}/docs")

    assets = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page.text)
    assert page.status_code == 200 and assets
    for asset in assets:
        assert asset.startswith("/") and not asset.startswith("//")
        assert http.get(server.url + asset).status_code == 200


def test_one_400_lists_faults_of_form_and_of_meaning_together(admin, upstream):
    gateway = admin.create_gateway(cache="DISABLED")
    added, cached = gateway.add(upstream), {"cache": {"ttlSeconds": 5}}
    no_secret = {"endpoint": upstream.url, "authentication": {"methods": [{"bearer": {}}]}}
    secret = "/mcp/authentication/methods/0/bearer/value"
    elsewhere = grant(gateway, resourceId="gw_" + "0" * 32, actions=["own"])

    def create(**body):
        return admin.post(f"{gateway.path}/upstreams", {"kind": "MCP", **body})

    def pointers(response):
        return {error["pointer"] for error in expect(response, 400)["errors"]}

    assert pointers(create(name="", repoContext={})) == {"/name", "/mcp", "/repoContext"}
    assert pointers(create(name="", mcp={"endpoint": 1})) == {"/name", "/mcp/endpoint"}
    assert pointers(create(name="!", mcp=no_secret, toolPolicies={"echo": cached})) == {
        "/namespace",
        secret,
        "/toolPolicies/echo/cache",
    }
    assert pointers(added.try_change(enabled=1, kind="REPO_CONTEXT", mcp=no_secret)) == {
        "/enabled",
        "/kind",
        secret,
    }
    assert pointers(added.try_change(name="", toolPolicies={"echo": cached, "gone": cached})) == {
        "/name",
        "/toolPolicies/echo/cache",
        "/toolPolicies/gone",
        "/toolPolicies/gone/cache",
    }
    assert pointers(gateway.try_change(name="", databaseId="nowhere")) == {"/name", "/databaseId"}
    assert pointers(admin.post("/v1/api-keys", {"name": "a b", "grants": [elsewhere]})) >= {
        "/name",
        "/grants/0/resourceId",
    }
