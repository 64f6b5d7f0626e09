"""A deployment with something of everything, made through a release's own API."""

import json
from types import SimpleNamespace

from redis import Redis

from tests.support.clients.admin import Admin, grant
from tests.support.clients.agent import meta, text
from tests.support.clients.console import Console, secret
from tests.support.clients.http import expect
from tests.support.clients.people import OAuthClient, Visitor, apply, person_path
from tests.support.clients.repos import watch
from tests.support.clients.surfaces import Surface, entity, field, store
from tests.support.processes import eventually
from tests.support.servers.git import GitRepo
from tests.support.servers.protected import connect
from tests.support.servers.stdio import add_stdio, scripted
from tests.support.servers.upstream import ScriptedUpstream, data_result
from tests.upstreams.auth.test_client_credentials import Issuer

BEARER_TOKEN = "bearer-secret-5f1c"
QUERY_TOKEN = "query-secret-9b2e"
PATH_TOKEN = "4c1d9e0b7a2f46e8b35d"
DOCKERFILE_SECRET = "dockerfile-secret-77d0"
ROWS = [{"id": number, "title": f"Row {number}"} for number in range(2000)]
USERS = {f"user:{number}": {"id": str(number), "age": 20 + number} for number in range(20)}
USERS["user:mistyped"] = {"id": "mistyped", "age": 19.99}
SUB_KEYS = {"user:1:prefs": {"theme": "dark"}}
DOCKERFILE = f"""\
FROM python:3.12-slim
ENV SECRET_KEY_BASE={DOCKERFILE_SECRET}
CMD ["python", "app.py"]
"""


def populate(server, stack, *, idp, protected, records_url, folder):
    """Fill a running server, and return what was made. `stack` keeps its Upstreams running."""
    made = SimpleNamespace(server=server, protected=protected)
    made.operator = Console.of_operator(server)
    made.gateway = server.admin.create_gateway("Équipe", callerRateLimit={"callsPerMinute": 900})
    add_mcp_servers(made, stack)
    add_surface(made, records_url)
    add_repo(made, folder)
    add_callers(made, idp)
    add_people(made, idp)
    add_other_tenant(made)
    make_calls(made)
    return made


def add_mcp_servers(made, stack):
    gateway = made.gateway
    made.wiki = stack.enter_context(ScriptedUpstream("2025-11-25"))
    made.wiki.add_tool("rows", data_result({"rows": ROWS}))
    for name in ("customer", "erase", "forbidden"):
        made.wiki.add_tool(name)
    made.reviewed = gateway.add(
        made.wiki,
        "wiki",
        mcp={"authentication": {"methods": [{"bearer": {"value": BEARER_TOKEN}}]}},
        toolPolicies={
            "echo": {"cache": {"ttlSeconds": 3600}},
            "customer": {"redact": ["$..email"]},
            "erase": {"enabled": False},
        },
    )
    made.wiki.add_tool("unreviewed")
    expect(gateway.admin.post(f"{made.reviewed.path}/check"), 200)

    made.search = stack.enter_context(ScriptedUpstream())
    gateway.add(made.search, "search", mcp={"endpoint": f"{made.search.url}?token={QUERY_TOKEN}"})
    made.issuer, made.billing = map(stack.enter_context, (Issuer(), ScriptedUpstream()))
    made.billing.add_tool("fail", lambda request: request.error(-32000, f"No {request.path}"))
    mcp = made.issuer.settings(tokenUrl=f"{made.issuer.origin}/token?code={QUERY_TOKEN}")
    gateway.add(made.billing, "billing", mcp=mcp | {"endpoint": f"{made.billing.url}/{PATH_TOKEN}"})
    add_stdio(made.server, gateway, scripted(), "local")

    endpoint = f"{made.protected.url}?token={QUERY_TOKEN}"
    mcp = {"endpoint": endpoint, "authentication": {"methods": [{"oauth2User": {}}]}}
    notes = gateway.create_upstream(name="notes", kind="MCP", mcp=mcp)
    connect(made.operator, notes["initialCatalogFailure"]["authorizeUrl"], "the administrator")


def add_surface(made, records_url):
    with Redis.from_url(records_url) as client:
        store(client, USERS | SUB_KEYS)
    user = entity("User", "user:{id}", field("age", "int", "numeric"))
    made.surface = Surface(made.gateway, user).wait()


