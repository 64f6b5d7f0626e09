"""Each caller's own account, at a server built on the official SDK, through two replicas."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import psycopg
import pytest

from tests.support.clients.agent import failure, meta, official_client, text
from tests.support.clients.console import Console, words
from tests.support.clients.http import expect, http, problem
from tests.support.clients.people import Visitor, apply, person_path
from tests.support.servers.protected import begin, connect, sign_in_there

REQUIRED = ("upstream_authorization_required", "not_dispatched")
OWN = {"authentication": {"methods": [{"oauth2User": {}}]}}


@pytest.fixture(scope="module")
def office(signin_replicas, idp, notes, operator):
    """`notes__mine` is cached, and `fresh__mine` is not."""
    gateway = signin_replicas[0].admin.create_gateway()
    apply(gateway, idp, group="Writers")
    gateway.upstreams = {}
    for name in ("notes", "fresh"):
        mcp = {"endpoint": notes.url, **OWN}
        added = gateway.upstreams[name] = gateway.create_upstream(name=name, kind="MCP", mcp=mcp)
        connect(operator, added["initialCatalogFailure"]["authorizeUrl"], "the administrator")
    gateway.upstreams["notes"].change(toolPolicies={"mine": {"cache": {"ttlSeconds": 600}}})
    return gateway


@pytest.fixture
def newcomer(office, signin_replicas, idp):
    def create():
        login = idp.add_user("Writers")
        agents = [office.agent(token=idp.token(login), server=one) for one in signin_replicas]
        browser = Visitor(signin_replicas[0], idp, login)
        browser.go("/me/")
        return SimpleNamespace(login=login, agents=agents, agent=agents[0], browser=browser)

    return create


@pytest.fixture
def member(newcomer):
    def create(tool="notes__mine"):
        person = newcomer()
        connect(person.browser, link_for(person.agent, tool), person.login)
        return person

    return create


def link_for(agent, tool="notes__mine"):
    result = agent.call(tool)
    assert failure(result) == REQUIRED
    link = meta(result, "failure")["authorizeUrl"]
    assert f" {link} " in result["content"][0]["text"]
    return link


def connections(office, person):
    person_id = person_path(office.admin, person.login).rpartition("/")[2]
    return office.admin.items("/connections", personId=person_id)


def test_an_administrators_account_discovers_the_tools_and_serves_nobody_else(office, newcomer):
    agent = newcomer().agent
    assert "mine" in office.upstreams["notes"].refresh().tools()
    assert "notes__mine" in agent.tools()
    assert failure(agent.call("notes__mine")) == REQUIRED
    assert agent.result("resources/list")["resources"] == []


def test_two_people_each_get_their_own_data_with_the_cache_on(member, notes):
    people = member(), member()
    registered = len(notes.clients)
    for _ in range(2):
        for person in people:
            for agent in person.agents:
                assert text(agent.call("notes__mine")) == f"notes of {person.login}"

    assert [notes.calls[person.login] for person in people] == [1, 1]
    assert all(token.startswith("access-") for token in notes.presented)
    member()
    assert len(notes.clients) == registered


@pytest.mark.parametrize("how", ["expired", "withdrawn early"])
def test_fifty_calls_at_expiry_on_two_replicas_cause_one_refresh(member, notes, monkeypatch, how):
    with monkeypatch.context() as patch:
        patch.setattr(notes, "lifetime", 3 if how == "expired" else 3600)
        person = member("fresh__mine")
    for agent in person.agents:
        text(agent.call("fresh__mine"))
    if how == "expired":
        time.sleep(3)
    else:
        notes.withdraw(person.login, access_only=True)

    with ThreadPoolExecutor(50) as threads:
        results = threads.map(lambda n: person.agents[n % 2].call("fresh__mine"), range(50))
        assert [text(result) for result in results] == [f"notes of {person.login}"] * 50
    assert (notes.refreshes[person.login], notes.calls[person.login]) == (1, 52)

    notes.withdraw(person.login, access_only=True)
    text(person.agents[1].call("fresh__mine"))  # the rotated refresh token was saved


def test_tokens_are_encrypted_and_calls_and_refreshes_leave_the_records_alone(
    member, notes, signin_replicas
):
    person = member("fresh__mine")
    text(person.agent.call("fresh__mine"))
    with psycopg.connect(signin_replicas[0].env["CONTEXTGW_DATABASE_URL"]) as database:
        generations = "SELECT * FROM gateways_generation ORDER BY name"
        before = database.execute(generations).fetchall()
        notes.withdraw(person.login, access_only=True)
        text(person.agent.call("fresh__mine"))
        assert database.execute(generations).fetchall() == before

        database.execute("LOCK TABLE upstream_oauth_connection")  # any query would now hang
        text(person.agent.call("fresh__mine"))
        rows = str(database.execute("SELECT * FROM upstream_oauth_connection").fetchall())
    assert not any(token in rows for token in [*notes.access, *notes.refresh])


def test_a_dead_workers_claim_is_taken_over(office, member, notes, signin_replicas):
    person = member("fresh__mine")
    (connection,) = connections(office, person)
    with psycopg.connect(signin_replicas[0].env["CONTEXTGW_DATABASE_URL"]) as database:
        claim = "UPDATE upstream_oauth_connection SET claimed_until = now() + '1s' WHERE id = %s"
        database.execute(claim, [connection["connectionId"]])
    notes.withdraw(person.login, access_only=True)

    assert text(person.agent.call("fresh__mine")) == f"notes of {person.login}"


def test_access_withdrawn_at_the_provider_brings_the_link_back(office, member, notes):
    person = member("fresh__mine")
    text(person.agent.call("fresh__mine"))
    notes.withdraw(person.login)

    link = link_for(person.agent, "fresh__mine")

    assert connections(office, person) == []
    connect(person.browser, link, "someone new")
    assert text(person.agent.call("fresh__mine")) == "notes of someone new"


def test_a_disconnect_applies_to_the_next_call_everywhere_cached_or_not(
    office, member, signin_replicas
):
    person = member()
    for agent in person.agents:
        text(agent.call("notes__mine"))
    (connection,) = connections(office, person)
    path = f"/connections/{connection['connectionId']}"
    outsider = signin_replicas[0].create_tenant("outsider")
    problem(outsider.delete(path), 404, "resource-not-found")
    assert outsider.items("/connections") == []

    expect(office.admin.delete(path), 204)

    link, same = map(link_for, person.agents)
    assert link == same
    connect(person.browser, link, "another account")
    assert text(person.agents[1].call("notes__mine")) == "notes of another account"


def test_people_see_and_end_their_own_connections_only(office, member, operator):
    person, other = member(), member()
    (connection,) = connections(office, person)
    end = f"/me/accounts/{connection['connectionId']}/end"
    assert end in person.browser.go("/me/").text and end not in other.browser.go("/me/").text
    assert "Disconnect" in words(operator.get(f"people/{connection['personId']}/accounts/"))

    other.browser.go(end, {"csrfmiddlewaretoken": other.browser.http.cookies["csrftoken"]})
    text(person.agent.call("notes__mine"))
    person.browser.go(end, {"csrfmiddlewaretoken": person.browser.http.cookies["csrftoken"]})
    link_for(person.agent)

    (connection,) = connections(office, other)
    operator.submit(f"connections/{connection['connectionId']}/delete/")
    link_for(other.agent)


def test_blocking_ends_connections_for_good_and_spoils_one_in_the_making(office, member):
    person = member()
    text(person.agents[1].call("notes__mine"))
    callback = sign_in_there(begin(person.browser, link_for(person.agent, "fresh__mine")), "late")
    block = f"{person_path(office.admin, person.login)}/block"

    expect(office.admin.post(block), 200)

    assert person.browser.get(callback).status_code == 403
    assert connections(office, person) == []
    expect(office.admin.delete(block), 200)
    for agent in person.agents:
        link_for(agent)


def test_an_account_is_not_used_while_the_identity_provider_refuses_its_holder(
    office, idp, signin_replicas
):
    boss = Visitor(office.admin, idp, idp.add_user("Admins"))
    agent = office.agent(token=office.create_key()["token"])
    boss.go("/me/")
    connect(boss, link_for(agent), "the boss")
    answer, account = text(agent.call("notes__mine")), idp.users.pop(boss.login)
    with psycopg.connect(signin_replicas[0].env["CONTEXTGW_DATABASE_URL"]) as database:
        database.execute(
            "UPDATE signin_confirmation SET at = at - interval '1 hour', asked_at = '2000-01-01'"
            " WHERE person_id = (SELECT id FROM gateways_person WHERE subject = %s)",
            [boss.login],
        )

    assert boss.go("/me/", until="/oauth/login").is_redirect

    link_for(agent)
    idp.users[boss.login] = account
    boss.go("/me/")
    assert text(agent.call("notes__mine")) == answer


def test_an_administrator_by_the_idps_role_connects_discovery_and_keys(office, notes, idp):
    gateway = office.admin.create_gateway()
    added = gateway.create_upstream(name="notes", kind="MCP", mcp={"endpoint": notes.url, **OWN})
    discovery = added["initialCatalogFailure"]["authorizeUrl"]
    boss, auditor = (
        Visitor(office.admin, idp, idp.add_user(group)) for group in ("Admins", "Auditors")
    )
    for browser in (boss, auditor):
        browser.go("/me/")

    assert auditor.get(discovery).status_code == 403
    connect(boss, discovery, "the boss")
    link = link_for(gateway.agent())
    assert auditor.get(link).status_code == 403
    connect(boss, link, "the robot")
    assert text(gateway.agent().call("notes__mine")) == "notes of the robot"


def test_the_playground_calls_as_its_users_own_account(office, operator, idp):
    path = f"gateways/{office.id}/playground/?tool=notes__mine"
    assert "notes of the administrator" in words(operator.submit(path))

    boss = Visitor(office.admin, idp, idp.add_user("Admins"))
    boss.go("/me/")
    link = re.search(r"http://[\w.:]+/connect/[\w/-]+", words(boss.submit(path)))[0]
    assert operator.get(link).status_code == 403
    connect(boss, link, "the boss")
    assert "notes of the boss" in words(boss.submit(path))


def test_a_link_opened_by_someone_else_connects_nothing(office, newcomer, operator):
    person, other = newcomer(), newcomer()
    link = link_for(person.agent)
    for browser in (other.browser, operator):
        assert browser.get(link).status_code == 403
        token = {"csrfmiddlewaretoken": browser.http.cookies["csrftoken"]}
        assert browser.http.post(link, data=token).status_code == 403
    assert "/oauth/login" in http.get(link).headers["location"]
    assert other.browser.get(link.rpartition("/")[0]).status_code == 403  # an administrator's

    # Nor does the provider's address, handed on after the link's page.
    callback = sign_in_there(begin(person.browser, link), other.login)
    assert other.browser.get(callback).status_code == 400
    assert http.get(callback).status_code == 403
    assert connections(office, person) == connections(office, other) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("state=", "state=x"),
        ("state=", "other="),
        ("code=", "code=x"),
        ("code=", "error=access_denied&code="),
        ("code=", "iss=https://other.example&code="),
        ("/callback/127.0.0.1", "/callback/localhost"),
    ],
)
def test_a_changed_answer_connects_nothing(office, newcomer, old, new):
    person = newcomer()
    callback = sign_in_there(begin(person.browser, link_for(person.agent)), person.login)

    page = person.browser.get(callback.replace(old, new))

    assert page.status_code == 400 and "Nothing was connected" in words(page)
    assert connections(office, person) == []


def test_a_code_works_once_and_only_for_the_attempt_that_asked_for_it(office, newcomer):
    person, thief = newcomer(), newcomer()
    callback = sign_in_there(begin(person.browser, link_for(person.agent)), person.login)

    def replay():
        state = dict(parse_qsl(urlsplit(begin(thief.browser, link_for(thief.agent))).query))[
            "state"
        ]
        return thief.browser.get(f"{callback.partition('&state')[0]}&state={state}").status_code

    assert replay() == 400
    assert person.browser.get(callback).status_code == 200
    first = connections(office, person)
    assert person.browser.get(callback).status_code == replay() == 400
    assert connections(office, thief) == [] and connections(office, person) == first


def test_a_key_is_connected_by_its_owner_or_an_administrator(
    office, newcomer, operator, signin_replicas
):
    owner, other = newcomer(), newcomer()
    owner_id = person_path(office.admin, owner.login).rpartition("/")[2]
    key = office.create_key(ownerId=owner_id)
    agent = office.agent(token=key["token"])
    viewer = Console(signin_replicas[0]).log_in(*operator.create_user("onlooker", "VIEWER"))
    for browser in (other.browser, viewer):
        assert browser.get(link_for(agent)).status_code == 403

    connect(owner.browser, link_for(agent), "the owner")
    connect(operator, link_for(agent, "fresh__mine"), "a robot")

    assert text(agent.call("notes__mine")) == "notes of the owner"
    assert text(agent.call("fresh__mine")) == "notes of a robot"
    link_for(owner.agent)  # the key is a caller of its own
    assert words(operator.get(f"keys/{key['keyId']}/accounts/")).count("Disconnect") == 2

    expect(office.admin.patch(f"/v1/api-keys/{key['keyId']}", {"ownerId": None}), 200)
    link_for(agent)


def test_a_connection_outlasts_rotation_and_ends_with_the_key(office, operator):
    old = office.create_key()
    connect(operator, link_for(office.agent(token=old["token"])), "a robot")
    new = expect(office.admin.post(f"/v1/api-keys/{old['keyId']}/rotate"), 200)
    expect(office.admin.delete(f"/v1/api-keys/{old['keyId']}"), 204)
    assert text(office.agent(token=new["token"]).call("notes__mine")) == "notes of a robot"
    (connection,) = office.admin.items("/connections", keyId=new["keyId"])

    expect(office.admin.delete(f"/v1/api-keys/{new['keyId']}"), 204)

    left = [one["connectionId"] for one in office.admin.items("/connections")]
    assert left and connection["connectionId"] not in left


def test_a_changed_endpoint_never_gets_the_old_tokens(office, notes, operator, upstream):
    gateway = office.admin.create_gateway()
    added = gateway.create_upstream(name="notes", kind="MCP", mcp={"endpoint": notes.url, **OWN})
    link = added["initialCatalogFailure"]["authorizeUrl"]
    connect(operator, link, "the administrator")
    connect(operator, link_for(gateway.agent()), "a robot")
    text(gateway.agent().call("notes__mine"))
    added.change(name="Renamed")
    text(gateway.agent().call("notes__mine"))
    callback = sign_in_there(begin(operator, link), "late")

    added.change(mcp={"endpoint": upstream.url})

    assert added["initialCatalogFailure"]["authorizeUrl"] == link and "activeCatalog" not in added
    assert operator.get(callback).status_code == 400
    assert gateway.admin.post(f"{added.path}/refresh").status_code == 422
    assert gateway.admin.items("/connections", upstreamId=added.id) == []
    assert upstream.requests == []


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("action", ["accept", "decline"])
async def test_a_client_that_opens_links_is_asked_and_its_call_goes_on(newcomer, mode, action):
    from mcp_types import ElicitResult

    person, links = newcomer(), []
    with ThreadPoolExecutor() as threads:

        async def open_link(context, params):
            links.append(params.url)
            if action == "accept":
                threads.submit(connect, person.browser, params.url, person.login)
            return ElicitResult(action=action)

        agent = person.agents[1]
        options = {"elicitation_callback": open_link}
        async with official_client(agent.url, agent.token, mode, **options) as client:
            result = await client.call_tool("notes__mine", {})

    (link,) = links
    assert (f"notes of {person.login}" if action == "accept" else link) in result.content[0].text
    assert result.is_error == (action == "decline")
