import re
from itertools import count

import pytest
import yaml

from tests.support.clients.admin import Admin, Gateway
from tests.support.clients.console import Console, FormValues, secret, words
from tests.support.clients.http import expect, problem
from tests.support.clients.repos import watch
from tests.support.clients.surfaces import Surface, entity
from tests.support.outside import ROOT
from tests.support.quick.server import QuickServer, migrated_env
from tests.support.servers.git import GitRepo

_numbers = count()


@pytest.fixture(scope="module")
def host(start_module_server):
    """It runs no jobs, so nothing is fetched from a repo's source."""
    return start_module_server(env={"CONTEXTGW_OUTBOUND_ALLOW": "127.0.0.1", "HOST_ONLY": "leak"})


@pytest.fixture(scope="module")
def new_tenant(host):
    operator = Console.of_operator(host)
    return lambda: Admin(
        host.url, secret(operator.submit("tenants/new/", name=f"t{next(_numbers)}"))
    )


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


def send(admin, text, **params):
    return admin.post("/configuration/apply", content=text.encode(), params=params)


def apply(admin, text, **params):
    plan = expect(send(admin, text, **params), 200)
    return [f"{step['action']} {step['name']}" for step in plan["steps"]]


def faults(admin, text, **params):
    audit = admin.items("/audit")
    errors = problem(send(admin, text, **params), 400, "invalid-data")["errors"]
    assert admin.items("/audit") == audit
    return {error["line"]: error["detail"] for error in errors}


def exported(admin):
    return admin.get("/configuration").text


def only_gateway(admin):
    [body] = admin.items("/gateways")
    return Gateway(admin, "/gateways", body["gatewayId"], body)


def wiki(upstream, token="first", more=""):
    return f"""\
gateways:
  - name: Team
    upstreams:
      - name: Wiki
        kind: MCP
        mcp:
          endpoint: {upstream.url}
          authentication:
            methods:
              - bearer:
                  value: {token}
{more}"""


def sent_token(admin, upstream):
    only_gateway(admin).agent().call("wiki__echo")
    return upstream.received()[-1].headers["Authorization"]


def test_an_export_rebuilds_a_deployment_with_the_same_urls(
    start_server, postgres, redis, upstream, start_upstream, tmp_path
):
    records = {"CONTEXTGW_DATABASES": f"records={redis.create_database()}"}
    old = start_server(env=records | {"CONTEXTGW_REPO_ROOTS": tmp_path})
    gateway = old.admin.create_gateway("Équipe: #1", instructions="One\n  ${TWO}\n")
    methods = [
        {"bearer": {"value": "s3cret-a"}},
        {"header": {"name": "x-key", "value": "s3cret-b"}},
    ]
    policies = {"echo": {"cache": {"ttlSeconds": 9}, "redact": ["$.ssn"]}}
    upstream.add_tool("gone")
    added = gateway.add(
        upstream,
        mcp={"authentication": {"methods": methods}},
        toolPolicies=policies | {"gone": {"enabled": False}},
        rateLimit={"callsPerMinute": 500},
    )
    del upstream.tools["gone"]
    added.refresh()
    for name, client in [("open", {}), ("closed", {"clientId": "c", "clientSecret": "s3cret-c"})]:
        mcp = {"endpoint": upstream.url, "authentication": {"methods": [{"oauth2User": client}]}}
        gateway.create_upstream(name=name, kind="MCP", mcp=mcp)
    Surface(gateway, entity("Order", "order:{id}"))
    GitRepo(tmp_path / "shop").commit({"README": "Shop"})
    kept, deleted = (watch(old.admin, tmp_path / "shop", webhookSecret="s3cret-d") for _ in "12")
    repo_ids = {"repoIds": [kept.id, deleted.id]}
    gateway.create_upstream(name="repos", kind="REPO_CONTEXT", repoContext=repo_ids)
    deleted.remove()
    credential = {"name": "Git", "host": "localhost", "token": "s3cret-e"}
    expect(old.admin.post("/repo-credentials", credential), 201)
    terms = {"gateway": {gateway.id: {"actions": ["use"], "tools": {"deny": ["up__x*"]}}}}
    for holder in ({"group": "eng"}, {"subject": "007"}):
        body = {"product": "context-gateway", "issuer": "https://idp.test", "grants": terms}
        expect(old.admin.post("/v1/subject-grants/apply", body | holder), 200)
    parked = old.admin.create_gateway("Parked")
    parked.add(start_upstream(), toolPolicies=policies)
    parked.change(suspended=True, cache="DISABLED", compression="DISABLED", databaseId=None)

    text = old.run("export").stdout

    assert "s3cret" not in text and text == exported(old.admin)
    assert apply(old.admin, text, prune=True) == []
    variables = {name: f"new-{name}" for name in re.findall(r"\$\{(SECRET_\w+)\}", text)}
    assert len(variables) == 5
    new = start_server(env=migrated_env(postgres, redis) | records)
    refused = new.run("apply", "-", input=text, check=False)
    assert refused.returncode == 1 and new.admin.items("/gateways") == []
    assert re.search(r"line \d+: .*SECRET_UP_BEARER_\w+\} is not set", refused.stderr)
    done = new.run("apply", "-", input=text, env=variables).stdout
    assert "12 created" in done and "new-SECRET" not in done
    assert yaml.safe_load(exported(new.admin)) == yaml.safe_load(text)
    again = Gateway(new.admin, "/gateways", gateway.id, {})
    assert again.agent().call("up__echo", ssn=1)["structuredContent"] == {"ssn": "[redacted]"}
    assert upstream.received()[-1].headers["x-key"].startswith("new-SECRET_UP_X_KEY")
    repeated = new.run("apply", "-", "--prune", input=text, env=variables).stdout
    assert repeated == "Nothing to change; 12 unchanged.\n"


