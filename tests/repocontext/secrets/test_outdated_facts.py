"""Facts that were stored under earlier rules for secrets."""

import json
import re
import shutil
from datetime import timedelta

import pytest

from gateways.models import Tenant
from repocontext import tasks
from repocontext.actions import create_repo, upload_trace
from repocontext.artifacts.details import read_detail, read_skill
from repocontext.gather.worker import run_next
from repocontext.hotviews.lookup import read_context

pytestmark = pytest.mark.django_db

FILES = {
    "Dockerfile": """FROM node:22
        ARG NPM_TOKEN_PROD
        ENV SECRET_KEY_BASE=hunter2-A PIN_PASSWORD_2=Z~q
        WORKDIR /$SECRET_KEY_BASE/$NPM_TOKEN_PROD
        RUN curl -H "Authorization: Bearer hunter2-B" -u a:hunter2-C h
        CMD ["app", "--token-prod", "hunter2-D", "hunter2-A"]
    """,
    ".gitlab-ci.yml": "a: {script: redis-cli -a hunter2-E}",
    ".claude/skills/a/SKILL.md": "---\nname: a\ndescription: b\n---\nRun db hunter2-B",
}


def served(repo):
    details = [("dockerfile", "Dockerfile"), ("trace", "latest")]
    details += [("probe", name) for name in ("dockerfiles", "entrypoint", "ci", "runtime_trace")]
    answers = [read_detail(repo.pk, *detail) for detail in details]
    text = json.dumps(
        [read_context(repo), read_skill(repo.pk, "a"), answers],
        default=lambda raw: bytes(raw).decode(),
    )
    assert "node:22" in text and "redis-cli" in text
    return text


def secrets_in(text):
    return set(re.findall("hunter2-.|Z~q", text))


@pytest.fixture
def repo(make_repo, monkeypatch):
    """Gathered, and its views rendered, by rules that found nothing."""
    with monkeypatch.context() as earlier:
        earlier.setattr("repocontext.secrets.redaction._HINT", re.compile(b"(?!)"))
        earlier.setattr("repocontext.secrets.redaction.in_arguments", lambda words: [])
        for module in ("secrets.redaction", "dockerfile.stages"):
            earlier.setattr(f"repocontext.{module}.is_secret", lambda name, value: False)
        for module in ("probes.runner", "artifacts.current", "hotviews.lookup"):
            earlier.setattr(f"repocontext.{module}.REDACTION_VERSION", 0)
        git = make_repo(FILES)
        builds = {"Dockerfile": {"build_args": {"NPM_TOKEN_PROD": "hunter2-F"}}}
        values = {"slug": "a", "source": str(git), "any_folder": True, "builds": builds}
        repo = create_repo(Tenant.operators(), actor="test", **values)
        trace = {"commit": git.head, "scenario": "boot", "executed": ["unzip -P hunter2-G"]}
        upload_trace(repo, actor="test", **trace)
        run_next(repo.pk)
        assert len(secrets_in(served(repo))) == 8 and read_context(repo)["source"] == "hot"
    tasks.gather_under_new_rules.cache_clear()
    return repo


def test_they_are_served_without_their_secrets_even_if_the_source_is_gone(repo):
    assert secrets_in(served(repo)) == set()

    shutil.rmtree(repo.source)
    for _ in range(2):
        tasks.gather_under_new_rules()
        run_next(repo.pk)

    assert [one.status for one in repo.gathers.order_by("number")] == ["PUBLISHED", "FAILED"]
    assert secrets_in(served(repo)) == set()


def test_they_are_gathered_again_and_then_swept(repo, settings, monkeypatch):
    monkeypatch.setattr(tasks, "UNUSED_FILES_KEPT", timedelta(days=-1))

    tasks.gather_under_new_rules()
    run_next(repo.pk)
    tasks.delete_unused_files()
    tasks.gather_under_new_rules.cache_clear()
    tasks.gather_under_new_rules()

    flags = read_context(repo)["views"]["risk_flags"]["flags"]
    assert "secret_in_build" in {flag["id"] for flag in flags} and repo.gathers.count() == 2
    files = (settings.DATA_DIR / "storage/repocontext" / repo.pk).iterdir()
    assert secrets_in(served(repo) + "".join(file.read_text() for file in files)) == set()
