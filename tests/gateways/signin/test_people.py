"""The People API and pages, blocking, and a person's own page."""

from contextlib import ExitStack

import pytest

from tests.support.clients.admin import grant
from tests.support.clients.console import Console, FormValues, faults, secret, words
from tests.support.clients.http import blamed, expect, problem
from tests.support.clients.people import OAuthClient, apply, person_path
from tests.support.clients.streams import notices


@pytest.fixture(scope="module")
def operator(signin_replicas):
    return Console.of_operator(signin_replicas[0])


def test_a_persons_record_shows_their_groups_tools_keys_and_clients(company, office, idp, visit):
    visitor = visit("Writers", "Staff")
    apply(office, idp, {"tools": {"deny": ["*erase"]}}, group="Writers")
    OAuthClient(office).sign_in(visitor)
    path = person_path(company, visitor.login)
    key = office.create_key(ownerId=path.rpartition("/")[2])

    person = expect(company.get(path), 200)

    assert (person["subject"], person["email"]) == (visitor.login, f"{visitor.login}@example.com")
    assert (person["groups"], person["blocked"]) == (["Staff", "Writers"], False)
    [grant] = [one for one in person["grants"] if one["gatewayId"] == office.id]
    assert (grant["group"], grant["tools"]) == ("Writers", {"deny": ["*erase"]})
    assert [one["keyId"] for one in person["keys"]] == [key["keyId"]]
    assert [one["clientName"] for one in person["clients"]] == ["Test client"]
    assert {"gatewayId": office.id, "tools": ["up__echo"]} in company.items(f"{path}/tools")


def test_a_block_ends_tokens_keys_and_sign_ins_on_every_replica_at_once(
    company, office, idp, visit, signin_replicas
):
    visitor, client = visit("Everyone"), OAuthClient(office)
    tokens = client.sign_in(visitor)
    path = person_path(company, visitor.login)
    person_id = path.rpartition("/")[2]
    key = office.create_key()
    rotated = expect(company.post(f"/v1/api-keys/{key['keyId']}/rotate"), 200)
    expect(company.patch(f"/v1/api-keys/{rotated['keyId']}", {"ownerId": person_id}), 200)
    credentials = [idp.token(visitor.login), tokens["access_token"], key["token"], rotated["token"]]

    def statuses():
        return [
            {office.agent(token=token, server=one).status() for one in signin_replicas}
            for token in credentials
        ]

    assert statuses() == [{200}] * 4
    assert expect(company.post(f"{path}/block"), 200)["blocked"] is True

    assert statuses() == [{403}, {401}, {401}, {401}]
    assert client.refresh(tokens).json()["error"] == "invalid_grant"
    assert visitor.decide(client.address(), gateway=office.id)["error"] == "access_denied"
    assert company.items(f"{path}/tools") == []
    new_key = {"name": "new", "grants": [grant(office)], "ownerId": person_id}
    assert blamed(company.post("/v1/api-keys", new_key)) == {"/ownerId"}
    assert office.agent().status() == 200

    expect(company.delete(f"{path}/block"), 200)
    assert statuses() == [{200}, {401}, {401}, {401}]


def test_a_block_closes_the_persons_open_streams_on_every_replica(
    company, office, idp, visit, signin_replicas
):
    visitor, (first, second) = visit("Everyone"), signin_replicas
    ours = OAuthClient(office).sign_in(visitor)["access_token"]
    path = person_path(company, visitor.login)
    key = office.create_key(ownerId=path.rpartition("/")[2])["token"]
    agents = [
        office.agent(token=ours, server=first),
        office.agent("2025-11-25", token=idp.token(visitor.login), server=second),
        office.agent(token=key, server=second),
    ]

    with ExitStack() as stack:
        streams = [stack.enter_context(notices(one, toolsListChanged=True)) for one in agents]
        expect(company.post(f"{path}/block"), 200)

        for stream in streams:
            assert not any("method" in message for message in stream.rest())


def test_a_tenant_sees_and_blocks_only_its_own_people(company, subsidiary, office, branch, idp):
    outsider, shared = idp.add_user("Everyone"), idp.add_user("Everyone", "Branch staff")
    apply(branch, idp, group="Branch staff")
    for login in (outsider, shared):
        assert office.agent(token=idp.token(login)).status() == 200

    hidden = person_path(company, outsider)
    assert subsidiary.items("/people", search=outsider) == []
    for refused in (subsidiary.get(hidden), subsidiary.post(f"{hidden}/block")):
        problem(refused, 404, "resource-not-found")
    key = {"name": "k", "grants": [], "ownerId": hidden.rpartition("/")[2]}
    assert blamed(subsidiary.post("/v1/api-keys", key)) == {"/ownerId"}

    blocked = expect(subsidiary.post(f"{person_path(subsidiary, shared)}/block"), 200)
    assert (blocked["groups"], blocked["roles"]) == (["Branch staff"], [])
    token = idp.token(shared)
    assert (branch.agent(token=token).status(), office.agent(token=token).status()) == (403, 200)