def test_the_documented_file_plans_and_a_dry_run_writes_nothing(tmp_path):
    page = ROOT / "docs/configuration-as-code.md"
    (tmp_path / "file.yaml").write_text(re.search("```yaml\n(.*?)```", page.read_text(), re.S)[1])
    offline = QuickServer(tmp_path, env={"WIKI_TOKEN": "a", "GITHUB_TOKEN": "b"})

    plan = offline.run("apply", tmp_path / "file.yaml", "--dry-run").stdout

    assert "+ Upstream Engineering / repos\n" in plan and '{"repoIds": ["shop"]}' in plan
    assert plan.endswith("Dry run: 6 to create; 0 unchanged.\n")
    assert not any(yaml.safe_load(offline.run("export").stdout).values())


def test_applying_twice_changes_nothing_and_a_new_secret_is_a_change(tenant, upstream):
    assert apply(tenant, wiki(upstream), dryRun=True) == ["create Team", "create Team / wiki"]
    assert upstream.requests == []
    apply(tenant, wiki(upstream))
    audit = tenant.items("/audit")

    assert apply(tenant, wiki(upstream)) == []
    assert tenant.items("/audit") == audit and len(upstream.received("tools/list")) == 1
    rotated = send(tenant, wiki(upstream, "s3cret"))
    assert "update" in rotated.text and "s3cret" not in rotated.text
    assert sent_token(tenant, upstream) == "Bearer s3cret"


def test_over_rest_a_reference_never_reads_the_servers_environment(
    tenant, upstream, start_upstream
):
    assert "${HOST_ONLY} is read only by" in faults(tenant, wiki(upstream, "${HOST_ONLY}"))[11]
    apply(tenant, wiki(upstream))

    assert apply(tenant, wiki(upstream, "${HOST_ONLY}")) == []
    assert sent_token(tenant, upstream) == "Bearer first"
    elsewhere = start_upstream()
    assert "needs every secret again" in faults(tenant, wiki(elsewhere, "${HOST_ONLY}"))[11]
    assert elsewhere.requests == []


def test_every_fault_is_listed_with_its_line_and_nothing_is_written(tenant, upstream):
    more = """\
        timeoutSeconds: 0
      - {name: wiki, kind: REPO_CONTEXT}
      - {name: Repos, kind: REPO_CONTEXT, repoContext: {repoIds: [nope]}}
    grants:
      - {issuer: x, actions: [use]}
    colour: red
  - name: Fine
repos:
  - {slug: a, source: /etc}
repoes: []
"""

    found = faults(tenant, wiki(upstream, more=more))

    assert set(found) == {12, 13, 14, 16, 17, 20, 21}
    assert "line 4" in found[13]


def test_what_only_discovery_can_find_is_also_found_before_any_write(tenant, upstream):
    misspelt = "        toolPolicies:\n          ecko: {enabled: false}"
    assert faults(tenant, wiki(upstream, more=misspelt)) == {13: "The catalog has no such tool."}
    apply(tenant, wiki(upstream))
    upstream.intercept = lambda request: request.send(401)

    assert set(faults(tenant, wiki(upstream, "wrong", "  - name: Another"))) == {4}


