"""Every change that a user makes to a repo. Values have the shapes that the API checks."""

import base64
import logging
import secrets
from contextlib import suppress
from typing import Any

import msgspec
from django.db import transaction

from gateways.audit import record_change
from gateways.core.encryption import decrypts_to, encrypt
from gateways.core.errors import InvalidData, Problem, RecordsUnavailable
from gateways.core.outbound.guard import AddressRefused, check_host
from gateways.freshness import invalidating_transaction
from gateways.models import Tenant
from repocontext.artifacts.blobs import Blobs, remove_files
from repocontext.errors import GatherError
from repocontext.gather.source_access import check_credential, check_folder
from repocontext.gather_queue import locked, next_scheduled, no_such_repo, queue_gather
from repocontext.git.source import check_ref, parse_source
from repocontext.hotviews.store import ViewStoreUnavailable, view_store
from repocontext.models import REPOS, Gather, Repo, Trace

logger = logging.getLogger(__name__)

GATHER_INPUTS = {"source", "ref", "credential", "exclude", "builds"}
KEPT_TRACES = 20


def find_repo(tenant: Tenant, repo_id: str) -> Repo:
    try:
        return tenant.repos.select_related("current").get(pk=repo_id)
    except Repo.DoesNotExist:
        raise no_such_repo() from None


def new_webhook_secret() -> str:
    """In the form that GitLab's signing tokens have. GitHub takes any text."""
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def draft_repo(tenant: Tenant, webhook_secret: str = "", **values: Any) -> Repo:
    """A new repo, checked and not saved. Only the command line may set `any_folder`."""
    repo = Repo(tenant=tenant, **_cleaned(values))
    repo.updated_at = repo.created_at
    repo.sealed_secrets = encrypt({"webhook": webhook_secret or new_webhook_secret()})
    repo.next_gather_at = next_scheduled(repo)
    _check_source(repo)
    return repo


def create_repo(tenant: Tenant, *, actor: str, reserve: bool = False, **values: Any) -> Repo:
    """Watch a repo and queue its first gather."""
    repo = draft_repo(tenant, **values)
    with invalidating_transaction(REPOS):
        _require_free_slug(repo)
        repo.save(force_insert=True)
        record_change(tenant, actor, "created", repo)
        queue_gather(repo, Gather.Trigger.MANUAL, reserve=reserve)
    return repo


def revise_repo(
    draft: Repo, webhook_secret: str = "", **values: Any
) -> tuple[dict[str, Any], list[str]]:
    """Set and check the values without saving. Returns those to save, and what changed."""
    values = _cleaned(values)
    changed = draft.assign(values)
    if "source" in changed:
        draft.any_folder = values.setdefault("any_folder", False)
    if "source" in changed or "credential" in changed:
        _check_source(draft)
    if "source" in changed or "ref" in changed:
        values["resolved_ref"] = ""
    if "interval_seconds" in changed:
        values["next_gather_at"] = next_scheduled(draft)
    if webhook_secret and not decrypts_to(draft.sealed_secrets, {"webhook": webhook_secret}):
        values["sealed_secrets"] = encrypt({"webhook": webhook_secret})
        changed.append("webhook_secret")
    return values, changed


def update_repo(repo: Repo, revision: str, *, actor: str, **values: Any) -> Repo:
    draft = find_repo(repo.tenant, repo.pk)
    draft.require_revision(revision)
    values, changed = revise_repo(draft, **values)
    with invalidating_transaction(REPOS):
        repo = locked(repo)
        repo.require_revision(revision)
        if changed:
            repo.assign(values)
            _require_free_slug(repo)
            repo.save_new_revision()
            record_change(repo.tenant, actor, "changed", repo, changed)
        if GATHER_INPUTS.intersection(changed):
            queue_gather(repo, Gather.Trigger.CHANGE)
    return repo


def delete_repo(repo: Repo, revision: str, *, actor: str) -> None:
    repo_id = repo.pk
    with invalidating_transaction(REPOS):
        repo = locked(repo)
        repo.require_revision(revision)
        record_change(repo.tenant, actor, "deleted", repo)
        repo.delete()
    try:
        view_store().evict(repo_id)
    except ViewStoreUnavailable:
        logger.warning("The hot views of a deleted repo stay until `check_hot_views --repair`")
    with suppress(RecordsUnavailable):  # the sweep removes them later
        remove_files(repo_id)


@transaction.atomic
def request_gather(
    repo: Repo, *, actor: str, mode: str = "incremental", reserve: bool = False
) -> Gather:
    gather = queue_gather(repo, Gather.Trigger.MANUAL, mode, reserve=reserve)
    record_change(repo.tenant, actor, "refreshed", repo)
    return gather


def upload_trace(repo: Repo, *, actor: str, **trace: Any) -> tuple[Trace, Gather]:
    from repocontext.secrets.redaction import redact_data

    trace = redact_data({"dockerfile": None, **trace})
    blob = Blobs(repo.pk).write(msgspec.json.encode(trace, order="sorted"))
    with transaction.atomic():
        gather = queue_gather(repo, Gather.Trigger.CHANGE)
        stored = repo.traces.create(commit=trace["commit"], scenario=trace["scenario"], blob=blob)
        older = repo.traces.order_by("-pk").values_list("pk", flat=True)[KEPT_TRACES:]
        repo.traces.filter(pk__in=list(older)).delete()
        record_change(repo.tenant, actor, "uploaded a trace", repo)
    return stored, gather


def _cleaned(values: dict[str, Any]) -> dict[str, Any]:
    cleaners = {
        "source": lambda text: parse_source(text.strip()).location,
        "ref": _clean_ref,
        "exclude": _clean_globs,
        "builds": _clean_builds,
    }
    cleaned, faults = dict(values), {}
    for name in cleaners.keys() & values.keys():
        try:
            cleaned[name] = cleaners[name](values[name])
        except ValueError as error:
            faults[f"/{name}"] = str(error)
    if faults:
        raise InvalidData(dict(sorted(faults.items())))
    return cleaned


def _clean_ref(ref: str) -> str:
    check_ref(ref := ref.strip())
    return "" if ref == "HEAD" else ref


def _clean_globs(globs: list[str]) -> list[str]:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines(globs)
    except ValueError:
        raise ValueError("Each glob must be valid as a line of .gitignore.") from None
    return globs


def _clean_builds(builds: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """No image is built, so a secret argument's value is of no use and is not kept."""
    from repocontext.secrets.redaction import redact_setting

    return {
        path.removeprefix("./"): {
            "target": build.get("target", ""),
            "build_args": {
                name: redact_setting(name, value)
                for name, value in build.get("build_args", {}).items()
            },
        }
        for path, build in builds.items()
    }


def _check_source(repo: Repo) -> None:
    source = parse_source(repo.source)
    try:
        if source.protocol == "file":
            check_folder(repo, source)
        else:
            check_host(source.host, repo.tenant)
    except (GatherError, AddressRefused) as refusal:
        raise InvalidData({"/source": str(refusal)}) from None
    try:
        check_credential(repo, source)
    except GatherError as refusal:
        raise InvalidData({"/credentialId": str(refusal)}) from None


def _require_free_slug(repo: Repo) -> None:
    if holder := repo.tenant.repos.filter(slug=repo.slug).exclude(pk=repo.pk).first():
        raise Problem(409, "slug-conflict", "Another repo has this slug.", existingId=holder.pk)
