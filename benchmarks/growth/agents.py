"""What agents do that the other suites do not time. Results grow with the installation too."""

import json
import secrets
from dataclasses import replace
from typing import Any

from benchmarks.frame import endpoint_of
from benchmarks.growth.installation import EVERYONE, OFFERINGS, TOOLS, Installation
from benchmarks.growth.stopwatch import Stopwatch
from benchmarks.load import Endpoint, Request, run_wrk
from tests.support.clients.admin import Gateway, grant
from tests.support.servers.upstream import ScriptedUpstream, data_result, text_result

DONE = ["done"]


def after_changes(site: Installation, watch: Stopwatch) -> None:
    gateway, endpoint = site.gateway, endpoint_of(site.gateway, "large")
    call, last = endpoint.call("get_0", {}, expect=DONE), f"large__get_{TOOLS * site.scale - 1}"
    call.send()
    watch.send("A call", call)
    rule = {"deny": ["large__get_1*", secrets.token_hex(4)]}
    narrowed = replace(endpoint, token=site.admin.create_key(grant(gateway, tools=rule))["token"])
    watch.send("First call after a new key", call)
    watch.send("First list of a narrowed key", narrowed.list_tools(expect=[last]))
    watch.send("Its next list", narrowed.list_tools(expect=[last]))
    person = replace(endpoint, token=site.idp.token(site.idp.add_user(EVERYONE)))
    watch.send("First call of a new person", person.call("get_0", {}, expect=DONE))
    site.upstream.reload().change(timeoutSeconds=60 + secrets.randbelow(3000))
    watch.send("First call after an Upstream's change", call)
    gateway.reload().change(toolExposureMode="SEARCH")
    search = endpoint_of(gateway).call("search_tools", {"query": last}, expect=[last])
    watch.send("First search after a Gateway's change", search)
    gateway.change(toolExposureMode="FULL")


def many_callers(site: Installation, watch: Stopwatch) -> None:
    gateway = Gateway(site.admin, "/gateways", site.ids["busy"], {}).reload()
    first, *others = (Endpoint(gateway.endpoint(), token, "up__") for token in site.ids["callers"])
    request = replace(first.call("echo", {"text": "hello"}, expect=["hello"]), also_to=others)
    for work, limit in {"no limit": None, "a rate limit": {"callsPerMinute": 10_000}}.items():
        gateway.change(callerRateLimit=limit)
        run_wrk(request, connections=32, seconds=1 + site.scale // 5)  # loads the keys
        timing = run_wrk(request, connections=32, seconds=site.bench.seconds)
        watch.note(f"1,000 calls by half of the keys, with {work}", 1e6 / timing.per_second)


def offerings(site: Installation, watch: Stopwatch) -> None:
    agent, last = site.gateway.agent(), OFFERINGS * site.scale - 1
    for method, params, expect in [
        ("prompts/list", {}, f"large__prompt_{last}"),
        ("prompts/get", {"name": f"large__prompt_{last}"}, "messages"),
        ("resources/list", {}, f"page/{last}"),
        ("resources/templates/list", {}, f"space{last}"),
        ("resources/read", {"uri": f"wiki://space{last}/home"}, "contents"),
    ]:
        message = agent.message(method, params)
        watch.time(method, lambda message=message: agent.post(message), expect)
    repos = endpoint_of(site.gateway, "repos")
    for tool, arguments, expect in [
        ("list_repos", {}, "repo-0"),
        ("get_repo_context", {"repo": "repo-0"}, "skill-"),
        ("get_repo_detail", {"repo": "repo-0", "kind": "probe", "name": "projects"}, "express"),
        ("get_skill", {"repo": "repo-0", "name": "skill-9"}, "Steps"),
    ]:
        watch.send(tool, repos.call(tool, arguments, expect=[expect]))


def shapes(count: int) -> dict[str, Any]:
    """Results that are not a list of flat records. Each takes some 100 bytes for one of `count`."""
    users = [{"id": n, "email": f"u{n}@example.test", "bio": "naïve " * 7} for n in range(count)]
    orders = [{"lines": [{"sku": f"s{n}", "price": 2} for n in range(4)]}] * count
    return {
        "users": data_result({"users": users}),
        "nested": data_result({"page": {"orders": orders}}),
        "map": data_result({f"host-{n}": user for n, user in enumerate(users)}),
        "numbers": data_result({"values": list(range(count * 15))}),
        "log": text_result("".join(f"{n:09} {'word ' * 18}\n" for n in range(count))),
    }


def serve(site: Installation, results: dict[str, Any], **policies: Any) -> Endpoint:
    """A new Gateway, whose tools answer with these results."""
    upstream = site.bench.enter_context(ScriptedUpstream())
    for name, result in results.items():
        encoded = json.dumps(result | {"resultType": "complete"}, ensure_ascii=False).encode()
        upstream.add_tool(name, lambda request, encoded=encoded: request.reply_raw(encoded))
    gateway = site.admin.create_gateway()
    gateway.add(upstream, toolPolicies=policies)
    return endpoint_of(gateway)


def large_results(site: Installation, watch: Stopwatch) -> None:
    count, whole = 2000 * site.scale, {"compression": {"capture": "NEVER"}}
    results = shapes(count)
    endpoint = serve(
        site,
        results | dict.fromkeys(["paths", "descent"], results["users"]) | {"few": cached(site)},
        paths=whole | {"redact": ["$.users[*].email"]},
        descent=whole | {"redact": ["$..email"]},
        few=whole | {"cache": {"ttlSeconds": 600}},
    )

    def call(tool: str, expect: str, **arguments: Any) -> Request:
        return endpoint.call(tool, arguments, expect=[expect])

    call("up__paths", "[redacted]").send()  # starts a worker process
    for number in range(3):
        watch.send("Redacting $.users[*].email in 0.4 and 4 MB", call("up__paths", "[redacted]"))
        watch.send("Redacting $..email in the same", call("up__descent", "[redacted]"))
        watch.send("Cache miss, 20 and 200 kB", call("up__few", "u99@", page=number))
        watch.send("Cache hit, the same", call("up__few", '"hit"', page=number))
        held = {}
        for name in results:
            stub = watch.send(f"Holding {name}", call(f"up__{name}", '"handle":"h_'))
            held[name] = stub["structuredContent"]["handle"]
        for name, tool, expect, arguments in [
            ("users", "count", f'"distinct":{count},', {"groupBy": "email"}),
            ("users", "query", '"total":1,', {"jsonpath": "$.users[?search(@.email,'u77@')]"}),
            ("nested", "aggregate", f":{count * 8},", {"jsonpath": "$.*.orders[*].lines[*].price"}),
            ("map", "count", '"count":77', {"jsonpath": "$[?@.id<77]"}),
            ("numbers", "count", '"count":77', {"jsonpath": "$.values[?@<77]"}),
            ("log", "page", f"{count // 2:09} ", {"offset": count // 2 * 101}),
        ]:
            request = call(f"{tool}_results", expect, handle=held[name], **arguments)
            watch.send(f"{tool}_results on {name}", request)
        for handle in held.values():
            call("release_results", "released", handle=handle).send()


def cached(site: Installation) -> Any:
    return shapes(100 * site.scale)["users"]
