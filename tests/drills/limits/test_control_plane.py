"""From docs/api.md, limits.md, tool-rules.md, data-models.md, repos.md, import.md
and configuration-as-code.md.
"""

import json
import secrets
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.drills.limits.edges import MIB, cap_memory, names, nested, padded
from tests.support.clients.admin import PREFIX, grant
from tests.support.clients.http import http, problem
from tests.support.clients.repos import watch
from tests.support.clients.surfaces import entity, field
from tests.support.processes import eventually
from tests.support.servers.git import GitRepo


def of_gateway(**members):
    return "/gateways", {"name": "a", **members}


def of_upstream(**members):
    return "{gateway}/upstreams", {"name": "a", "kind": "MCP", "mcp": {}, **members}


def of_policy(**policy):
    return of_upstream(toolPolicies={"echo": policy})


def of_key(tools=None, **members):
    return "/v1/api-keys", {"name": "a", "grants": [{"tools": tools} if tools else {}], **members}


def of_surface(*fields, model=None, **members):
    model = {"entities": [entity("Order", "order:{id}", *fields, **members)], **(model or {})}
    surface = {"databaseId": "records", "dataModel": model}
    return "{gateway}/upstreams", {
        "name": "a",
        "kind": "CONTEXT_SURFACE",
        "contextSurface": surface,
    }


def of_model_size(size):
    empty = of_surface(model={"notes": ""})[1]["contextSurface"]["dataModel"]
    return of_surface(model={"notes": "x" * (size - len(json.dumps(empty, separators=",:")))})


def of_mcp(**members):
    return of_upstream(mcp=members)


def of_methods(*methods):
    return of_mcp(authentication={"methods": list(methods)})


def of_oauth(**members):
    return of_methods({"oauth2User": members})


def of_repo(**members):
    return "/repos", {"slug": secrets.token_hex(8), "source": "{repo}", **members}


def of_build(**members):
    return of_repo(builds={"Dockerfile": members})


def of_credential(**members):
    credential = {"name": secrets.token_hex(8), "host": "localhost", "token": "a"}
    return "/repo-credentials", credential | members


def of_entities(count):
    return of_surface(model={"entities": [entity(name, f"{name}:{{id}}") for name in names(count)]})


def header(name, value="a"):
    return {"header": {"name": name, "value": value}}


def vector(size):
    return field("v", "list[float]", {"type": "vector", "vector_dim": size})


def tag(**members):
    return field("state", index="tag", **members)


def related(count):
    return [{"name": name, "target": "Order", "source_field": "id"} for name in names(count)]