def test_my_page_lists_my_gateways_and_signs_my_clients_out(visit, office, branch, idp):
    visitor, other = visit(), visit()
    apply(office, idp, {"tools": {"allow": ["up__e*"]}}, subject=visitor.login)
    agent = office.agent(token=OAuthClient(office).sign_in(visitor)["access_token"])

    page = visitor.go("/me/")

    assert office["mcpEndpoint"] in page.text and "up__e*" in page.text
    assert branch.id not in page.text and office.id not in other.go("/me/").text
    sign_out = "/me/clients/" + page.text.partition("/me/clients/")[2].partition('"')[0]
    other.go(sign_out, {"csrfmiddlewaretoken": other.http.cookies["csrftoken"]})
    assert agent.status() == 200
    visitor.go(sign_out, {"csrfmiddlewaretoken": visitor.http.cookies["csrftoken"]})
    assert agent.status() == 401


def test_the_same_sign_in_opens_the_console_by_role_until_a_block(visit, company):
    administrator, viewer, user = visit("Admins"), visit("Auditors"), visit("Everyone")
    assert "/oauth/login?next=" in user.get("login/").text

    landed = [
        one.go("/oauth/login?next=/admin/gateways/").url.path
        for one in (administrator, viewer, user)
    ]

    assert landed == ["/admin/gateways/", "/admin/gateways/", "/me/"]
    assert "Created" in words(administrator.submit("gateways/new/", name="Theirs"))
    assert viewer.submit("gateways/new/", name="Refused").status_code == 403
    assert user.get("gateways/").url.path == "/admin/login/"
    expect(company.post(f"{person_path(company, administrator.login)}/block"), 200)
    assert administrator.get("gateways/").url.path == "/admin/login/"


def test_an_administrator_lets_a_person_into_their_own_tenants_console(
    visit, subsidiary, branch, office, idp, signin_replicas
):
    visitor, operator = visit(), Console.of_operator(signin_replicas[0])
    apply(branch, idp, subject=visitor.login)
    path = person_path(subsidiary, visitor.login)
    operator.get(f"gateways/{branch.id}/settings/")  # switches to its tenant

    assert "Saved" in words(operator.submit(f"{path[1:]}/console/", role="VIEWER"))

    listed = visitor.go("/oauth/login?next=/admin/gateways/").text
    assert branch.id in listed and office.id not in listed
    expect(subsidiary.post(f"{path}/block"), 200)
    expect(subsidiary.delete(f"{path}/block"), 200)
    assert visitor.get("gateways/").url.path == "/admin/login/"


def test_an_administrator_grants_narrows_and_blocks_in_the_console(operator, company, office, idp):
    login = idp.add_user("Designers", tid="directory")
    agent, form = office.agent(token=idp.token(login)), f"gateways/{office.id}/people/new/"
    assert agent.status() == 403

    assert set(faults(operator.submit(form, group="Designers", deny="up.erase"))) == {"deny"}
    operator.submit(form, group="Designers", read_only="on")
    assert list(agent.tools()) == ["up__echo"]
    assert set(faults(operator.submit(form, group="Designers"))) == {"group"}

    page = operator.submit(form, kind="person", subject=f"{login}@example.com", allow="*erase")
    assert list(agent.tools()) == ["up__echo", "up__erase"]

    own_grant = page.text.partition(f'/">Test {login}')[0].rpartition('"')[2] + "/"
    operator.submit(str(page.url.join(own_grant)), allow="nothing")
    assert list(agent.tools()) == ["up__echo"]
    assert "Removed" in words(operator.submit(str(page.url.join(f"{own_grant}delete/"))))

    person = person_path(company, login)[1:]
    assert "The group Designers" in words(operator.get(f"{person}/"))
    assert "up__echo" in words(operator.get(f"{person}/tools/"))
    assert "Blocked" in words(operator.submit(f"{person}/block/"))
    assert agent.status() == 403


def test_the_key_form_sets_tool_rules_and_saving_it_never_widens_them(operator, company, office):
    opened = FormValues(operator.get("keys/new/", gateway=office.id).text).values
    page = operator.submit("keys/new/", opened, name="narrow", **{"grants-0-deny": "*erase\r\n"})
    assert list(office.agent(token=secret(page)).tools()) == ["up__echo"]

    for tools, names in [({"allow": []}, []), ({"readOnly": True}, ["up__echo"])]:
        key = company.create_key(grant(office, tools=tools))
        assert "Saved" in words(operator.submit(f"keys/{key['keyId']}/", name="renamed"))
        assert list(office.agent(token=key["token"]).tools()) == names
