"""One record of every kind, for tests that visit every route."""

from types import SimpleNamespace

from tests.support.clients.http import expect
from tests.support.clients.people import apply
from tests.support.clients.repos import watch
from tests.support.processes import eventually
from tests.support.servers.git import GitRepo


def one_of_everything(server, upstream, idp, repo_folder, name):
    """All have this name. `ids` holds their ids by the names of the REST API's parameters."""
    admin, login = server.admin, idp.add_user(name=name)
    upstream.add_tool(name)
    gateway = admin.create_gateway(name)
    added = gateway.add(upstream, name)
    key = gateway.create_key(name=name)
    apply(gateway, idp, subject=login)
    for token in (key["token"], idp.token(login)):
        gateway.agent(token=token).call(f"{name}__{name}")
    eventually(lambda: admin.items(f"{gateway.path}/calls"))
    GitRepo(repo_folder).commit({"Dockerfile": "FROM scratch\n"})
    repo = watch(admin, repo_folder, slug=name)
    credential = {"name": name, "host": "localhost", "token": "secret"}
    ids = {
        "gatewayId": gateway.id,
        "upstreamId": added.id,
        "keyId": key["keyId"],
        "personId": admin.items("/people")[0]["personId"],
        "repoId": repo.id,
        "number": 1,
        "credentialId": expect(admin.post("/repo-credentials", credential), 201)["credentialId"],
    }
    return SimpleNamespace(ids=ids, key=key, repo=repo)