# The most that is taken, and a request with that much.
MEMBERS = {
    "gateway_name": (128, lambda n: of_gateway(name="x" * n)),
    "gateway_description": (1024, lambda n: of_gateway(description="x" * n)),
    "tool_name_length": (64, lambda n: of_gateway(maxToolNameLength=n)),
    "caller_rate": (10**6, lambda n: of_gateway(callerRateLimit={"callsPerMinute": n})),
    "upstream_rate": (10**6, lambda n: of_upstream(rateLimit={"callsPerMinute": n})),
    "key_rate": (10**6, lambda n: of_key(rateLimit={"callsPerMinute": n})),
    "namespace": (32, lambda n: of_upstream(namespace="x" * n)),
    "timeout": (3600, lambda n: of_upstream(timeoutSeconds=n)),
    "cache_lifetime": (86_400, lambda n: of_policy(cache={"ttlSeconds": n})),
    "handle_lifetime": (86_400, lambda n: of_policy(compression={"ttlSeconds": n})),
    "redaction_paths": (64, lambda n: of_policy(redact=[f"$.{name}" for name in names(n)])),
    "patterns": (1000, lambda n: of_key({"allow": names(n)})),
    "pattern_length": (128, lambda n: of_key({"deny": ["x" * n]})),
    "instructions": (16_384, lambda n: of_gateway(instructions="x" * n)),
    "redaction_path_length": (256, lambda n: of_policy(redact=["$.".ljust(n, "x")])),
    "key_name": (64, lambda n: of_key(name="x" * n)),
    "grants": (2000, lambda n: of_key(grants=[{} for _ in range(n)])),
    "secret": (16_384, lambda n: of_methods(header("A", "x" * n))),
    "header_name": (128, lambda n: of_methods(header("x" * n))),
    "methods": (32, lambda n: of_methods(*map(header, names(n)))),
    "client_id": (1024, lambda n: of_oauth(clientId="x" * n)),
    "scopes": (200, lambda n: of_oauth(scopes=names(n))),
    "scope_length": (512, lambda n: of_oauth(scopes=["x" * n])),
    "ref": (255, lambda n: of_repo(ref="x" * n)),
    "gather_interval": (365 * 86_400, lambda n: of_repo(intervalSeconds=n)),
    "excluded_globs": (200, lambda n: of_repo(exclude=names(n))),
    "excluded_glob_length": (512, lambda n: of_repo(exclude=["x" * n])),
    "webhook_secret": (512, lambda n: of_repo(webhookSecret="x" * n)),
    "build_target": (128, lambda n: of_build(target="x" * n)),
    "build_argument": (4096, lambda n: of_build(buildArgs={"A": "x" * n})),
    "repo_token": (4096, lambda n: of_credential(token="x" * n)),
    "entities": (200, of_entities),
    "vector_size": (32_768, lambda n: of_surface(vector(n))),
    "data_model_size": (MIB, of_model_size),
    "indexed_fields": (100, lambda n: of_surface(*(field(name, index="tag") for name in names(n)))),
    "relationships": (100, lambda n: of_surface(relationships=related(n))),
    "allowed_values": (128, lambda n: of_surface(tag(allowed_values=names(n)))),
    "allowed_value_size": (256, lambda n: of_surface(tag(allowed_values=["x" * n]))),
}


@pytest.mark.parametrize("name", MEMBERS)
def test_limit_of_a_member(name, gateway, upstream, tmp_path):
    most, request_with = MEMBERS[name]

    def post(amount):
        path, body = request_with(amount)
        if "mcp" in body:
            body["mcp"]["endpoint"] = upstream.url
        if "source" in body:
            body["source"] = str(GitRepo(tmp_path / str(amount), {"a": ""}))
        for each in body.get("grants", ()):
            each.update(grant(gateway))
        return gateway.admin.post(path.format(gateway=gateway.path), body)

    refused, taken = post(most + 1), post(most)

    assert refused.status_code == 400 and refused.json()["detail"], refused.text
    assert taken.status_code == 201, taken.text
    if "contextSurface" in taken.json():  # or it would be followed for the rest of the run
        revision = {"expectedRevision": taken.json()["revision"]}
        gateway.admin.delete(
            f"{gateway.path}/upstreams/{taken.json()['upstreamId']}", params=revision
        )


def test_limit_of_a_grace_period(gateway):
    path = f"/v1/api-keys/{gateway.create_key()['keyId']}/rotate"

    def status(seconds):
        return gateway.admin.post(path, params={"graceSeconds": seconds}).status_code

    assert (status(366 * 86_400 + 1), status(366 * 86_400)) == (400, 200)


def test_limit_of_a_page(server):
    assert server.admin.get("/gateways", params={"limit": 200}).status_code == 200
    assert server.admin.get("/gateways", params={"limit": 201}).status_code == 400


def test_limit_of_nesting(server):
    def complaint(depth):
        return server.admin.post("/gateways", {"name": nested(depth - 1)}).json()["detail"]

    assert "nested" not in complaint(128) and "128 levels" in complaint(129)


def test_limits_of_bodies_and_slugs(server, tmp_path):
    source = GitRepo(tmp_path / "repo", {"a": ""})
    repo = watch(server.admin, source, slug="x" * 64)
    assert server.admin.post("/repos", {"slug": "x" * 65, "source": str(source)}).status_code == 400

    for path, most, document, status in [
        ("/gateways", 2 * MIB, {"name": "a"}, 201),
        (f"{repo.path}/traces", 20 * MIB, {"commit": source.head}, 201),
        (f"{repo.path}/webhook", 25 * MIB, {}, 401),
    ]:
        assert server.admin.post(path, content=padded(document, most)).status_code == status
        too_large = padded(document, most + 1)
        for content in (too_large, iter([too_large])):  # with its length declared, and without
            problem(server.admin.post(path, content=content), 413, "payload-too-large")


