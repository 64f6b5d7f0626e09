"""A company's installation, at its usual size times `scale`."""

import json
import random
from itertools import cycle
from typing import Any

from benchmarks.frame import Bench
from benchmarks.monorepo import NOUNS, build_monorepo
from tests.support.clients.admin import Gateway, Upstream, grant
from tests.support.clients.console import Console
from tests.support.clients.http import http
from tests.support.clients.surfaces import entity, field
from tests.support.crowd import SERVICES, TEAMS, numbered, run_beside
from tests.support.processes import eventually
from tests.support.server import Server
from tests.support.servers.idp import IdentityProvider
from tests.support.servers.talkative import TalkativeUpstream
from tests.support.servers.upstream import ScriptedUpstream, text_result

PEOPLE, GATEWAYS, UPSTREAMS, KEYS, REPOS, CALLS = 200, 20, 50, 500, 20, 100_000
# Of one Gateway, Upstream, repo and Surface, which grow with the installation.
OWN_UPSTREAMS, TOOLS, POLICIES, OFFERINGS, FILES, SKILLS, ENTITIES = 5, 100, 10, 50, 500, 10, 5
EVERYONE = "staff"
TYPES = [
    {"type": "string"},
    {"type": "integer", "minimum": 1},
    {"type": "array", "items": {"type": "string"}},
    {"anyOf": [{"type": "string", "enum": NOUNS[:3]}, {"type": "null"}]},
]


def made_up_tools(seed: str, count: int) -> list[dict[str, Any]]:
    """Definitions of about 800 bytes, which no other seed gives."""
    chance = random.Random(seed)

    def words(length: int) -> str:
        return " ".join(chance.choices(NOUNS, k=length))

    def schema() -> dict[str, Any]:
        names = chance.sample(NOUNS, chance.randrange(1, 8))
        members = {name: chance.choice(TYPES) | {"description": words(9)} for name in names}
        return {"type": "object", "properties": members, "required": names[:1]}

    return [
        {"name": f"get_{number}", "description": words(30), "inputSchema": schema()}
        for number in range(count)
    ]