def add_repo(made, folder):
    admin = made.server.admin
    source = GitRepo(folder / "shop", {"Dockerfile": DOCKERFILE, "app.py": "print('open')\n"})
    made.repo = watch(admin, folder / "shop", slug="shop")
    assert made.repo.finished(1)["status"] == "PUBLISHED"
    source.git("update-ref", "-d", "refs/heads/main")  # so that no later gather replaces this one
    made.pushed_source = GitRepo(folder / "blog", {"app.py": "print('first')\n"})
    made.pushed_repo = watch(admin, folder / "blog", slug="blog")
    assert made.pushed_repo.finished(1)["status"] == "PUBLISHED"
    made.gateway.create_upstream(name="repos", kind="REPO_CONTEXT")
    credential = {"name": "Git", "host": "localhost", "token": "git-secret"}
    expect(admin.post("/repo-credentials", credential), 201)


def queue_gather(made):
    """On the stopped server, so that the gather and its django-q task stay queued."""
    made.pushed_source.commit({"app.py": "print('second')\n"})
    script = (
        "from repocontext.models import Repo; from repocontext.queueing import queue_gather;"
        "queue_gather(Repo.objects.get(slug='blog'), 'WEBHOOK')"
    )
    made.server.run("shell", "-c", script)


def add_callers(made, idp):
    admin, gateway = made.server.admin, made.gateway
    made.narrow = admin.create_key(grant(gateway, tools={"deny": ["*forbidden"]}), name="narrow")
    made.before_rotation = gateway.create_key(name="rotated")
    rotate = f"/v1/api-keys/{made.before_rotation['keyId']}/rotate"
    made.after_rotation = expect(admin.post(rotate), 200)
    made.revoked = gateway.create_key(name="revoked")
    expect(admin.delete(f"/v1/api-keys/{made.revoked['keyId']}"), 204)
    made.viewer = made.operator.create_user("reader", "VIEWER")

    apply(gateway, idp, group="Writers")
    made.login = idp.add_user("Writers")
    browser = Visitor(made.server, idp, made.login)
    made.client = OAuthClient(gateway)
    made.tokens = made.client.sign_in(browser)
    refusal = gateway.agent(token=made.tokens["access_token"]).call("notes__mine")
    connect(browser, meta(refusal, "failure")["authorizeUrl"], made.login)


def add_people(made, idp):
    """Administrators' own tokens, and a grant and a block that were given to an email address."""
    admin, gateway = made.server.admin, made.gateway

    def sign_in(*groups):
        login = idp.add_user(*groups, email_verified=True)
        idp.users[login]["email"] = f"{login}@example.com"
        visitor = Visitor(made.server, idp, login)
        visitor.go("/me/")
        return login, visitor

    def mint(console, name):
        return Admin(made.server.url, secret(console.submit("tokens/new/", name=name)))

    made.administrator, console = sign_in("Admins")
    made.own_token, made.operators_token = mint(console, "own"), mint(made.operator, "operators")
    owner = person_path(admin, made.administrator).rpartition("/")[2]
    made.owned_key = gateway.create_key(name="owned", ownerId=owner)

    made.granted, _ = sign_in()
    made.blocked, _ = sign_in("Writers")
    for login in (made.granted, made.blocked):
        apply(gateway, idp, subject=f"{login}@example.com")
    [address] = (one for one in admin.items("/people", search=made.blocked) if "email" not in one)
    expect(admin.post(f"/people/{address['personId']}/block"), 200)


def add_other_tenant(made):
    made.other_gateway = made.server.create_tenant("other").create_gateway("Theirs")
    made.other_gateway.add(made.wiki)
    assert made.other_gateway.token


def make_calls(made):
    agent = made.gateway.agent()
    made.handle = json.loads(text(agent.call("wiki__rows")))["handle"]
    assert agent.call("billing__fail")["isError"]
    text(agent.call("wiki__echo", last=True))
    calls = f"{made.gateway.path}/calls"
    eventually(lambda: any(c["tool"] == "wiki__echo" for c in made.gateway.admin.items(calls)))


def read_everything(admin):
    """Every list and record of the tenant's control plane, by its path."""
    lists = ["/gateways", "/repos", "/repo-credentials", "/people", "/connections", "/audit"]
    documents = {path: admin.items(path) for path in lists}
    for path in ("/v1/api-keys", "/v1/subject-grants"):
        documents[path] = expect(admin.get(path), 200)
    for gateway in documents["/gateways"]:
        path = f"/gateways/{gateway['gatewayId']}"
        documents[f"{path}/calls"] = admin.items(f"{path}/calls")
        for upstream in admin.items(f"{path}/upstreams"):
            upstream_path = f"{path}/upstreams/{upstream['upstreamId']}"
            documents[upstream_path] = expect(admin.get(upstream_path), 200)
            documents[f"{upstream_path}/tools"] = admin.items(f"{upstream_path}/tools")
    for repo in documents["/repos"]:
        path = f"/repos/{repo['repoId']}/gathers/1"
        documents[path] = expect(admin.get(path), 200)
    return documents
