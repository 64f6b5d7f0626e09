"""Nothing runs under a secret key that opens none of the stored secrets."""

import shutil

import pytest

from tests.gateway_project.test_upkeep import BEARER, refusal
from tests.support.clients.agent import failure, text
from tests.support.quick.server import QuickServer
from tests.support.server import production_env


@pytest.fixture(scope="module")
def original(start_module_server, start_module_upstream):
    server, upstream = start_module_server(), start_module_upstream()
    gateway = server.admin.create_gateway()
    added = gateway.add(upstream, mcp=BEARER)
    assert gateway.token
    server.stop()
    server.run("backup", server.data_dir / "backup.zip")
    return server, gateway, added


@pytest.fixture
def copy(original, tmp_path):
    server = original[0]
    shutil.copytree(server.data_dir, tmp_path / "data")
    return QuickServer(
        tmp_path / "data", env=server.env | {"CONTEXTGW_DATA_DIR": tmp_path / "data"}
    )


@pytest.mark.parametrize(
    ("content", "command"),
    [
        (None, "serve --port 0"),
        ("\n", "jobs"),
        ("another", "serve --port 0 --no-migrate"),
        ("another", "migrate"),
        (None, "token list"),
    ],
)
def test_a_missing_empty_or_different_key_is_refused(copy, content, command):
    file = copy.data_dir / "secret-key"
    file.unlink() if content is None else file.write_text(content)

    said = refusal(copy, *command.split(), timeout=20)

    assert str(file) in said and "contextgw reencrypt --key-is-lost" in said
    assert (file.read_text() if file.exists() else None) == content


def test_there_is_a_way_on_without_the_key_and_back_if_it_turns_up(original, copy):
    _, gateway, added = original
    key = (file := copy.data_dir / "secret-key").read_text()
    file.unlink()
    assert "FAILED   Stored secrets" in copy.run("doctor", check=False).stdout

    assert added.id in copy.run("reencrypt", "--key-is-lost").stdout

    with copy:
        agent = gateway.agent(server=copy)
        assert file.read_text() != key and "No configured secret key opens 1 " in copy.output
        assert failure(agent.call("up__echo"))[0] == "upstream_credentials_unavailable"
        assert (
            "Moved 1 " in copy.run("reencrypt", env={"CONTEXTGW_SECRET_KEY_FALLBACKS": key}).stdout
        )
        assert text(agent.call("up__echo")) == "{}"


def test_on_postgresql_another_key_is_refused_unless_the_restore_gave_up_the_secrets(
    original, postgres, redis, tmp_path
):
    backup, key = original[0].data_dir / "backup.zip", original[0].data_dir / "secret-key"
    whole, bare = (QuickServer(tmp_path, env=production_env(postgres, redis)) for _ in range(2))
    whole.run("restore", backup, env={"CONTEXTGW_SECRET_KEY": key.read_text()})
    bare.run("restore", backup, "--without-secrets")

    assert "CONTEXTGW_SECRET_KEY opens none" in refusal(whole, "serve", "--port", 0, timeout=20)
    assert "default" in bare.run("tenant", "list").stdout


def test_a_lost_key_that_no_secret_needs_is_replaced_with_a_warning(tmp_path):
    server = QuickServer(tmp_path)
    server.run("migrate")
    (tmp_path / "secret-key").write_text("")

    assert "a new secret key" in server.run("tenant", "list").stderr
    assert len((tmp_path / "secret-key").read_text()) >= 32
