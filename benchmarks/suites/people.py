"""What a person's token and a narrowed grant cost, beside a key that may use everything."""

from collections.abc import Iterator

from benchmarks.frame import Bench
from benchmarks.load import Endpoint
from benchmarks.report import Row
from benchmarks.suites.core import echo
from tests.support.clients.admin import grant
from tests.support.clients.people import OAuthClient, Visitor, apply
from tests.support.servers.idp import IdentityProvider

RULES = {"allow": ["up__*"], "deny": ["*big*"]}


def run(bench: Bench) -> Iterator[Row]:
    idp = bench.enter_context(IdentityProvider())
    server = bench.server(env=idp.env())
    idp.redirect_uris.add(f"{server.url}/oauth/callback")
    gateway = server.admin.create_gateway()
    gateway.create_upstream(name="up", kind="MCP", mcp={"endpoint": f"{bench.upstream_url}/small"})
    apply(gateway, idp, {"tools": RULES}, group="Developers")
    login = idp.add_user("Developers", *(f"group-{number:030}" for number in range(20)))
    tokens = {
        "a narrowed key": server.admin.create_key(grant(gateway, tools=RULES))["token"],
        "the identity provider's token": idp.token(login),
        "the gateway's token": OAuthClient(gateway).sign_in(Visitor(server, idp, login))[
            "access_token"
        ],
    }
    calls = [
        echo(Endpoint(gateway.endpoint(), token, "up__"))
        for token in [gateway.token, *tokens.values()]
    ]
    plain, *others = bench.time(*calls, connections=32)
    yield Row("Echo with a plain key", plain.per_second, "calls/s")
    for name, timing in zip(tokens, others, strict=True):
        yield Row(
            f"Echo with {name}", timing.per_second, "calls/s", plain.per_second, "plain key", 0.9
        )
