import hashlib
import json

import pytest

from repocontext.probes import secret_scan
from repocontext.secrets.redaction import redact, redact_data
from tests.repocontext.probing import Probed
from tests.support.clients.http import expect
from tests.support.clients.repos import repo_gateway

SECRET = "Zq7-hunter2-Xw9"
TOKEN = "glpat" + "-" + "Zq7hunter2Xw9" * 2
KEY = (
    "-----BEGIN OPENSSH " + "PRIVATE KEY-----\nZq7hunter2Xw9AAAA\n-----END OPENSSH PRIVATE KEY-----"
)


@pytest.mark.parametrize(
    "files",
    [
        {"Dockerfile": f"FROM a\nENV DB_PASSWORD {SECRET}\nRUN db -p{SECRET}\nUSER $DB_PASSWORD"},
        {"Dockerfile": "FROM a\nARG TOKEN=\"my hunter2\" \\\n SECRET='hunter2'\nWORKDIR /$SECRET"},
        {"Dockerfile": f"FROM a\nENV TOKEN=${{OTHER:-{SECRET}}}\nLABEL api_key={SECRET}"},
        {"Dockerfile": f'FROM a\nENTRYPOINT ["app", "--db-password", "{SECRET}"]'},
        {"Dockerfile": f'FROM a\nENTRYPOINT ["app", "--token"]\nCMD ["{TOKEN}"]'},
        {"Dockerfile": f"FROM a\nCMD app --api-key {SECRET} && PGPASSWORD=hunter2 psql"},
        {"Dockerfile": f"FROM a\nRUN curl -u me:{SECRET} -H 'Authorization: Bearer hunter2' x"},
        {"Dockerfile": f"FROM a\nCOPY <<EOF /id\n{KEY}\nEOF\nADD https://u:{SECRET}@h.test/a /"},
        {"Dockerfile": f"FROM a\nCMD [1]\n{SECRET}", "b/Dockerfile": f"FROM a\n{SECRET} x"},
        {"Dockerfile": "FROM a\nENV PASSWORD='$hunter2'\nARG TOKEN='$(hunter2)'"},
        {"Dockerfile": 'FROM a\nENV PASSWORD="A hunter2"\nRUN db "A hunter2"'},
        {"Dockerfile": "FROM a\nENV PASSWORD=Zq\\\nhunter2\nRUN db Zqhunter2"},
        {"Dockerfile": f"FROM a\nARG A={SECRET}\nENV PASSWORD=$A"},
        {"Dockerfile": "FROM a\nENV DB_PASS=hunter2 MYSQL_PWD=hunter2 PASSPHRASE=hunter2"},
        {"Dockerfile": 'FROM a\nRUN keytool -storepass hunter2\nCMD ["--requirepass", "hunter2"]'},
        {"Dockerfile": "FROM a\nRUN mysql -u a -phunter2\nRUN echo 'a:hunter2' | chpasswd"},
        {"Dockerfile": "FROM a\nRUN docker login -u a -p hunter2; sshpass -p hunter2 ssh -p 22 h"},
        {"package.json": f'{{"dependencies": {{"a": "git+https://{TOKEN}@h.test/a.git"}}}}'},
        {"requirements.txt": f"a @ https://me:{SECRET}@h.test/a.whl"},
        {"pyproject.toml": f"password = {SECRET}", ".gitlab-ci.yml": f"a: {{b: *{SECRET}"},
        {".gitlab-ci.yml": f"a:\n  script: docker login --password={SECRET}"},
        {
            ".claude/skills/a/SKILL.md": f"---\nname: a\ndescription: {TOKEN}\n---\n{KEY}",
            ".claude/skills/a/run.sh": f"export API_KEY={SECRET}",
        },
    ],
    ids=range(22),
)
def test_a_secret_is_stored_nowhere(probe, files, caplog):
    found = probe(files)

    assert "failed" not in {output["status"] for output in found.outputs.values()}
    assert "hunter2" not in found.stored + caplog.text
    assert hashlib.sha256(SECRET.encode()).hexdigest() not in found.stored


def repeating(value):
    """Files that hold a value where no rule takes it for a secret."""
    return {
        "app/Dockerfile": f'FROM a\nRUN db {value}\nCMD ["db", {json.dumps(value)}]',
        "package.json": json.dumps({"name": value}),
        ".claude/skills/a/SKILL.md": f"---\nname: a\ndescription: Use {value}\n---\n{value}",
        ".claude/skills/a/login.json": json.dumps([value]),
    }