def test_nothing_is_deleted_or_reset_unless_asked(tenant, upstream):
    more = """\
        rateLimit: {callsPerMinute: 5}
        toolPolicies: {echo: {enabled: no}}
    grants: [{issuer: x, group: eng, actions: [use]}]
  - {name: Old, upstreams: [{name: repos, kind: REPO_CONTEXT}]}
repoCredentials: [{name: Git, host: localhost, token: t}]
repos: [{slug: shop, source: 'https://localhost/shop', credentialId: Git}]
"""
    apply(tenant, wiki(upstream, more=more))
    smaller = wiki(upstream).partition("          authentication")[0]

    assert apply(tenant, smaller) == []
    assert "shop uses it" in faults(tenant, "repoCredentials: []", prune=True)[1]
    assert apply(tenant, smaller, prune=True) == [
        "update Team / wiki",
        "delete Team / group eng",
        "delete Old / repos",
        "delete Old",
    ]
    assert not re.search("rateLimit|bearer|echo", exported(tenant))
    emptied = apply(tenant, "repos: []\nrepoCredentials: []", prune=True)
    assert emptied == ["delete shop", "delete Git"]


def test_an_id_that_another_tenant_has_or_had_is_refused(tenant, new_tenant):
    other = new_tenant()
    live, deleted = other.create_gateway("Hidden"), other.create_gateway("Hidden")
    added = live.create_upstream(name="Hidden", kind="REPO_CONTEXT")
    deleted.remove()
    text = f"""gateways:
      - {{name: A, gatewayId: {live.id}}}
      - {{name: B, gatewayId: {deleted.id}}}
      - {{name: C, upstreams: [{{name: D, kind: REPO_CONTEXT, upstreamId: {added.id}}}]}}"""

    assert faults(tenant, text) == dict.fromkeys([2, 3, 4], "This id cannot be used here.")
    assert "Hidden" not in exported(tenant)


def test_a_name_is_matched_however_its_accents_are_encoded(tenant):
    gateway = tenant.create_gateway("\u00c9quipe")

    apply(tenant, "gateways: [{name: E\u0301quipe}]", prune=True)

    assert only_gateway(tenant).id == gateway.id


def test_only_the_expected_plan_is_applied(tenant):
    gateway, text = tenant.create_gateway("A"), "gateways: [{name: A, description: New}, {name: B}]"
    digest = expect(send(tenant, text, dryRun=True), 200)["digest"]
    assert expect(send(tenant, text, dryRun=True, expectedPlan=digest), 200)["applied"] is False
    gateway.change(description="Theirs")

    problem(send(tenant, text, expectedPlan=digest), 412, "revision-conflict")
    problem(send(tenant, text, dryrun=True), 400, "invalid-data")
    assert only_gateway(tenant)["description"] == "Theirs"


def test_a_change_made_meanwhile_stops_it_and_is_not_overwritten(tenant, upstream):
    gateway = tenant.create_gateway("Team")
    upstream.intercept = lambda request: gateway.change(description="Theirs")
    text = wiki(upstream, more="    description: Ours")

    assert "0 of 2 changes" in problem(send(tenant, text), 409, "apply-conflict")["detail"]
    assert gateway.reload()["description"] == "Theirs"


@pytest.mark.django_db
def test_many_changes_wait_out_one_lease(monkeypatch):
    from gateway_project.config_as_code.actions import apply_file
    from gateways.models import Tenant

    waits, tenant = [], Tenant.objects.create(name="many")
    monkeypatch.setattr("gateways.freshness.time.sleep", waits.append)
    upstreams = [{"name": f"u{n}", "kind": "REPO_CONTEXT"} for n in range(20)]
    text = yaml.dump({"gateways": [{"name": "A", "upstreams": upstreams}]})

    apply_file(tenant, text.encode(), actor="test", approves=lambda plan: True)

    assert tenant.gateways.get().upstreams.count() == 20 and len(waits) == 1


def test_the_console_applies_only_the_plan_that_it_showed(host, upstream):
    console, page = Console.of_operator(host), "configuration/"
    refused = console.submit(page, file=wiki(upstream, "${HOST_ONLY}"))
    assert refused.status_code == 400 and "is read only by" in words(refused)

    shown = console.submit(page, file=wiki(upstream, "s3cret"))
    assert "2 to create" in words(shown) and "s3cret" not in shown.text
    host.admin.create_gateway("Team")
    shown = console.submit(page, FormValues(shown.text).values)
    assert "1 to create" in words(shown) and upstream.requests == []

    assert "1 created" in words(console.submit(page, FormValues(shown.text).values))
    assert sent_token(host.admin, upstream) == "Bearer s3cret"
    assert console.get(f"{page}export/").text == exported(host.admin)


def test_a_file_states_how_sessions_are_kept_and_pruning_restores_the_default(tenant, upstream):
    added = tenant.create_gateway().add(upstream, mcp={"sessions": "SHARED"})
    without, found = re.subn(r" *sessions: SHARED\n", "", exported(tenant))
    assert found == 1

    apply(tenant, without)
    assert added.reload()["mcp"]["sessions"] == "SHARED"
    apply(tenant, without, prune="true")
    assert added.reload()["mcp"]["sessions"] == "PER_CALLER"
