"""What `serve --demo` adds. Running it again finds what it made before."""

import json
import socket
from contextlib import ExitStack
from typing import Any

from django.utils.crypto import salted_hmac

from gateway_project.demo import records
from gateway_project.demo.repo import SLUG, watch_sample_repo
from gateway_project.supervisor import SupervisedProcess
from gateways.actions.gateways import create_gateway
from gateways.actions.keys import create_key, key_token
from gateways.freshness import wait_out_lease
from gateways.models import AgentKey, Gateway, Tenant
from upstreams.actions import create_upstream, update_upstream
from upstreams.models import Upstream
from upstreams.policies import CachePolicy, ToolPolicy

ACTOR = "demo"
TRACKER_POLICIES = {"get_issue": ToolPolicy(cache=CachePolicy(ttl_seconds=60))}


def derived_secret(purpose: str) -> str:
    """A secret that every run can print again although only its hash is stored."""
    return salted_hmac("contextgw.demo", purpose, algorithm="sha256").hexdigest()


def demo_password() -> str:
    return derived_secret("password")[:20]


@wait_out_lease()
def start_demo(stack: ExitStack) -> tuple[list[str], list[str]]:
    """Start and register the sample server. Returns lines to print: examples, and the access."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    arguments = ["gateway_project.demo.server", str(listener.fileno())]
    stack.callback(SupervisedProcess("demo server", arguments, [listener.fileno()]).stop)

    gateway = demo_gateway("Demo")
    searching = demo_gateway("Demo with search", tool_exposure_mode=Gateway.Mode.SEARCH)
    config = {"endpoint": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}
    has_records = records.start_sample_redis(stack)
    surface = {"databaseId": records.DATABASE_ID, "dataModel": records.MODEL}
    for each in (gateway, searching):
        ensure_upstream(each, "tracker", "MCP", config, tool_policies=TRACKER_POLICIES)
        ensure_upstream(each, "repos", "REPO_CONTEXT", {})
        if has_records:
            ensure_upstream(each, "shop", "CONTEXT_SURFACE", surface)
    watch_sample_repo(gateway.tenant, ACTOR)
    key = demo_key(gateway, searching)
    access = [f"  Endpoint     {gateway.mcp_endpoint}", f"  Key          {key}"]
    return examples(gateway, searching, key, has_records), access


def demo_gateway(name: str, **values: Any) -> Gateway:
    gateway_id = f"gw_{derived_secret(name)[:32]}"
    values |= {"id": gateway_id, "name": name, "widen_output_schemas": True}
    return Gateway.objects.filter(pk=gateway_id).first() or create_gateway(
        Tenant.operators(), actor=ACTOR, **values
    )


def ensure_upstream(
    gateway: Gateway, name: str, kind: str, config: dict[str, Any], **initial: Any
) -> None:
    if upstream := Upstream.objects.filter(gateway=gateway, namespace=name).first():
        update_upstream(upstream, upstream.revision, actor=ACTOR, config=config)
    elif failure := create_upstream(
        gateway, actor=ACTOR, name=name, kind=kind, config=config, **initial
    ).failure:
        raise failure


def demo_key(gateway: Gateway, *others: Gateway) -> str:
    # The secret follows the key's random id, so a revoked demo key never comes back.
    for key in AgentKey.objects.filter(name="demo", grants__gateway=gateway):
        if key.accepts(token := key_token(key.pk, derived_secret(key.pk))):
            return token
    grants = [{"gateway": each, "actions": ["use"]} for each in (gateway, *others)]
    tenant = gateway.tenant
    return create_key(tenant, actor=ACTOR, name="demo", grants=grants, secret=derived_secret)[1]


def examples(gateway: Gateway, searching: Gateway, key: str, has_records: bool) -> list[str]:
    endpoint, credential = gateway.mcp_endpoint, f"'Authorization: Bearer {key}'"

    def curl(target: Gateway, tool: str, **arguments: Any) -> str:
        return send(target, "tools/call", {"name": tool, "arguments": arguments})

    def send(target: Gateway, method: str, params: dict[str, Any]) -> str:
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        headers = f"-H {credential} -H 'Content-Type: application/json'"
        return f"  curl -s {target.mcp_endpoint} {headers} -d '{request}'"

    surface = [
        "Search records in Redis, with a tool generated from their data model:",
        curl(gateway, "shop__search_product_by_text", query="camping light", limit=2),
    ]
    return [
        "Call a tool (a repeat comes from the cache):",
        curl(gateway, "tracker__get_issue", number=7),
        "",
        "Get 2,000 issues as a small handle, which an agent can count and query:",
        curl(gateway, "tracker__list_issues"),
        "",
        "Ask how a git repository's image starts, and what is risky in it:",
        curl(gateway, "repos__get_repo_context", repo=SLUG),
        "",
        *(surface if has_records else ["Install redis-server to see a Context Surface here too."]),
        "",
        "Search for a tool, on a second Gateway that lists none:",
        curl(searching, "search_tools", query="list issues", limit=1),
        "",
        "Read a resource (there is a prompt too, and tracker__close_issue asks its user first):",
        send(gateway, "resources/read", {"uri": "tracker://issues/7"}),
        "",
        "Add it to Claude Code:",
        f"  claude mcp add --transport http contextgw {endpoint} --header {credential}",
    ]
