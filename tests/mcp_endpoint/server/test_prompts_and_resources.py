import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_endpoint.catalog.resource_uris import ResourceUris
from tests.support.clients.admin import grant
from tests.support.clients.agent import official_client
from tests.support.clients.console import Console, words
from tests.support.clients.streams import notices
from tests.support.processes import eventually
from tests.support.protocol import LEGACY, MODERN, VERSIONS
from tests.support.servers.talkative import TalkativeUpstream

README = "file:///README.md"


def link(uri):
    return {"type": "resource_link", "uri": uri, "name": "A link"}


def stocked(upstream, name):
    """Every server of these has the same prompt, resource and template, and some of its own."""
    parts = [{"type": "text", "text": name}, link(README)]
    upstream.add_prompt("sum up", {"messages": [{"role": "user", "content": p} for p in parts]})
    upstream.add_resource(README, f"Readme of {name}")
    upstream.add_resource(f"{name}://own", f"Only {name}")
    upstream.add_resource("made://just-now", f"Made by {name}", listed=False)
    upstream.add_template("db://rows/{id}")
    upstream.add_tool("link", lambda request: {"content": [link(request.arguments["uri"])]})
    return upstream


@pytest.fixture(scope="module")
def pair(admin):
    """A Gateway whose older Upstream, `wiki`, is legacy and whose newer one, `code`, is modern."""
    gateway = admin.create_gateway()
    with TalkativeUpstream(LEGACY) as gateway.wiki, TalkativeUpstream(MODERN) as gateway.code:
        gateway.add(stocked(gateway.wiki, "wiki"), "wiki")
        gateway.add(stocked(gateway.code, "code"), "code")
        yield gateway


def listed(agent, name, key):
    method = "resources/templates/list" if name == "resourceTemplates" else f"{name}/list"
    return [item[key] for item in agent.result(method)[name]]


def read(agent, uri):
    [content] = agent.result("resources/read", {"uri": uri})["contents"]
    assert content["uri"] == uri
    return content["text"]


@pytest.mark.parametrize("version", VERSIONS)
def test_prompts_and_resources_of_all_upstreams_are_served_without_clashes(pair, version):
    agent = pair.agent(version)

    prompts = listed(agent, "prompts", "name")
    texts = {uri: read(agent, uri) for uri in listed(agent, "resources", "uri")}
    templates = listed(agent, "resourceTemplates", "uriTemplate")

    assert prompts == ["code__sum_up", "wiki__sum_up"]
    got = [agent.result("prompts/get", {"name": name})["messages"] for name in prompts]
    assert [messages[0]["content"]["text"] for messages in got] == ["code", "wiki"]
    assert f"contextgw://code/{README}" in str(got[0][1])
    assert texts == {
        README: "Readme of wiki",
        f"contextgw://code/{README}": "Readme of code",
        "wiki://own": "Only wiki",
        "code://own": "Only code",
    }
    assert [read(agent, one.format(id=7)) for one in templates] == [
        f"{pair.code.origin} db://rows/7",
        f"{pair.wiki.origin} db://rows/7",
    ]


@pytest.mark.parametrize("name", ["wiki", "code"])
@pytest.mark.parametrize("uri", [README, "made://just-now", "db://rows/1"])
def test_a_link_in_a_result_reads_from_the_upstream_that_gave_it(pair, name, uri):
    agent = pair.agent()

    [part] = agent.call(f"{name}__link", uri=uri)["content"]

    assert part | {"uri": uri} == link(uri)
    assert read(agent, part["uri"]).endswith(name if uri[:2] != "db" else uri)
    assert getattr(pair, name).received("resources/read")[-1].params["uri"] == uri


@pytest.mark.parametrize("uri", ["code://own", "https://example.com/page"])
def test_a_link_that_needs_no_help_is_left_alone(pair, uri):
    assert pair.agent().call("code__link", uri=uri)["content"] == [link(uri)]