class Installation:
    """Set up by `apply`, `gather` and `fill`, in that order. No job worker disturbs it."""

    def __init__(self, bench: Bench, scale: int) -> None:
        self.bench, self.scale, self.folder = bench, scale, bench.folder()
        self.calls = CALLS * scale // (20 if bench.quick else 1)
        self.idp = bench.enter_context(IdentityProvider())
        self.small = bench.enter_context(ScriptedUpstream())
        self.small.on("tools/list", lambda request: {"tools": made_up_tools(request.path, 20)})
        self.large = bench.enter_context(TalkativeUpstream(page_size=500))
        self.offer_tools("first")
        for number in range(OFFERINGS * scale):
            self.large.add_prompt(f"prompt_{number}", {"messages": []}, description="A prompt")
            self.large.add_resource(f"wiki://page/{number}", f"Page {number}")
            self.large.add_template(f"wiki://space{number}/{{page}}")
        self.source = build_monorepo(self.folder / "repo", FILES * scale)
        for name in (f"skill-{number}" for number in range(SKILLS * scale)):
            (skill := self.folder / "skills" / name).mkdir(parents=True)
            (skill / "SKILL.md").write_text(f"---\nname: {name}\ndescription: How to\n---\nSteps")
        self.env = self.idp.env() | {
            "CONTEXTGW_DATABASES": f"records={bench.redis().create_database()}",
            "CONTEXTGW_REPO_ROOTS": self.folder,
            "CONTEXTGW_SKILLS_DIR": self.folder / "skills",
            "CONTEXTGW_SECRET_KEY": "first" * 10,
        }
        self.server = self.empty_deployment()
        self.file = self.folder / "configuration.yaml"
        self.file.write_text(json.dumps(self.configuration(), indent=1))

    def empty_deployment(self) -> Server:
        return self.bench.deployment(env=self.env)

    def offer_tools(self, seed: str) -> None:
        for tool in made_up_tools(seed, TOOLS * self.scale):
            self.large.add_tool(handler=text_result("done"), **tool)

    def configuration(self) -> dict[str, Any]:
        scale, holder = self.scale, {"issuer": self.idp.issuer, "actions": ["use"]}
        gateways: list[dict[str, Any]] = [
            {"name": numbered(TEAMS, n), "upstreams": [], "grants": [holder | {"group": EVERYONE}]}
            for n in range(GATEWAYS * scale)
        ]
        for number in range(UPSTREAMS * scale):
            bearer = {"kind": "BEARER", "bearer": {"value": f"secret-{number}"}}
            mcp = {
                "endpoint": f"{self.small.url}/{number}",
                "authentication": {"methods": [bearer]},
            }
            gateway = gateways[0 if number < OWN_UPSTREAMS * scale else number % len(gateways)]
            gateway["upstreams"].append(
                {"name": numbered(SERVICES, number), "kind": "MCP", "mcp": mcp}
            )
        for number in range(PEOPLE * scale):
            gateways[number % len(gateways)]["grants"].append(holder | {"subject": f"u{number}"})
        large = {"mcp": {"endpoint": self.large.url}, "toolPolicies": self.policies(60)}
        gateways[0]["upstreams"] += [
            {"name": "large", "kind": "MCP", **large},
            {"name": "repos", "kind": "REPO_CONTEXT"},
            {"name": "records", "kind": "CONTEXT_SURFACE", "contextSurface": self.surface()},
        ]
        echo = {
            "name": "up",
            "kind": "MCP",
            "mcp": {"endpoint": f"{self.bench.upstream_url}/small"},
        }
        gateways.append({"name": "Busy", "upstreams": [echo]})
        repos = [{"slug": f"repo-{n}", "source": str(self.source)} for n in range(REPOS * scale)]
        return {"gateways": gateways, "repos": repos}

    def surface(self) -> dict[str, Any]:
        indexes = cycle([("str", "tag"), ("float", "numeric"), ("str", "text")])
        fields = [field(noun, *next(indexes)) for noun in NOUNS]
        entities = [entity(f"E{n}", f"e{n}:{{id}}", *fields) for n in range(ENTITIES * self.scale)]
        return {"databaseId": "records", "dataModel": {"entities": entities}}

    def policies(self, seconds: int) -> dict[str, Any]:
        return {
            f"get_{number}": {"cache": {"ttlSeconds": seconds}, "redact": [f"$.f{number}[*].email"]}
            for number in range(1, POLICIES * self.scale + 1)
        }

    def fill(self) -> None:
        printed = run_beside(
            self.server, "benchmarks.growth.history", KEYS * self.scale, self.calls
        )
        self.ids, self.routes = json.loads(printed)

    def connect(self) -> None:
        """Once the server runs."""
        self.admin = self.server.admin
        self.console = Console.of_operator(self.server)
        self.gateway = Gateway(self.admin, "/gateways", self.ids["gateways"], {}).reload()
        upstreams = f"{self.gateway.path}/upstreams"
        self.upstream = Upstream(self.admin, upstreams, self.ids["upstreams"], {}).reload()

    def call_every_gateway(self) -> None:
        """So that each has its metrics, and the worker holds all that it would in service."""
        gateways = [
            Gateway(self.admin, "/gateways", each["gatewayId"], each)
            for each in self.admin.items("/gateways", limit=200)
        ]
        token = self.admin.create_key(*map(grant, gateways))["token"]
        for gateway in gateways:
            gateway.agent(token=token).call("describe_result", handle=f"h_{0:032}")
        eventually(lambda: gateways[-1].id in self.metrics().text)

    def metrics(self) -> Any:
        token = {"Authorization": f"Bearer {self.admin.token}"}
        return http.get(f"{self.server.url}/metrics", headers=token)
