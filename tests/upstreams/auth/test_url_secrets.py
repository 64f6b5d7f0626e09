"""Secrets that a server wants in its URL, by every door."""

import json
import random
import re
import secrets
from urllib.parse import parse_qsl, quote_plus, urlsplit

import pytest
from yarl import URL

from tests.gateway_project.client_import.test_import import agent_of
from tests.gateway_project.config_as_code.test_apply import apply, faults
from tests.support.clients.agent import text
from tests.support.clients.console import Console, words
from tests.support.clients.http import blamed, expect
from tests.support.processes import eventually
from tests.upstreams.auth.test_client_credentials import Issuer
from tests.upstreams.auth.test_credentials import bearer, header, using
from tests.upstreams.mcp.transports.test_old_sse import SSE, OldServer


def query(name, value=None):
    return {"query": {"name": name} | ({} if value is None else {"value": value})}


def called_at(gateway, upstream):
    text(gateway.agent().call("up__echo"))
    return upstream.received()[-1].path


def is_exposed(server, secret):
    return server.has_written(secret) or secret in server.admin.get("/configuration").text


@pytest.fixture
def token():
    return secrets.token_hex(12)


def test_the_query_method_is_a_secret_like_any_other(server, gateway, upstream, token):
    methods = query("api key", f"{token}+/=&é"), header("X-A", "two")
    added = gateway.add(upstream, mcp=using(*methods, endpoint=f"{upstream.url}?version=2"))

    sent = parse_qsl(urlsplit(called_at(gateway, upstream)).query)
    assert sent == [("version", "2"), ("api key", f"{token}+/=&é")]
    assert added["mcp"]["authentication"]["methods"][0] == {"kind": "QUERY", **query("api key")}
    assert not is_exposed(server, token)
    assert added["revision"] == added.change(mcp=added["mcp"])["revision"]
    assert blamed(added.try_change(mcp={"endpoint": f"{upstream.url}/elsewhere"}))

    added.change(mcp=using(query("api key", "next"), header("X-A")))
    assert called_at(gateway, upstream) == "/mcp?version=2&api+key=next"
    added.change(mcp=using())
    assert called_at(gateway, upstream) == "/mcp?version=2"


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("/mcp?version=2&token=%s", "/mcp?version=2"),
        ("/mcp?readonly&k=%s", "/mcp?readonly"),
        ("/mcp?%s", "/mcp?{secret}"),
        ("/mcp?key=a&key=%s", "/mcp?{secret}"),
        ("/s/%s/mcp", "/s/{secret}/mcp"),
    ],
)
def test_a_secret_in_an_endpoint_is_taken_out_and_still_sent(
    server, gateway, upstream, token, written, shown
):
    mcp = {"endpoint": upstream.origin + written % token}

    added = gateway.add(upstream, mcp=mcp)

    assert added["mcp"]["endpoint"] == upstream.origin + shown
    assert called_at(gateway, upstream) == written % token
    assert not is_exposed(server, token)
    for same in (mcp, added["mcp"]):
        assert added["revision"] == added.change(mcp=same)["revision"]


def test_a_program_may_treat_such_a_secret_as_part_of_the_endpoint(gateway, upstream):
    added = gateway.add(upstream, mcp={"endpoint": f"{upstream.url}?token=one"})

    added.change(mcp=using(bearer("b")))
    assert called_at(gateway, upstream) == "/mcp?token=one"
    added.change(mcp={"endpoint": f"{upstream.url}?key=two"})
    assert called_at(gateway, upstream) == "/mcp?key=two"
    added.change(mcp=using(endpoint=upstream.url))
    assert called_at(gateway, upstream) == "/mcp"


def test_a_harmless_query_stays_in_the_endpoint(gateway, upstream):
    ending = "?db=sales&services=docs,web_search&limit=5000&since=2026-01-01&view=Full&v=1.2"
    added = gateway.add(upstream, mcp={"endpoint": upstream.url + ending})

    assert added["mcp"]["endpoint"] == upstream.url + ending
    added.change(mcp=using(bearer("b"), endpoint=added["mcp"]["endpoint"]))
    assert called_at(gateway, upstream) == f"/mcp{ending}"


@pytest.mark.parametrize(
    "pair",
    [
        "k=word",
        "access=word",
        "sid=12345",
        "apiKey=word",
        "who=my-secret",
        "id=83920174",
        "db=a1b2",
        "id=correct-horse-battery",
        "id=qwhdkeuzmxncbvla",
    ],
)
def test_a_parameter_that_may_be_a_secret_is_one(pair):
    from upstreams.auth.url_secrets import split_secrets

    assert split_secrets(f"https://example.com/mcp?{pair}").url == "https://example.com/mcp"