def test_the_only_upstream_with_resources_keeps_every_uri(gateway, talkative, upstream):
    gateway.add(upstream, "plain")
    gateway.add(stocked(talkative(), "wiki"), "wiki")
    agent = gateway.agent()

    assert agent.call("wiki__link", uri="made://just-now")["content"] == [link("made://just-now")]
    assert read(agent, "made://just-now") == "Made by wiki"


@pytest.mark.parametrize(("version", "code"), [(MODERN, -32602), (LEGACY, -32002)])
@pytest.mark.parametrize("uri", ["no://one", "contextgw://wiki/no://x", "contextgw://code/no://x"])
def test_a_missing_resource_is_the_error_of_the_clients_era(pair, version, code, uri):
    error = pair.agent(version).error("resources/read", {"uri": uri})

    assert (error["code"], error["data"]) == (code, {"uri": uri})


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("prompts/get", {"name": "wiki__nothing"}),
        ("prompts/get", {"name": "wiki__sum_up", "arguments": []}),
        ("resources/read", {"uri": 5}),
        ("resources/subscribe", {"uri": "db://rows/" + "9" * 3000}),
        ("completion/complete", {}),
        ("logging/setLevel", {"level": "loud"}),
    ],
)
def test_a_bad_request_is_the_clients_error(pair, method, params):
    assert pair.agent(LEGACY).error(method, params)["code"] == -32602


@pytest.mark.parametrize(
    ("ref", "original"),
    [
        ({"type": "ref/prompt", "name": "code__sum_up"}, "sum up"),
        ({"type": "ref/resource", "uri": "contextgw://code/db://rows/{id}"}, "db://rows/{id}"),
    ],
)
def test_completion_asks_the_owner_under_its_own_name(pair, ref, original):
    params = {"ref": ref, "argument": {"name": "id", "value": "o"}}

    assert pair.agent(LEGACY).result("completion/complete", params)["completion"]["values"] == [
        "one"
    ]

    sent = pair.code.received("completion/complete")[-1].params
    assert (list(sent["ref"].values())[1], sent["argument"]) == (original, params["argument"])


def test_a_narrowed_grant_reaches_only_upstreams_that_it_admits_whole(pair):
    tools = {"allow": ["code__*", "wiki__link"]}
    agent = pair.agent(token=pair.admin.create_key(grant(pair, tools=tools))["token"])
    completion = {"ref": {"type": "ref/prompt", "name": "wiki__sum_up"}, "argument": {}}

    assert listed(agent, "prompts", "name") == ["code__sum_up"]
    assert listed(agent, "resources", "uri") == ["code://own", f"contextgw://code/{README}"]
    assert len(listed(agent, "resourceTemplates", "uriTemplate")) == 1
    assert (
        agent.error("prompts/get", {"name": "wiki__sum_up"})["data"]["reason"] == "unknown_prompt"
    )
    assert agent.error("completion/complete", completion)["data"]["reason"] == "unknown_prompt"
    for uri in (README, f"contextgw://wiki/{README}", "db://rows/1"):
        assert agent.error("resources/read", {"uri": uri})["message"] == "Resource not found"
    with notices(agent, ["wiki://own", "code://own"]) as inbox:
        assert inbox.acknowledged == {"resourceSubscriptions": ["code://own"]}


def test_lists_outlive_a_dead_upstream_whose_reads_fail(gateway, talkative):
    upstream = stocked(talkative(), "wiki")
    gateway.add(upstream, "wiki")
    upstream.stop()

    assert listed(gateway.agent(), "resources", "uri") == [README, "wiki://own"]
    error = gateway.agent().error("resources/read", {"uri": README})
    assert (error["code"], error["data"]["reason"]) == (-32603, "upstream_unavailable")