@pytest.mark.parametrize(
    ("source", "repeated"),
    [
        ({".env": f"DB_PASSWORD={SECRET}"}, SECRET),
        ({"a.py": "secret = 'hunter2\"Zq7'"}, 'hunter2"Zq7'),
        ({"a.yaml": "url: pg://me:hunter2%40Zq7@db"}, "hunter2@Zq7"),
        ({"a.py": "password = 'hunter2@Zq7'"}, "hunter2%40Zq7"),
        ({"notes": TOKEN}, f"x{TOKEN}"),
        ({"id": KEY}, KEY.split("\n")[1]),
        ({"Dockerfile": 'FROM a\nARG A="B hunter2"\nENV PASSWORD=$A'}, "B hunter2"),
        ({"a.py": "".join(f"secret = 'hunter2-{n}'\n" for n in range(3000))}, "hunter2-2999"),
    ],
    ids=range(8),
)
def test_a_secret_flagged_in_one_file_is_hidden_in_all_others(probe, source, repeated):
    found = probe(source | repeating(repeated))

    assert {output["status"] for output in found.outputs.values()} <= {"ok", "not_applicable"}
    assert "hunter2" not in found.stored


def test_cached_outputs_follow_what_is_secret_and_only_those_that_repeat_it_rerun(make_repo):
    repo = make_repo(repeating(SECRET) | {".gitlab-ci.yml": "a: {script: b}"})
    first = Probed(repo)
    assert SECRET.encode() in first.blobs["dockerfiles"]

    for change, is_secret, rerun in [
        ({".env": f"DB_PASSWORD={SECRET}"}, True, True),
        ({"README.md": "new"}, True, False),
        ({".env": "DB_PASSWORD=Another-0ne"}, False, True),
    ]:
        repo.commit(change)
        found, whole = Probed(repo, cache=first.cache), Probed(repo)

        assert found.blobs == whole.blobs and (SECRET not in whole.stored) == is_secret
        assert ("dockerfiles" in found.ran) == rerun and "ci" not in found.ran


def test_secrets_stay_hidden_when_the_scan_for_new_ones_fails(make_repo, monkeypatch):
    repo = make_repo(repeating(SECRET) | {".env": f"DB_PASSWORD={SECRET}"})
    cache = Probed(repo).cache
    repo.commit({"new": "new"})
    monkeypatch.setattr(secret_scan, "_scan", lambda content, kind: 1 / 0)

    found = Probed(repo, cache=cache)

    assert found.outputs["secrets"]["status"] == "failed" and "hunter2" not in found.stored


def test_a_trace_that_repeats_a_secret_is_never_served_with_it(gathered_repo, watcher):
    repo, agent = gathered_repo({".env": f"A_TOKEN={SECRET}"}), repo_gateway(watcher.admin).agent()
    trace = {"commit": repo.git.head, "executed": [f"db {SECRET}"]}

    def served(kind, name):
        return str(agent.call("repos__get_repo_detail", repo=repo.slug, kind=kind, name=name))

    created = expect(repo.admin.post(f"{repo.path}/traces", trace), 201)
    assert SECRET not in served("trace", "latest")
    repo.finished(created["gather"]["number"])

    assert "db [redacted]" in served("trace", "latest")
    assert "db [redacted]" in served("probe", "runtime_trace")
    assert repo.context()["views"]["confidence_summary"]["index_health"]["status"] == "fresh"


def test_a_secret_that_is_also_a_files_or_a_flags_name_blanks_neither(probe):
    code = "secret = 'Dockerfile'\npassword = 'no_start_command'"

    assert probe({"a.py": code, "Dockerfile": "FROM a"}).flags("no_start_command")[0][
        "evidence"
    ] == ["Dockerfile:1"]


def test_a_finding_keeps_the_rule_the_path_and_the_line(probe):
    found = probe({"config/.env": f"A=1\nCI_TOKEN={TOKEN}\n"})

    (finding,) = found.outputs["secrets"]["data"]["findings"]

    assert (finding["rule"], finding["evidence"]) == ("token", ["config/.env:2"])


def test_a_password_that_is_also_a_word_does_not_blank_that_word(probe):
    found = probe({"Dockerfile": "FROM postgres:17\nENV POSTGRES_PASSWORD=postgres\nUSER postgres"})

    assert (found.image["final_base_image"], found.image["user"]) == ("postgres:17", "postgres")
    assert "POSTGRES_PASSWORD=[redacted]" in found.stored


def test_a_path_given_to_a_secret_name_is_not_blanked_elsewhere(probe):
    found = probe({"Dockerfile": "FROM a\nENV SECRET=/srv/app2\nWORKDIR /srv/app2"})

    assert found.image["workdir"] == "/srv/app2"


@pytest.mark.parametrize(
    "text",
    [
        "app --token $TOKEN --password-file /run/secrets/db",
        "--mount=type=secret,id=npm",
        "registry.test/vault-secret:1.2",
        "https://user:${PASSWORD}@host.test:8080/a@b",
        "ssh://git@host.test/a.git",
        "mkdir -p /a && mysql -p$PASSWORD && app --bypass cache && ssh -p 22 h",
    ],
)
def test_text_that_only_mentions_a_secret_is_kept(text):
    assert redact(text) == text


def test_redacting_twice_changes_nothing_more():
    once = redact_data({"argv": ["--password", SECRET, f"TOKEN={SECRET} x://a:{SECRET}@b é"]})

    assert once == {"argv": ["--password", "[redacted]", "TOKEN=[redacted] x://a:[redacted]@b é"]}
    assert redact_data(once) == once
