import re
from ipaddress import ip_network

import pytest

from gateways.console.login_throttle import client_address
from tests.support.clients.console import Console, faults, secret, words


@pytest.mark.parametrize(
    ("peer", "forwarded", "client"),
    [
        ("198.51.100.7", "203.0.113.1", "198.51.100.7"),
        ("10.0.0.2", "", "10.0.0.2"),
        ("10.0.0.2", "203.0.113.1, 198.51.100.7", "198.51.100.7"),
        ("10.0.0.2", "203.0.113.1, 198.51.100.7:5555, 10.0.0.3", "198.51.100.7"),
        ("10.0.0.2", "203.0.113.1, unknown", "10.0.0.2"),
        ("10.0.0.2", "[2001:db8::1:2]:443", "2001:db8::"),
        ("::ffff:10.0.0.2", "::ffff:198.51.100.7", "198.51.100.7"),
    ],
)
def test_only_a_trusted_proxy_can_say_who_the_client_is(rf, settings, peer, forwarded, client):
    settings.TRUSTED_PROXIES = [ip_network("10.0.0.0/8")]
    request = rf.get("/", REMOTE_ADDR=peer, headers={"X-Forwarded-For": forwarded})
    assert client_address(request) == client


def test_guessing_is_locked_out_whatever_the_headers_say_until_a_reset(console, server):
    name, password = console.create_user("guessed", "VIEWER")
    statuses = []
    for attempt, guess in enumerate([*["wrong"] * 5, password]):
        guesser = Console(server, headers={"X-Forwarded-For": f"203.0.113.{attempt}"})
        response = guesser.submit("login/", username=name + " " * attempt, password=guess)
        statuses.append(response.status_code)

    assert statuses == [200, 200, 200, 200, 429, 429]
    assert "Too many failed logins" in words(response)
    Console(server).log_in(name, server.run("password", name).stdout.strip())


def test_one_password_cannot_be_tried_on_many_names_and_nobody_else_is_locked_out(console, server):
    name, password = console.create_user("sprayed", "VIEWER")
    sprayer = Console(server)

    statuses = [
        sprayer.submit("login/", username=f"user{number}", password="Winter2027!").status_code
        for number in range(12)
    ]

    assert statuses == [200] * 10 + [429] * 2
    Console(server).log_in(name, password)


def test_guessing_the_current_password_ends_the_session_and_locks_the_name(console, server):
    name, password = console.create_user("hijacked", "VIEWER")
    thief = Console(server).log_in(name, password)
    chosen = {"new": "a longer phrase", "again": "a longer phrase"}

    answers = [thief.submit("password/", current=f"guess{n}", **chosen) for n in range(5)]

    assert ["Too many" in words(answer) for answer in answers] == [False] * 4 + [True]
    assert thief.get("password/").url.path == "/admin/login/"
    assert thief.submit("login/", username=name, password=password).status_code == 429


def test_the_command_line_resets_the_operators_password(start_server):
    server = start_server()
    before = Console.of_operator(server)

    Console(server).log_in("admin", server.run("password").stdout.strip())

    assert before.get("").url.path == "/admin/login/"
    assert "no console user" in server.run("password", "nobody", check=False).stderr


def test_a_viewer_changes_their_own_password_and_a_role_applies_at_once(console, server):
    name, password = console.create_user("promoted", "VIEWER")
    user = Console(server).log_in(name, password)
    assert faults(console.submit("users/new/", name="PROMOTED")) == {
        "name": "This name is already in use."
    }

    assert "new" in faults(user.submit("password/", current=password, new="short", again="short"))
    chosen = {"new": " a longer phrase ", "again": " a longer phrase "}
    assert "current" in faults(user.submit("password/", current="wrong", **chosen))
    assert "is changed" in words(user.submit("password/", current=password, **chosen))
    assert user.get("users/").status_code == 403

    path = re.search(r'"/admin/(users/\d+/)"', console.get("users/", q=name).text)[1]
    console.submit(path, role="ADMINISTRATOR")
    assert user.submit(f"{path}delete/").status_code == 409
    console.submit(f"{path}delete/")
    assert user.get("").url.path == "/admin/login/"


def test_the_operator_makes_opens_and_suspends_a_tenant(server):
    operator = Console.of_operator(server)
    opened_in_default = operator.open("gateways/new/")
    admin = type(server.admin)(server.url, secret(operator.submit("tenants/new/", name="acme")))
    gateway = admin.create_gateway("Of Acme")
    assert "Of Acme" not in words(operator.get("gateways/"))

    operator.get(f"gateways/{gateway.id}/")
    assert "Of Acme" in words(operator.get("gateways/"))
    operator.submit("gateways/new/", opened_in_default, name="Meant for default")
    assert len(admin.items("/gateways")) == 1

    operator.submit(re.search(r"tenants/\d+/suspend/", operator.get("tenants/", q="acme").text)[0])
    assert operator.submit(f"gateways/{gateway.id}/settings/", name="New").status_code == 403
    assert "Deleted Of Acme" in words(operator.submit(f"gateways/{gateway.id}/delete/"))


def test_a_viewer_does_not_see_a_secret_in_an_upstreams_address(console, server, gateway, upstream):
    added = gateway.add(upstream, mcp={"endpoint": f"{upstream.url}/in-the-address"})
    viewer = Console(server).log_in(*console.create_user("reader", "VIEWER"))
    settings = f"upstreams/{added.id}/settings/"

    for path in (f"gateways/{gateway.id}/", f"upstreams/{added.id}/", settings):
        assert "127.0.0.1" in viewer.get(path).text
        assert "in-the-address" not in viewer.get(path).text
    for path in (settings, "configuration/export/"):
        assert "in-the-address" in console.get(path).text
    assert viewer.get("configuration/export/").status_code == 403


def test_a_button_names_the_tenant_that_its_page_showed(console, gateway, upstream):
    page = console.get(f"upstreams/{gateway.add(upstream).id}/").text
    [button] = re.findall(r'<form method="post" action="[^"]*/refresh/">.*?</form>', page)
    assert 'name="_tenant" value="default"' in button


def test_an_unknown_page_leads_back_to_the_console(console):
    for path in ("nowhere/", "gateways/%00/", f"calls/{10**30}/"):
        response = console.get(path)
        assert response.status_code == 404
        assert "There is no such page" in words(response)