def test_limit_of_bodies_arriving_at_once(server, tmp_path):
    repo = watch(server.admin, GitRepo(tmp_path / "repo", {"a": ""}))
    sent = []
    body, may_end = padded({}, 25 * MIB), threading.Event()

    def pieces():
        yield body[:-1]
        sent.append(True)
        may_end.wait(30)
        yield body[-1:]

    def deliver(_):
        signature = {"X-Hub-Signature-256": "sha256=" + "0" * 64}
        return http.post(repo["webhookUrl"], content=pieces(), headers=signature).status_code

    with ThreadPoolExecutor(80) as pool:
        statuses = pool.map(deliver, range(80))
        eventually(lambda: len(sent) == 80)
        assert server.admin.create_gateway()
        may_end.set()
        counted = Counter(statuses)

    assert counted.keys() == {401, 503} and counted[401] <= 5
    assert deliver(0) == 401


def test_limit_of_a_forms_fields(capped):
    """Django logs this refusal with a traceback, which the fixture `server` would not allow."""

    def answer(count):
        return http.post(f"{capped.url}/oauth/token", data=dict.fromkeys(names(count), "a"))

    assert answer(10_000).json()["error"] == "unsupported_grant_type"
    assert answer(10_001).status_code == 400


def test_limit_of_headers(server):
    def status(size):
        return http.get(f"{server.url}{PREFIX}/health/live", headers={"X": "x" * size}).status_code

    assert (status(63 * 1024), status(MIB)) == (200, 431)


def test_limits_of_an_imported_file(server, tmp_path):
    def printed(servers, size):
        file = tmp_path / "mcp.json"
        file.write_bytes(padded({"mcpServers": dict.fromkeys(names(servers), 0)}, size))
        done = server.run("import", file, check=False, preexec_fn=cap_memory)
        return done.stdout + done.stderr

    assert "not an object" in printed(200, 16 * MIB)
    assert "more than 200 servers" in printed(201, 0)
    assert "over 16 MiB" in printed(1, 16 * MIB + 1)


def repeated(count):
    """YAML of exactly this many values, once its aliases are expanded."""
    thousands, ones = divmod(count - 1006, 1000)
    return f"gateways: []\nx-a: &a [{'0,' * 999}]\nx-b: [{'*a,' * thousands}{'0,' * ones}]"


def records(count):
    """With a fault in each, which is found only once their number has been accepted."""
    return "gateways:\n" + "- {name: 0, a: 0}\n" * count


# The most that is read, what is said past it, and a file with that much.
FILES = {
    "size": (16 * MIB, "16", lambda n: "gateways: []\n#".ljust(n, "x")),
    "values": (1_000_000, "1,000,000 values", repeated),
    "plain_values": (10**6, "1,000,000 values", lambda n: f"gateways: []\nx-a: [{'0,' * (n - 5)}]"),
    "levels": (64, "64 levels", lambda n: f"gateways: []\nx-a: {nested(n)}"),
    "key_length": (1024, "1,024 characters", lambda n: f"gateways: []\n? {'x-'.ljust(n, 'x')}"),
    "records": (30_000, "30,000 records", records),
}


@pytest.mark.parametrize("name", FILES)
def test_limit_of_an_applied_file(name, server):
    most, complaint, file_with = FILES[name]

    def apply(amount):
        return server.admin.post(
            "/configuration/apply", content=file_with(amount), params={"dryRun": "true"}
        )

    taken, refused = apply(most), apply(most + 1)

    assert taken.status_code == 200 or (name == "records" and "line 2" in taken.json()["detail"])
    assert refused.status_code in (400, 413) and complaint in refused.json()["detail"]