def test_a_placeholder_keeps_its_secret_while_the_endpoint_has_it(gateway, upstream, token):
    added = gateway.add(upstream, mcp={"endpoint": f"{upstream.url}/{token}"})

    added.change(mcp=using(bearer("b"), endpoint=added["mcp"]["endpoint"]))

    assert called_at(gateway, upstream) == f"/mcp/{token}"


def test_a_new_secret_in_the_path_is_a_new_endpoint(gateway, upstream, token):
    added = gateway.add(upstream, mcp=using(bearer("b"), endpoint=f"{upstream.url}/{token}"))
    other = {"placeholder": {"name": "secret", "value": "other"}}

    refused = added.try_change(mcp=using(bearer(), other))

    assert blamed(refused) == {"/mcp/authentication/methods/0/bearer/value"}


@pytest.mark.parametrize(
    ("ending", "methods", "place"),
    [
        ("", [query("a", "1"), query("a", "2")], "/1"),
        ("?token=1", [query("token", "2")], "/0"),
        ("", [{"placeholder": {"name": "key", "value": "1"}}], "/0"),
        ("", [query("a")], "/0/query/value"),
    ],
)
def test_methods_that_do_not_fit_are_refused(gateway, upstream, ending, methods, place):
    body = {"name": "up", "kind": "MCP", "mcp": using(*methods, endpoint=upstream.url + ending)}

    refused = gateway.admin.post(f"{gateway.path}/upstreams", body)

    assert blamed(refused) == {f"/mcp/authentication/methods{place}"}


def test_an_error_that_repeats_the_url_shows_no_secret(server, gateway, upstream, token):
    in_query = f"{secrets.token_hex(4)}+/= {token[::-1]}"
    upstream.add_tool("fail", lambda request: request.error(-32000, f"Bad URL {request.path}"))
    endpoint = f"{upstream.url}/{token}?token={quote_plus(in_query)}"
    gateway.add(upstream, mcp={"endpoint": endpoint})

    [said] = gateway.agent().call("up__fail")["content"]

    assert "Bad URL /mcp/[redacted]?token=[redacted]" in said["text"]
    eventually(lambda: server.admin.items(f"{gateway.path}/calls"))
    assert not is_exposed(server, token) and not is_exposed(server, token[::-1])


def test_old_sse_sends_it_with_each_message_too(gateway, token):
    with OldServer() as old:
        gateway.add(old, mcp=using(query("token", token), **SSE))

        assert text(gateway.agent().call("up__echo")) == "heard"
        assert {"GET", "POST"} == {request.verb for request in old.requests}
        assert all(request.path.count(f"token={token}") == 1 for request in old.requests)


def test_it_combines_with_oauth_and_a_token_url_may_hold_one_too(server, gateway, upstream, token):
    with Issuer() as issuer:
        upstream.intercept = issuer.guard
        mcp = issuer.settings(tokenUrl=f"{issuer.origin}/token?code={token}")
        added = gateway.add(upstream, mcp=mcp | {"endpoint": f"{upstream.url}?key=k3y"})

        assert called_at(gateway, upstream) == "/mcp?key=k3y"
        assert issuer.requests[-1].path == f"/token?code={token}"
        assert issuer.requests[-1].form["resource"] == upstream.url
        assert added["revision"] == added.change(mcp=added["mcp"])["revision"]
        issuer.refuse = lambda request: (500, b"")
        failed = server.admin.post(f"{added.path}/refresh")

    assert "answered 500" in failed.text and token not in failed.text
    assert not is_exposed(server, token)


def test_import_hides_a_variable_wherever_it_stands_in_the_url(server, upstream, tmp_path):
    entries = {
        "query": {"url": upstream.url + "?version=${T}"},
        "path": {"url": upstream.origin + "/u-${T}/mcp"},
        "rooted": {"url": upstream.origin + "${ROOTED}"},
        "whole": {"url": "${WHOLE}"},
        "base": {"url": "${BASE}/mcp"},
        "tail": {"url": upstream.origin + "${TAIL}"},
        "default": {"url": upstream.url + "?team=${UNSET:-more-words}"},
    }
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    env = {
        "T": "plain/words",
        "ROOTED": "/plain/words",
        "WHOLE": f"{upstream.origin}/plain/words/mcp?project=more-words",
        "BASE": f"{upstream.origin}/plain/words",
        "TAIL": "/plain/words?team=more-words#top",
    }

    done = server.run("import", file, env=env | {"CONTEXTGW_PUBLIC_URL": server.url})

    agent = agent_of(json.loads(done.stdout)["mcpServers"]["contextgw"])
    for name in entries:
        text(agent.call(f"{name}__echo"))
    paths = [
        "/mcp?version=plain/words",
        "/u-plain/words/mcp",
        "/plain/words",
        "/plain/words/mcp?project=more-words",
        "/plain/words/mcp",
        "/plain/words?team=more-words",
        "/mcp?team=more-words",
    ]
    assert [request.path for request in upstream.received()] == paths
    for value in ("plain/words", "more-words"):
        assert not is_exposed(server, value) and value not in done.stderr


