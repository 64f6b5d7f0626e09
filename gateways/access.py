"""Who is calling the MCP endpoint, and what they may use of the Gateway."""

import re
from collections import defaultdict
from dataclasses import dataclass

from django.conf import settings

from gateways.actions.gateways import no_such_gateway
from gateways.core.concurrency import BatchedReads
from gateways.core.errors import Problem
from gateways.core.inbound.asgi import Headers
from gateways.core.paths import GATEWAY_ID, RESOURCE_METADATA, mcp_path
from gateways.freshness import RecordCache
from gateways.models import AgentKey, Gateway, Grant, Person
from gateways.people.permissions import Permissions, groups_of, permissions_of
from gateways.signin.bearer_tokens import token_holder
from gateways.signin.idp.claims import BadToken, Identity
from gateways.signin.idp.person_sync import sync_token_holder
from gateways.tool_rules import Rules, merge_grants

KEY_TOKEN = re.compile(r"iris_([0-9a-f]{32})\.")


@dataclass(frozen=True, slots=True)
class Caller:
    """An agent key, or a person who signed in."""

    id: str  # owns handles and sessions; outlasts a key's rotation and a person's tokens
    credential_id: str  # the key's id or the person's, for the call log
    key: AgentKey | None
    person: Person | None  # for a key, its owner
    permissions: Permissions


def load_key_callers(key_ids: list[str]) -> dict[str, Caller]:
    grants = defaultdict(list)
    stored = Grant.objects.filter(key__in=key_ids).values_list("key_id", "gateway_id", "tools")
    for key_id, gateway_id, tools in stored:
        grants[key_id].append((gateway_id, tools))
    callers = {}
    for key in AgentKey.objects.select_related("owner").filter(pk__in=key_ids):
        granted = merge_grants(grants[key.id])
        permissions = Permissions(granted, frozenset([key.tenant_id]), blocked_in=frozenset())
        callers[key.id] = Caller(key.caller_id, key.id, key, key.owner, permissions)
    return callers


def load_person_caller(holder: Identity | str) -> Caller | None:
    if isinstance(holder, Identity):
        person, groups = sync_token_holder(holder), holder.groups
    elif found := Person.objects.filter(authorizations=holder, issuer=settings.OIDC_ISSUER).first():
        person, groups = found, groups_of(found)
    else:
        return None
    return Caller(person.id, person.id, None, person, permissions_of(person, groups))


def load_key_only_gateway_ids(_: None) -> frozenset[str]:
    return frozenset(Gateway.objects.filter(sign_in=False).values_list("pk", flat=True))


key_callers = RecordCache(
    BatchedReads(load_key_callers), lambda: AgentKey.objects.values_list("pk", flat=True)
)
person_callers = RecordCache(load_person_caller)  # only a verified token leads here
key_only_gateway_ids = RecordCache(load_key_only_gateway_ids)


async def accepts_sign_in(gateway_id: str) -> bool:
    """True of a missing Gateway too, so that a 401 does not reveal whether it exists."""
    return bool(settings.OIDC_ISSUER) and gateway_id not in (
        await key_only_gateway_ids.get(None) or ()
    )


async def authenticate(headers: Headers, gateway_id: str) -> Caller:
    token = ""
    try:
        token = presented_token(headers)
        if key_id := KEY_TOKEN.match(token):
            caller = await key_callers.get(key_id[1])
            if caller and caller.key and caller.key.accepts(token):
                if caller.person and caller.person.refused:
                    raise BadToken("The key is suspended until its owner signs in again at /me/.")
                return caller
        elif not token:
            raise BadToken("Send an agent key as `Authorization: Bearer <key>`.")
        elif not headers.get(b"x-api-key") and await accepts_sign_in(gateway_id):
            if caller := await person_callers.get(await token_holder(token, gateway_id)):
                return caller
            raise BadToken("This sign-in has ended. Sign in again.")
        raise BadToken("The key is unknown, expired or revoked.")
    except BadToken as error:
        raise await challenge(str(error), gateway_id, refused=bool(token)) from None


def presented_token(headers: Headers) -> str:
    token = api_key = headers.get(b"x-api-key", b"").strip()
    if authorization := headers.get(b"authorization"):
        token = authorization[7:].strip() if authorization[:7].lower() == b"bearer " else b""
        if api_key and api_key != token:
            raise BadToken("Authorization and X-Api-Key differ.")
    return token.decode("latin-1")


async def challenge(detail: str, gateway_id: str, *, refused: bool) -> Problem:
    """A 401 that tells an MCP client where to sign in, if it can."""
    problem = Problem(401, "authentication-failed", detail)
    if re.fullmatch(GATEWAY_ID, gateway_id) and await accepts_sign_in(gateway_id):
        url = settings.PUBLIC_URL + RESOURCE_METADATA + mcp_path(gateway_id)
        error = ', error="invalid_token"' if refused else ""
        problem.headers["WWW-Authenticate"] = f'Bearer resource_metadata="{url}"{error}'
    return problem


def authorize(caller: Caller, gateway: Gateway) -> Rules | None:
    """Check the caller's grant, and return the rules that narrow the caller's tools, if any do."""
    permissions = caller.permissions
    if gateway.id not in permissions.grants:
        if gateway.tenant_id not in permissions.tenant_ids:
            raise no_such_gateway()
        detail = f"{'This key has' if caller.key else 'You have'} no grant on this Gateway."
        if gateway.tenant_id in permissions.blocked_in:
            detail = "An administrator has blocked you."
        raise Problem(403, "insufficient-permissions", detail)
    if gateway.is_suspended:
        raise Problem(403, "insufficient-permissions", "This Gateway or its tenant is suspended.")
    return permissions.grants[gateway.id]
