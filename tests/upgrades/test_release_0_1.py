"""What the first release stored opens whole: its database, store, gathers, backups and exports.

The data is made by that release itself, installed from its commit.
"""

import json
import re
import secrets
import shutil
import zipfile
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from tests.support.clients.admin import Gateway
from tests.support.clients.agent import meta, text
from tests.support.clients.console import Console
from tests.support.clients.http import expect
from tests.support.clients.people import person_path
from tests.support.outside import has_commit, released_program
from tests.support.server import CONTEXTGW, Server, production_env
from tests.support.servers.protected import serve_protected
from tests.upgrades import deployment

RELEASE = "d7b8271"
pytestmark = [
    pytest.mark.skipif(not has_commit(RELEASE), reason=f"this clone lacks commit {RELEASE}"),
    pytest.mark.timeout(300),  # the first test installs the release
]

# The upgrade indexes each Surface and gathers each repo again.
MAY_CHANGE = re.compile("/index/(syncedAt|skipped)$|/currentGather/")


@pytest.fixture(scope="module")
def protected():
    with serve_protected() as accounts:
        yield accounts


@pytest.fixture(scope="module")
def run_release(idp, protected, redis, tmp_path_factory):
    """Fills a server of the release, backs it up, exports it and stops it."""
    with ExitStack() as stack:

        def run(env):
            folder, records_url = tmp_path_factory.mktemp("release"), redis.create_database()
            env = idp.env() | {
                "CONTEXTGW_SECRET_KEY": secrets.token_urlsafe(48),
                "CONTEXTGW_CATALOG_CHECK_SECONDS": "0",
                "CONTEXTGW_DATABASES": f"records={records_url}",
                "CONTEXTGW_OUTBOUND_ALLOW": "127.0.0.1",
                "CONTEXTGW_REPO_ROOTS": folder,
                **env,
            }
            server = Server(folder / "data", env=env, jobs=True, program=released_program(RELEASE))
            idp.redirect_uris.add(f"{server.url}/oauth/callback")
            with server:
                parties = {"idp": idp, "protected": protected, "records_url": records_url}
                made = deployment.populate(server, stack, folder=folder, **parties)
                made.documents = deployment.read_everything(server.admin)
                made.export = server.admin.get("/configuration").text
            deployment.queue_gather(made)
            made.backup = folder / "backup.zip"
            server.run("backup", made.backup)
            return made

        yield run


@pytest.fixture(scope="module")
def embedded(run_release):
    return run_release({})


@contextmanager
def successor(made, folder, env=None):
    """Today's server at the same address, with the operator's own file of stdio commands."""
    old = made.server
    folder.mkdir(exist_ok=True)
    shutil.copy(old.data_dir / "stdio-servers.json", folder)
    env = old.env | {"CONTEXTGW_DATA_DIR": folder} | (env or {})
    server = Server(folder, env=env, jobs=True, program=CONTEXTGW)
    server.port, server.url, server.admin = old.port, old.url, old.admin
    try:
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="module", params=["embedded", "restored", "postgresql"])
def upgraded(request, run_release, postgres, redis, tmp_path_factory):
    """The release's data under today's server: in place, or from its backup onto PostgreSQL."""
    services = production_env(postgres, redis)
    del services["CONTEXTGW_SECRET_KEY"], services["CONTEXTGW_ADMIN_TOKEN"]
    folder, restored = tmp_path_factory.mktemp("upgraded"), request.param == "restored"
    on_postgresql = request.param == "postgresql"
    made = run_release(services) if on_postgresql else request.getfixturevalue("embedded")
    if not restored:
        shutil.copytree(made.server.data_dir, folder, dirs_exist_ok=True)
    with successor(made, folder, services if restored else None) as server:
        if restored:
            server.run("restore", made.backup)
        made.today, made.restored = server.start(), restored
        made.surface.wait()  # a backup holds no index
        made.documents_today = deployment.read_everything(server.admin)
        yield made


def without_url_secrets(document):
    """A document of the release as it is meant to read today."""

    def moved(members):
        for secret, left, method in [
            (f"?token={deployment.QUERY_TOKEN}", "", {"query": {"name": "token"}}),
            (deployment.PATH_TOKEN, "{secret}", {"placeholder": {"name": "secret"}}),
        ]:
            if secret in members.get("endpoint", ""):
                members["endpoint"] = members["endpoint"].replace(secret, left)
                members["authentication"]["methods"].append(method)
        return members

    written = json.dumps(json.loads(json.dumps(document), object_hook=moved))
    written = written.replace(f"code={deployment.QUERY_TOKEN}", "{query}")
    return json.loads(written.replace(deployment.PATH_TOKEN, "[redacted]"))


