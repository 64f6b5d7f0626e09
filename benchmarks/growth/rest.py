"""The REST API. A write includes its wait of one lease, which is 100 ms."""

import re
import secrets
from functools import partial
from typing import Any

from benchmarks.growth.installation import EVERYONE, TOOLS, Installation
from benchmarks.growth.stopwatch import Stopwatch
from tests.support.clients.admin import grant


def call(
    site: Installation, watch: Stopwatch, route: str, expect: str, body: Any = None, **options: Any
) -> Any:
    """`route` is a method and a path, and may end in a remark after a comma."""
    method, path = route.partition(",")[0].split()
    step = partial(site.admin.request, method, path, body, **options)
    response = watch.time(re.sub("[a-z_]*[0-9a-f]{32}", "*", route), step, expect)
    return response.json() if "json" in response.headers.get("content-type", "") else None


def reads(site: Installation, watch: Stopwatch) -> None:
    gateway, upstream, ids = site.gateway.path, site.upstream.path, site.ids
    person, repo = f"/people/{ids['people']}", f"/repos/{ids['repos']}"
    for path, expect in {
        "/gateways": "mcpEndpoint",
        gateway: "Engineering",
        f"{gateway}/upstreams": "toolCount",
        upstream: "ttlSeconds",
        f"{upstream}/tools": "nextCursor",
        f"{gateway}/upstreams/{ids['surface']}, a Surface": "e4:{id}",
        "/v1/api-keys": "agent-499",
        f"/v1/api-keys?resourceId={ids['gateways']}": "agent-0",
        f"/v1/api-keys/{ids['keys']}": ids["gateways"],
        "/v1/subject-grants": "nextCursor",
        "/people": EVERYONE,
        "/people?search=u199": "u199@",
        person: EVERYONE,
        f"{person}/tools": "__get_19",
        "/audit": "nextCursor",
        "/audit?targetId=none": "[]",
        f"{gateway}/calls": "nextCursor",
        f"{gateway}/calls?tool=none": "[]",
        f"{gateway}/calls?traceId={'0' * 32}": "[]",
        "/repos": "repo-",
        repo: "repo-0",
        f"{repo}/gathers": "PUBLISHED",
        f"{repo}/context": "skill-9",
        "/repo-credentials": "items",
        "/connections": "items",
        "/databases": "default",
        "/configuration": "repo-19",
        "/openapi.json": "listGateways",
    }.items():
        call(site, watch, f"GET {path}", expect)
    watch.time("GET /metrics", site.metrics, site.gateway.id)


def writes(site: Installation, watch: Stopwatch) -> None:
    send = partial(call, site, watch)
    made = send("POST /gateways", "New", {"name": "New"})
    gateway = f"/gateways/{made['gatewayId']}"
    made = send(f"PATCH {gateway}", "Other", {"name": "Other", **revision(made)})
    send(f"DELETE {gateway}/cache", "")
    body = {"name": "New", "kind": "MCP", "mcp": {"endpoint": site.large.url}}
    site.offer_tools(secrets.token_hex())
    added = send(f"POST {gateway}/upstreams", f'"toolCount":{TOOLS * site.scale + 1}', body)
    upstream = f"{gateway}/upstreams/{added['upstreamId']}"
    send(f"POST {upstream}/refresh", "toolCount")
    body = {"toolPolicies": site.policies(30), **revision(added)}
    added = send(f"PATCH {upstream}, tool policies", '"ttlSeconds":30', body)
    site.offer_tools(secrets.token_hex())
    send(f"POST {upstream}/check, all changed", '"get_99"')
    pending = send(f"GET {upstream}/pending-catalog", "/description")
    reviewed = {"pendingRevision": pending["revision"]}
    send(f"POST {upstream}/pending-catalog/dismiss", "toolCount", reviewed)
    send(f"POST {upstream}/pending-catalog/accept", "toolCount", reviewed)
    send(f"DELETE {upstream}", "", params=revision(added))
    send(f"DELETE {gateway}", "", params=revision(made))
    surface = f"{site.gateway.path}/upstreams/{site.ids['surface']}"
    send(f"POST {surface}/refresh, a Surface", "toolCount")
    access(site, watch)
    repos(site, watch)
    options = {"content": site.file.read_bytes(), "params": {"dryRun": "true"}}
    send("POST /configuration/apply, dry run", "Nothing to change", **options)


def revision(record: dict[str, Any]) -> dict[str, str]:
    return {"expectedRevision": record["revision"]}


def access(site: Installation, watch: Stopwatch) -> None:
    send, own = partial(call, site, watch), site.gateway.id
    every = [gateway["gatewayId"] for gateway in site.admin.items("/gateways", limit=200)]
    made = send("POST /v1/api-keys", "token", {"name": "new", "grants": [grant(site.gateway)]})
    key = f"/v1/api-keys/{made['keyId']}"
    grants = [grant(site.gateway, resourceId=each) for each in every]
    send(f"PATCH {key}, every Gateway", own, {"grants": grants})
    send(f"POST {key}/rotate", own)
    send(f"DELETE {key}", "")
    holder = {"issuer": site.idp.issuer, "product": "context-gateway", "group": "new"}
    for remark, terms, expect in (
        ("granting", {"actions": ["use"]}, own),
        ("removing", None, "{}"),
    ):
        body = holder | {"grants": {"gateway": dict.fromkeys(every, terms)}}
        send(f"POST /v1/subject-grants/apply, {remark} every Gateway", expect, body)
    person = site.admin.items("/people", search="u123@")[0]["personId"]
    send(f"POST /people/{person}/block", '"blocked":true')
    send(f"DELETE /people/{person}/block", '"blocked":false')


def repos(site: Installation, watch: Stopwatch) -> None:
    send = partial(call, site, watch)
    made = send("POST /repos", "webhookSecret", {"slug": "new", "source": str(site.source)})
    repo = f"/repos/{made['repoId']}"
    made = send(f"PATCH {repo}", "vendor", {"exclude": ["vendor"], **revision(made)})
    send(f"POST {repo}/gathers", "QUEUED", {})
    send(f"DELETE {repo}", "", params=revision(made))
    body = {"name": "new", "host": "localhost", "token": "secret"}
    made = send("POST /repo-credentials", "localhost", body)
    send(f"DELETE /repo-credentials/{made['credentialId']}", "", params=revision(made))
