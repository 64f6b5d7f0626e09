"""Push webhooks from GitHub and GitLab. A delivery only says when to look, never where."""

import base64
import hmac
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import parse_qs

import msgspec
from django.db import transaction
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from gateways.api.schema import ANY_ROUTE, problems
from gateways.core.encryption import UnreadableSecrets
from gateways.core.errors import InvalidData, Problem
from repocontext.api.documents import DeliveryAnswer
from repocontext.gather_queue import locked, no_such_repo, queue_gather
from repocontext.models import Gather, Repo

MAX_SIGNATURE_AGE_SECONDS = 300
_PUSH_EVENTS = {"push", "Push Hook", "Tag Push Hook"}
_EVENT_HEADERS = ("X-GitHub-Event", "X-Gitlab-Event")
_DELIVERY_HEADERS = ("X-GitHub-Delivery", "webhook-id", "Idempotency-Key", "X-Gitlab-Event-UUID")


class _Project(msgspec.Struct):
    default_branch: str | None = None


class _Push(msgspec.Struct):
    ref: str | None = None
    repository: _Project | None = None  # GitHub
    project: _Project | None = None  # GitLab


@extend_schema(tags=["Repos"], auth=[])
class Webhook(APIView):
    @extend_schema(
        "deliverPush",
        request={"application/json": {}},
        responses={202: DeliveryAnswer} | problems(*ANY_ROUTE),
    )
    def post(self, request: Request, repoId: str) -> Response:
        repo = Repo.objects.filter(pk=repoId).first() if repoId.isprintable() else None
        if repo is None:
            raise no_such_repo()
        if not _is_authentic(repo, request.headers, request.body):
            raise Problem(401, "authentication-failed", "The signature is missing or wrong.")
        if repo.tenant.suspended:
            raise Problem(403, "insufficient-permissions", "This tenant is suspended.")
        if _first(request.headers, _EVENT_HEADERS, "push") not in _PUSH_EVENTS:
            return _ignored("This is not a push.")
        if not _is_watched(repo, _read_push(request.body)):
            return _ignored("The push is to another ref.")
        with transaction.atomic():
            name = _first(request.headers, _DELIVERY_HEADERS, "")[:128]
            if name and not locked(repo).deliveries.get_or_create(name=name)[1]:
                return _ignored("This delivery has been received before.")
            gather = queue_gather(repo, Gather.Trigger.WEBHOOK)
        return Response({"queued": True, "number": gather.number}, 202)


def _ignored(reason: str) -> Response:
    return Response({"queued": False, "reason": reason}, 202)


def _first(headers: Mapping[str, str], names: tuple[str, ...], default: str) -> str:
    return next((headers[name] for name in names if name in headers), default)


def _is_authentic(repo: Repo, headers: Mapping[str, str], body: bytes) -> bool:
    try:
        secret = repo.webhook_secret()
    except UnreadableSecrets:
        return False
    github = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    pairs = [
        (headers.get("X-Hub-Signature-256", ""), github),
        (headers.get("X-Gitlab-Token", ""), secret),
    ]
    if signed := _gitlab_signature(secret, headers, body):
        pairs += [(sent, signed) for sent in headers.get("webhook-signature", "").split()]
    return any(hmac.compare_digest(sent.encode("latin-1"), due.encode()) for sent, due in pairs)


def _gitlab_signature(secret: str, headers: Mapping[str, str], body: bytes) -> str | None:
    sent_at = headers.get("webhook-timestamp", "")
    if (
        not re.fullmatch("[0-9]{1,12}", sent_at)
        or abs(time.time() - int(sent_at)) >= MAX_SIGNATURE_AGE_SECONDS
    ):
        return None
    with suppress(ValueError):
        # Without `validate`, a secret that is not base64 would shrink to a short or empty key.
        if key := base64.b64decode(secret.removeprefix("whsec_"), validate=True):
            message = f"{headers.get('webhook-id', '')}.{sent_at}.".encode("latin-1") + body
            return "v1," + base64.b64encode(hmac.digest(key, message, "sha256")).decode()
    return None


def _read_push(body: bytes) -> _Push:
    if body.startswith(b"payload="):  # GitHub's default content type is a form
        body = parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    try:
        return msgspec.json.decode(body, type=_Push)
    except (ValueError, RecursionError):
        raise InvalidData({"": "Must be a push event in JSON."}) from None


def _is_watched(repo: Repo, push: _Push) -> bool:
    if repo.ref:
        return push.ref in (repo.ref, f"refs/heads/{repo.ref}", f"refs/tags/{repo.ref}")
    # The default branch may have changed since the latest gather, or none has found it yet.
    named = [one.default_branch for one in (push.repository, push.project) if one]
    defaults = [f"refs/heads/{branch}" for branch in named if branch]
    defaults += [repo.resolved_ref] if repo.resolved_ref.startswith("refs/") else []
    return push.ref in defaults if defaults else push.ref is not None
