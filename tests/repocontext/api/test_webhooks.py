import base64
import hmac
import json
import time
from urllib.parse import urlencode

import pytest

from tests.repocontext.samples import port_in, service
from tests.support.clients.http import expect, http
from tests.support.clients.repos import watch
from tests.support.servers.git import GitRepo

PUSH = json.dumps({"ref": "refs/heads/main"}).encode()


@pytest.fixture(scope="module")
def repo(watcher, tmp_path_factory):
    git = GitRepo(tmp_path_factory.mktemp("webhooks") / "repo", service())
    repo = watch(watcher.admin, git)
    repo.git = git
    repo.finished(1)
    return repo


def github(secret, body=PUSH, **more):
    signature = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    return {"X-GitHub-Event": "push", "X-Hub-Signature-256": signature, **more}


def gitlab_token(secret):
    return {"X-Gitlab-Event": "Push Hook", "X-Gitlab-Token": secret}


def gitlab_signed(secret, age=0):
    sent, name = str(int(time.time()) - age), f"delivery-{time.time()}"
    key = base64.b64decode(secret.removeprefix("whsec_"))
    signature = base64.b64encode(hmac.digest(key, f"{name}.{sent}.".encode() + PUSH, "sha256"))
    return {
        "X-Gitlab-Event": "Push Hook",
        "webhook-id": name,
        "webhook-timestamp": sent,
        "webhook-signature": f"v1,b2xkZXI= v1,{signature.decode()}",
    }


def deliver(repo, headers, body=PUSH):
    return http.post(repo["webhookUrl"], content=body, headers=headers)


@pytest.mark.parametrize("sign", [github, gitlab_token, gitlab_signed])
def test_a_push_is_gathered_only_when_it_is_signed_with_the_secret(repo, sign):
    head = repo.git.commit({sign.__name__: ""})

    expect(deliver(repo, sign("whsec_b3RoZXI=")), 401)
    answer = expect(deliver(repo, sign(repo["webhookSecret"])), 202)

    gather = repo.finished(answer["number"])
    assert (gather["trigger"], gather["commit"]) == ("WEBHOOK", head)


def test_a_missing_old_or_misplaced_signature_is_refused(repo):
    secret = repo["webhookSecret"]

    expect(deliver(repo, {"X-GitHub-Event": "push"}), 401)
    expect(deliver(repo, {"X-Gitlab-Token": b"caf\xe9"}), 401)
    expect(deliver(repo, gitlab_signed(secret, age=301)), 401)
    expect(deliver(repo, github(secret), PUSH + b" "), 401)


def test_other_refs_other_events_and_repeats_are_accepted_and_ignored(repo):
    secret, other = repo["webhookSecret"], b'{"ref": "refs/tags/main"}'
    once = github(secret, **{"X-GitHub-Delivery": "once"})
    number = expect(deliver(repo, once), 202)["number"]

    for headers, body in (
        (once, PUSH),
        (github(secret, other), other),
        (github(secret, **{"X-GitHub-Event": "ping"}), PUSH),
    ):
        assert expect(deliver(repo, headers, body), 202)["queued"] is False
    assert repo.admin.items(f"{repo.path}/gathers")[0]["number"] == number


def test_a_payload_cannot_choose_the_commit_or_the_source(repo, make_repo):
    planted = repo.git.commit(service(port=666), "planted")
    elsewhere = {"clone_url": str(make_repo(service(port=666)))}
    payload = {"ref": "refs/heads/main", "after": planted, "repository": elsewhere}
    form = urlencode({"payload": json.dumps(payload)}).encode()

    answer = expect(deliver(repo, github(repo["webhookSecret"], form), form), 202)

    assert repo.finished(answer["number"])["commit"] == repo.git.head
    assert port_in(repo.context()) == 3000