def test_a_bad_entry_or_list_is_left_out_and_reported(gateway, talkative, server):
    upstream = talkative()
    upstream.add_prompt("good", {}, description=None)
    upstream.add_prompt("bad", {}, arguments="none")
    page = {"resources": [{"uri": "a://1", "name": "1"}], "nextCursor": "again"}
    upstream.on("resources/list", lambda request: page)

    added = gateway.add(upstream)
    bad, unlisted = added["activeCatalog"]["withheldTools"]

    agent = gateway.agent()
    assert (bad["name"], "prompts/list" in bad["reason"]) == ("bad", True)
    assert "resources/list pages do not advance" in unlisted["reason"]
    assert unlisted["name"] == "resources/list"
    assert "do not advance" in words(Console.of_operator(server).get(f"upstreams/{added.id}/"))
    assert agent.result("prompts/list")["prompts"] == [{"name": "up__good"}]
    assert listed(agent, "resources", "uri") == []
    assert "up__echo" in agent.tools()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_reads_two_reference_servers(gateway, everything_upstream, mode):
    gateway.add(everything_upstream, "one")
    gateway.add(everything_upstream, "two")

    async with official_client(gateway.endpoint(), gateway.token, mode) as client:
        uris = [resource.uri for resource in (await client.list_resources()).resources]
        links = (await client.call_tool("two__get-resource-links", {"count": 2})).content[1:]
        for uri in [uris[0], uris[-1], *(part.uri for part in links)]:
            assert (await client.read_resource(uri)).contents[0].uri == uri
        prompt = await client.get_prompt("two__args-prompt", {"city": "Oslo"})

    assert len(set(uris)) == len(uris) > 2
    assert len(links) == 2
    assert "Oslo" in prompt.messages[0].content.text


uri_texts = st.lists(st.sampled_from(["a:", "b", "/", "contextgw://n0/"]), max_size=4).map("".join)
offers = st.tuples(st.lists(uri_texts, max_size=3), st.lists(uri_texts, max_size=3))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(offers, min_size=2, max_size=4), uri_texts)
def test_every_exposed_uri_leads_back_to_its_upstream(offered, value):
    addresses = ResourceUris()
    for index, (uris, starts) in enumerate(offered):
        addresses.add(f"n{index}", uris, [start + "{x}" for start in starts])

    for index, (uris, starts) in enumerate(offered):
        name = f"n{index}"
        for uri in [*uris, value]:
            assert addresses.resolve(addresses.exposed(name, uri)) == (name, uri)
        for start in starts:
            expanded = addresses.exposed_template(name, start + "{x}").format(x=value)
            assert addresses.resolve(expanded) == (name, start + value)


@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_prompts_resources_and_completion_share_the_tools_limit_and_log(
    gateway, talkative, version
):
    upstream = stocked(talkative(), "wiki")
    added = gateway.add(upstream, rateLimit={"callsPerMinute": 4})
    agent = gateway.agent(version)
    asked = {"ref": {"type": "ref/prompt", "name": "up__sum_up"}, "argument": {"name": "a"}}
    requests = [
        ("prompts/get", {"name": "up__sum_up"}),
        ("resources/read", {"uri": "db://rows/private"}),
        ("completion/complete", asked),
    ]

    assert agent.error("prompts/get", {"name": "none"})
    assert all(agent.result(*request) for request in requests)
    assert not agent.call("up__echo").get("isError")
    refusals = [agent.error(*request)["data"] for request in requests]

    assert {(one["reason"], one["completion"]) for one in refusals} == {
        ("rate_limited", "not_dispatched")
    }
    assert [len(upstream.received(method)) for method, _ in requests] == [1, 1, 1]
    eventually(lambda: len(gateway.admin.items(f"{gateway.path}/calls")) == 8)
    unknown, *log = gateway.admin.items(f"{gateway.path}/calls")[::-1]
    names = ["prompts/get up__sum_up", "resources/read", "completion/complete"]
    assert [(one["tool"], one["outcome"]) for one in log] == [
        *((name, "ok") for name in [*names, "up__echo"]),
        *((name, "rate_limited") for name in names),
    ]
    assert unknown["outcome"] == "unknown_prompt" and "private" not in str(log)
    assert {one["upstreamId"] for one in log} == {added.id}
    assert [one["traceId"] for one in log[4:]] == [one["traceId"] for one in refusals]