def test_an_imported_secret_follows_its_endpoint(server, gateway, upstream, tmp_path):
    entries = {"up": {"url": upstream.url + "?token=${T}"}, "plain": {"url": "${URL}"}}
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    server.run("import", file, "--gateway", gateway.id, env={"T": "one", "URL": upstream.url})
    listed = server.admin.items(f"{gateway.path}/upstreams")
    paths = {each["name"]: f"{gateway.path}/upstreams/{each['upstreamId']}" for each in listed}
    added = {name: server.admin.get(path).json() for name, path in paths.items()}

    change = {"expectedRevision": added["up"]["revision"], "mcp": using(bearer("b"))}
    expect(server.admin.patch(paths["up"], change), 200)

    assert called_at(gateway, upstream) == "/mcp?token=one"
    assert added["plain"]["mcp"]["endpoint"] == upstream.url


def test_the_console_takes_it_in_the_url_or_as_a_credential(server, gateway, upstream, token):
    console, url = Console.of_operator(server), f"{upstream.url}?token={token}"
    console.submit(f"gateways/{gateway.id}/add/", name="up", endpoint=url)
    [added] = server.admin.items(f"{gateway.path}/upstreams")
    settings = f"upstreams/{added['upstreamId']}/settings/"

    assert token not in console.get(settings).text
    assert "Saved" in words(console.submit(settings, name="Renamed"))
    assert called_at(gateway, upstream) == f"/mcp?token={token}"
    [box] = [name for name in console.open(settings) if name.endswith("parameter_value")]
    console.submit(settings, **{box: "next"})
    assert called_at(gateway, upstream) == "/mcp?token=next"


def test_a_file_may_hold_it_in_the_endpoint_and_an_export_refers_to_it(server, upstream, token):
    def file(ending):
        mcp = using(header("token", "h"), endpoint=upstream.url + ending)
        upstreams = [{"name": "up", "kind": "MCP", "mcp": mcp}]
        return json.dumps({"gateways": [{"name": token[:8], "upstreams": upstreams}]})

    planned = server.admin.post(
        "/configuration/apply?dryRun=true", content=file(f"?token={token}").encode()
    )
    assert planned.status_code == 200 and token not in planned.text
    apply(server.admin, file(f"?token={token}"))

    assert apply(server.admin, file(f"?token={token}")) == []
    exported = server.admin.get("/configuration").text.partition(token[:8])[2]
    assert len(set(re.findall(r"\$\{SECRET_UP_\w*TOKEN_\w+", exported.split("gatewayId")[0]))) == 2
    assert "query method" in faults(server.admin, file("?token=${T}"))[1]


def test_any_url_is_put_together_again_and_holds_no_secret_meanwhile():
    from upstreams.auth.url_secrets import split_secrets, with_secrets

    def meaning(url):
        return URL(url).raw_path, sorted(URL(url).query.items())

    chance, secret = random.Random(13), "Zx81kQp0aa93Lm4Tt7"
    segments = ["mcp", "v1", "my-server-v2-production", secret, f"key-{secret}", "%20", ""]
    parameters = ["a=1", "a=2", "debug", "", "version=2026-01-01", "b=", "c=x%2By+z", "d=%FF"]
    parameters += [secret, f"{secret}==", f"t={secret}", f"é[0]={secret}%26", f"={secret}"]
    for _ in range(2000):
        path = "/".join(chance.choices(segments, k=chance.randrange(4)))
        given = "&".join(chance.choices(parameters, k=chance.randrange(4)))
        url = f"https://example.com/{path}?{given}{chance.choice(['', f'#{secret}'])}"

        split = split_secrets(url)

        assert secret not in repr([split.url, *split.query, *split.placeholders]), url
        assert meaning(with_secrets(*split)) == meaning(url), url
        assert split_secrets(split.url) == (split.url, {}, {}), url