def losses(before, after, place=""):
    """The places where `after` lacks or contradicts `before`. It may have more members."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name, value in before.items():
            yield from losses(value, after.get(name, "absent"), f"{place}/{name}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from losses(*pair, f"{place}/{index}")
    elif before != after:
        yield place, before, after


def test_every_record_reads_as_it_did(upgraded):
    found = losses(without_url_secrets(upgraded.documents), upgraded.documents_today)

    people = [one["subject"] for one in upgraded.documents["/people"]]
    now_blocked = f"//people/{people.index(upgraded.blocked)}/blocked", False, True
    tools = f"{upgraded.surface.upstream.path}/tools"
    never_cached = [
        (f"/{tools}/{index}/cacheable", True, False)
        for index in range(len(upgraded.documents[tools]))
    ]
    changes = [loss for loss in found if not MAY_CHANGE.search(loss[0])]
    assert changes == [now_blocked, *never_cached]


def test_keys_keep_their_rights(upgraded):
    gateway = upgraded.gateway

    def agent(key):
        return gateway.agent(token=key["token"])

    assert set(gateway.agent().tools()) - set(agent(upgraded.narrow).tools()) == {"wiki__forbidden"}
    assert agent(upgraded.before_rotation).status() == 200
    assert agent(upgraded.after_rotation).status() == 200
    assert agent(upgraded.revoked).status() == 401
    assert text(upgraded.other_gateway.agent().call("up__echo", n=1)) == '{"n": 1}'
    assert upgraded.other_gateway.agent(token=gateway.token).status() != 200


def check_upstreams(made, agent):
    assert agent.call("wiki__customer", email="x")["structuredContent"] == {"email": "[redacted]"}
    assert made.wiki.received()[-1].headers["Authorization"] == f"Bearer {deployment.BEARER_TOKEN}"
    assert text(agent.call("search__echo", n=1)) == '{"n": 1}'
    assert made.search.received()[-1].path == f"/mcp?token={deployment.QUERY_TOKEN}"
    assert text(agent.call("billing__echo")) == "{}"
    assert made.billing.received()[-1].path == f"/mcp/{deployment.PATH_TOKEN}"
    assert made.issuer.requests[-1].path == f"/token?code={deployment.QUERY_TOKEN}"
    assert made.issuer.requests[-1].headers["Authorization"].startswith("Basic ")
    assert agent.call("local__echo", n=2)["structuredContent"] == {"n": 2}
    assert "wiki__erase" not in agent.tools()


def test_upstreams_keep_their_secrets_and_policies(upgraded):
    agent = upgraded.gateway.agent()

    check_upstreams(upgraded, agent)
    assert "wiki__unreviewed" not in agent.tools()
    agent.call("wiki__echo", again=True)
    assert meta(agent.call("wiki__echo", again=True), "invocation")["cache"]["status"] == "hit"


def test_a_token_in_an_address_becomes_a_secret(upgraded, tmp_path):
    upgraded.today.run("backup", tmp_path / "backup.zip")
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        backup = b"".join(map(archive.read, archive.namelist()))

    for token in (deployment.QUERY_TOKEN, deployment.PATH_TOKEN):
        assert token.encode() not in backup
        assert token not in upgraded.today.admin.get("/configuration").text
        assert not upgraded.today.has_written(token)


def test_a_handle_still_answers(upgraded):
    if upgraded.restored:
        pytest.skip("a backup holds no handles")
    page = upgraded.gateway.agent().call("page_results", handle=upgraded.handle, offset=1990)

    assert json.loads(text(page))["items"] == deployment.ROWS[1990:]


def test_people_stay_signed_in_with_their_own_accounts(upgraded):
    tokens = expect(upgraded.client.refresh(upgraded.tokens), 200)

    agent = upgraded.gateway.agent(token=tokens["access_token"])
    assert text(agent.call("notes__mine")) == f"notes of {upgraded.login}"
    assert "Équipe" in Console(upgraded.today).log_in(*upgraded.viewer).get("gateways/").text


def test_a_grant_and_a_block_by_email_reach_their_people(upgraded, idp):
    def status(login):
        return upgraded.gateway.agent(token=idp.token(login)).status()

    assert (status(upgraded.granted), status(upgraded.blocked)) == (200, 403)


def test_what_an_administrator_made_works_until_they_are_blocked(upgraded):
    admin, agent = upgraded.today.admin, upgraded.gateway.agent(token=upgraded.owned_key["token"])

    def statuses():
        tokens = upgraded.own_token, upgraded.operators_token
        return [agent.status(), *(token.get("/gateways").status_code for token in tokens)]

    assert statuses() == [200, 200, 200]
    expect(admin.post(f"{person_path(admin, upgraded.administrator)}/block"), 200)
    assert statuses() == [401, 401, 200]


def test_a_surface_has_all_its_records(upgraded):
    surface = upgraded.surface

    assert surface.ask("count_user", function="count")["value"] == len(deployment.USERS)
    assert surface.ask("get_user_by_id", id="3")["age"] == 23
    assert surface.ask("get_user_by_id", id="mistyped")["age"] == 19.99
    assert (surface.index()["mistyped"], surface.index()["subKeys"]) == (1, 1)


def test_a_gather_is_served_without_the_secret_that_it_stored(upgraded):
    agent = upgraded.gateway.agent()

    context = text(agent.call("repos__get_repo_context", repo="shop"))
    detail = agent.call("repos__get_repo_detail", repo="shop", kind="dockerfile", name="Dockerfile")

    assert "app.py" in context and "SECRET_KEY_BASE" in text(detail)
    assert deployment.DOCKERFILE_SECRET not in context + text(detail)


def test_a_gather_that_the_release_queued_is_run(upgraded):
    gather = upgraded.pushed_repo.finished(2)

    assert (gather["trigger"], gather["status"]) == ("WEBHOOK", "PUBLISHED")
    assert gather["commit"] == upgraded.pushed_source.head


def test_an_export_rebuilds_the_configuration(embedded, start_server):
    made = embedded
    kept = ("CONTEXTGW_OIDC_", "CONTEXTGW_DATABASES", "CONTEXTGW_REPO_ROOTS")
    server = start_server(env={k: v for k, v in made.server.env.items() if k.startswith(kept)})
    shutil.copy(made.server.data_dir / "stdio-servers.json", server.data_dir)
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", made.export), deployment.BEARER_TOKEN)

    server.run("apply", "-", input=made.export, env=variables)

    check_upstreams(made, Gateway(server.admin, "/gateways", made.gateway.id, {}).agent())
    before, after = map(yaml.safe_load, (made.export, server.admin.get("/configuration").text))
    assert [
        loss
        for loss in losses(without_url_secrets(before), after)
        if not MAY_CHANGE.search(loss[0])
    ] == []
