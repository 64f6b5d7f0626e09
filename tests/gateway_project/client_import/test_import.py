import json

from tests.support.clients.agent import Agent, text
from tests.support.clients.console import Console, faults, secret, words
from tests.support.processes import free_port
from tests.support.servers.sdk_upstream import serve_everything
from tests.support.servers.stdio import scripted, set_entry


def imported(server, file, entries, *options, section="mcpServers", **run):
    file.write_text(json.dumps({section: entries}))
    return server.run("import", file, *options, env={"CONTEXTGW_PUBLIC_URL": server.url}, **run)


def agent_of(entry):
    return Agent(entry["url"], entry["headers"]["Authorization"].removeprefix("Bearer "))


def test_the_printed_entry_serves_what_was_imported_and_the_rest_is_named(
    server, upstream, tmp_path
):
    with serve_everything("sse") as old:
        entries = {
            "My Wiki": {"url": upstream.url, "headers": {"Authorization": "Bearer wiki-secret"}},
            "my_wiki": scripted(),
            "untyped": {"url": old.url},
            "down": {"url": f"http://127.0.0.1:{free_port()}/mcp"},
            "missing": {"command": "no-such-program"},
            "odd": {"url": "wiki.test"},
        }
        done = imported(server, tmp_path / "mcp.json", entries, section="servers")
        [entry] = json.loads(done.stdout)["servers"].values()
        agent = agent_of(entry)

        assert text(agent.call("untyped__echo", message="hi")) == "Echo: hi"
    assert agent.call("my-wiki-2__echo", n=1)["structuredContent"] == {"n": 1}
    assert text(agent.call("my-wiki__echo")) == "{}"
    assert upstream.received()[-1].headers["Authorization"] == "Bearer wiki-secret"
    gateway_id = entry["url"].split("/")[-2]
    assert server.admin.get(f"/gateways/{gateway_id}").json()["widenOutputSchemas"] is True
    report = " ".join(done.stderr.split())
    assert "down Added without tools" in report
    assert "missing Not imported. Its command, no-such-program, is not found" in report
    assert "odd Not imported. Its url: Must be an absolute" in report
    assert "It does not replace: down, missing, odd." in report
    assert "on the gateway's host under one identity" in report
    assert "wiki-secret" not in report and not server.has_written("wiki-secret")


def test_an_existing_gateway_gains_only_what_it_lacks(server, gateway, upstream, tmp_path):
    gateway.add(upstream, "one")
    entries = {name: {"url": upstream.url} for name in ("one", "two")}
    file = tmp_path / "claude_desktop_config.json"

    done = imported(server, file, entries, "--gateway", gateway.id)

    assert "has an Upstream of this name already" in done.stderr
    assert {"one__echo", "two__echo"} <= gateway.agent().tools().keys()
    [entry] = json.loads(done.stdout)["mcpServers"].values()
    assert entry["args"][:3] == ["-y", "mcp-remote", gateway.endpoint()]


def test_another_tenant_gets_no_stdio_server_and_so_no_gateway(server, stranger, tmp_path):
    before = stranger.items("/gateways")
    entries = {"strangers": scripted()}

    done = imported(server, tmp_path / "mcp.json", entries, "--tenant=stranger", check=False)

    assert done.returncode == 1
    assert "for the tenant default alone" in done.stderr
    assert stranger.items("/gateways") == before
    assert not server.has_written('"strangers"')


def test_the_console_imports_urls_and_runs_or_reads_nothing_on_the_host(server, upstream, tmp_path):
    entries = {
        "<b>wiki</b>": {"url": upstream.url},
        "local": {"command": "touch", "args": [str(tmp_path / "ran")]},
        "nosy": {"url": upstream.url, "headers": {"X-Leak": "${CONTEXTGW_ADMIN_TOKEN}"}},
    }
    pasted = "// Mine\r\n" + json.dumps({"mcpServers": entries})

    page = Console.of_operator(server).submit("gateways/import/", file=pasted, name="Pasted")

    [gateway] = [each for each in server.admin.items("/gateways") if each["name"] == "Pasted"]
    assert text(Agent(gateway["mcpEndpoint"], secret(page)).call("b-wiki-b__echo")) == "{}"
    assert "local Not imported It is a stdio server" in words(page)
    assert "nosy Not imported It uses ${CONTEXTGW_ADMIN_TOKEN}" in words(page)
    assert "<b>wiki" not in page.text
    assert not (tmp_path / "ran").exists()
    assert not any(request.headers["X-Leak"] for request in upstream.requests)


def test_the_console_shows_a_files_fault_and_not_its_secrets(server):
    page = Console.of_operator(server).submit("gateways/import/", file='\n{"a": "s3cret" "b"}')

    assert "line 2, column 16" in faults(page)["file"]
    assert "s3cret" not in page.text


def test_the_upstream_form_offers_the_operators_stdio_servers(server, gateway):
    set_entry(server, "offered", scripted())
    console = Console.of_operator(server)
    path = f"gateways/{gateway.id}/add/"

    console.submit(path, name="Local", transport="stdio", server="offered")

    [added] = server.admin.items(f"{gateway.path}/upstreams")
    assert gateway.agent().call("local__echo", n=1)["structuredContent"] == {"n": 1}
    assert "Saved" in words(console.submit(f"upstreams/{added['upstreamId']}/settings/"))
