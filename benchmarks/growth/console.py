"""The console. A form's time includes the wait of one lease, and the page that follows."""

import re
import secrets
from functools import partial
from typing import Any

from benchmarks.growth.installation import Installation
from benchmarks.growth.stopwatch import Stopwatch

NEED_A_QUERY = ("/tool/", "/accept/", "/dismiss/")
OF_A_SURFACE = re.compile("/(model|indexing|new-entity|entities)/")
QUERIES = {
    "?period=month": "Upstream health",
    "keys/?q=agent-499": "agent-499",
    "people/?q=u199": "u199@",
    "audit/?q=nothing": "Nothing matches",
    "calls/?outcome=failed": "badge bad",
    "calls/?q=nothing": "No call matches",
    "gateways/*/playground/?q=order+total": "Best matches",
    "gateways/*/playground/?tool=large__get_0": "Its definition",
    "gateways/*/add/?kind=REPO_CONTEXT": "repo-19",
    "upstreams/*/tool/?name=get_1": "Input schema",
}


def address(site: Installation, route: str) -> str:
    kind = "surface" if OF_A_SURFACE.search(route) else route.partition("/")[0]
    path = route.replace("entities/*", "entities/E0").replace("*", str(site.ids.get(kind, "*")))
    return f"{site.server.url}/admin/{path}"


def pages(site: Installation, watch: Stopwatch) -> None:
    for route, expect in (dict.fromkeys(site.routes, "topbar") | QUERIES).items():
        path = address(site, route)
        if "*" not in path and not route.endswith(("/export/", *NEED_A_QUERY)):
            watch.time(f"/admin/{route}", partial(site.console.get, path), expect)


def downloads(site: Installation, watch: Stopwatch) -> None:
    for route, expect in {"audit/export/": "agent-499", "calls/export/": "search_tools"}.items():
        watch.time(f"/admin/{route}", partial(site.console.get, route), expect)


def forms(site: Installation, watch: Stopwatch) -> None:
    def send(route: str, expect: str, /, **changes: Any) -> Any:
        path = address(site, route)
        step = partial(site.console.submit, path, site.console.open(path), **changes)
        return watch.time(f"Sending /admin/{route.partition('?')[0]}", step, expect)

    name = f"new-{secrets.token_hex(4)}"
    send("gateways/new/", "Created", name=name)
    send("gateways/*/settings/", "Saved", description=name)
    send("gateways/*/purge/", "is empty")
    send("gateways/*/connect/", "data-shown-once", name=name)
    send("gateways/*/people/new/", "Granted", group=name)
    send("gateways/*/playground/?tool=large__echo", "OK")
    send("grants/*/", "Saved")
    send("keys/new/", "is ready", name=name, **{"grants-0-gateway": site.gateway.id})
    send("keys/*/", "Saved")
    send("upstreams/*/settings/", "Saved")
    send("upstreams/*/tool/?name=get_1", "Saved", **{"policy-cache": secrets.randbelow(999) + 1})
    site.offer_tools(name)
    checked = send("upstreams/*/changes/check/", "changes to review")
    revision = re.findall("revision=([0-9a-f]{32})", checked.text)[0]
    send(f"upstreams/*/changes/accept/?revision={revision}", "Accepted")
    send("upstreams/*/refresh/", "Found")
    send("upstreams/*/entities/*/", "Saved", description=name)
    send("repos/*/settings/", "Saved")
    send("configuration/", "unchanged", file=site.admin.get("/configuration").text)
