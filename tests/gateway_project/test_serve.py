"""Starting and stopping."""

import re
import socket

import pytest

from tests.support.clients.admin import Admin
from tests.support.clients.http import expect, http
from tests.support.quick.server import QuickServer


def complaint(server, *arguments, **env):
    """The one line with which `serve` refuses to start."""
    done = server.run("serve", "--port", server.port, *arguments, env=env, check=False)
    [line] = (done.stdout + done.stderr).splitlines()
    assert done.returncode != 0
    return line


@pytest.fixture
def unstarted(tmp_path):
    return QuickServer(tmp_path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "mysql://me:hunter2@127.0.0.1/db"),
        ("REDIS_URL", "redis://:hunter2@127.0.0.1:port"),
        ("DATABASES", "redis://:hunter2@127.0.0.1"),
        ("PUBLIC_URL", "gateway.example.test"),
        ("OUTBOUND_ALLOW", "everything"),
        ("CA_BUNDLE", __file__),
        ("DATA_DIR", __file__),
    ],
    ids=lambda value: value if value.isupper() else "",
)
def test_a_bad_setting_stops_start_up_with_one_line(unstarted, name, value):
    line = complaint(unstarted, **{f"CONTEXTGW_{name}": value})

    assert f"CONTEXTGW_{name}" in line and "hunter2" not in line


def test_a_database_server_needs_a_secret_key_and_must_answer(unstarted):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"postgresql://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/db"

        keyless = complaint(unstarted, CONTEXTGW_DATABASE_URL=url)
        unanswered = complaint(unstarted, CONTEXTGW_DATABASE_URL=url, CONTEXTGW_SECRET_KEY="k" * 50)

    assert "CONTEXTGW_SECRET_KEY" in keyless
    assert "database" in unanswered.lower() and "hunter2" not in unanswered


def test_a_database_that_cannot_store_all_text_is_refused(unstarted, postgres):
    url = postgres.create_database("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")

    line = complaint(unstarted, CONTEXTGW_DATABASE_URL=url, CONTEXTGW_SECRET_KEY="k" * 50)

    assert "LATIN1" in line and "UTF8" in line


def test_a_taken_port_is_named(unstarted):
    with socket.create_server(("127.0.0.1", unstarted.port)):
        assert str(unstarted.port) in complaint(unstarted)


def test_more_workers_need_redis(unstarted):
    assert "CONTEXTGW_REDIS_URL" in complaint(unstarted, "--workers", 2)


def test_a_first_start_makes_its_own_secrets_and_shows_them_once(start_server):
    server = start_server(env={"CONTEXTGW_ADMIN_TOKEN": None}, real=True)
    token = re.search(r"Admin token +(\S+)", server.output)[1]
    password = re.search(r"Login +\S+ / (\S+)", server.output)[1]
    gateway = Admin(server.url, token).create_gateway()

    server.restart()

    assert gateway.reload()["name"] == "Test"
    assert not server.has_written(token) and not server.has_written(password)
    assert (server.data_dir / "secret-key").stat().st_mode & 0o777 == 0o600
    expect(Admin(server.url, "None").get("/gateways"), 401)


def test_the_public_url_is_the_origin_of_endpoints(start_server):
    server = start_server(env={"CONTEXTGW_PUBLIC_URL": "https://gateway.example.test/"})
    gateway = server.admin.create_gateway()
    agent = gateway.agent()
    forwarded = {"Host": "gateway.example.test", "Origin": "https://gateway.example.test"}

    expected = gateway.endpoint().replace(server.url, "https://gateway.example.test")
    assert gateway["mcpEndpoint"] == expected
    assert agent.post(agent.message("tools/list"), forwarded).status_code == 200


def test_the_console_asks_for_a_login(server):
    response = http.get(f"{server.url}/admin/")

    assert response.status_code == 302 and "/login/" in response.headers["location"]
